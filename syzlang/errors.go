package syzlang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Error is one fault in a description, or one warning.
type Error struct {
	File string
	// Line and Column count from 1, the column in bytes. Both are zero for a fault of a whole file.
	Line, Column int
	Cause        string
	// Missing says whether another source could mend the fault.
	Missing Missing
}

// Missing is the kind of name that an Error finds undefined.
type Missing uint8

// The kinds of undefined name.
const (
	MissingNothing Missing = iota
	MissingDeclaration
	MissingConstant
)

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Cause
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Cause)
}

// ErrorList is the error that Load returns. It is sorted by position.
type ErrorList []*Error

// Error gives the first errors, one a line.
func (l ErrorList) Error() string {
	var lines []string
	for _, e := range l[:min(len(l), maxErrorsShown)] {
		lines = append(lines, e.Error())
	}
	switch more := len(l) - len(lines); {
	case len(l) >= maxErrors:
		lines = append(lines, fmt.Sprintf("and at least %d more", more))
	case more > 0:
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

// report gathers errors. A template repeats its faults in each instance, so duplicates are dropped.
type report struct {
	list ErrorList
	seen map[Error]bool
}

func (r *report) add(e Error) {
	if r.seen[e] || r.full() {
		return
	}
	if r.seen == nil {
		r.seen = map[Error]bool{}
	}
	r.seen[e] = true
	r.list = append(r.list, &e)
}

func (r *report) addf(at pos, format string, args ...any) {
	r.add(at.error(fmt.Sprintf(format, args...)))
}

func (r *report) full() bool { return len(r.list) >= maxErrors }

func (r *report) sorted() ErrorList {
	slices.SortStableFunc(r.list, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return r.list
}

func (r *report) err() error {
	if len(r.list) == 0 {
		return nil
	}
	return r.sorted()
}

// clip shortens input that a message quotes.
func clip(s string) string {
	const limit = 120
	if len(s) > limit {
		return strings.ToValidUTF8(s[:limit], "") + "..."
	}
	return s
}
