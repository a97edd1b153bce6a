// Package least finds by experiment which of some things matter.
package least

import "slices"

// Of returns a small part of items that is enough, given that all of them are. It tries to do
// without all, then without each half, each quarter and so on, the earliest first.
func Of[T any](items []T, enough func([]T) bool) []T {
	if len(items) == 0 || enough(nil) {
		return nil
	}
	for size := len(items); size > 1; {
		size = (min(size, len(items)) + 1) / 2
		for at := 0; at < len(items); {
			if rest := slices.Concat(items[:at], items[min(at+size, len(items)):]); len(rest) > 0 && enough(rest) {
				items = rest
			} else {
				at += size
			}
		}
	}
	return items
}
