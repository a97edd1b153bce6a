package syzlang

import "slices"

// valueSet is a set of flags, with those that it names included, and without repeats.
type valueSet struct {
	ints    []Value
	strings []string
	done    bool
}

func (c *compiler) set(d *decl) *valueSet {
	if s := c.sets[d]; s != nil {
		if !s.done {
			c.errorf(d.pos, "%s %s includes itself", d.kind, clip(d.name))
		}
		return s
	}
	s := &valueSet{}
	if !c.descend(d.pos, d.name) {
		return s
	}
	defer c.ascend()
	c.sets[d] = s
	var all valueSet
	for _, t := range d.values {
		var inner *decl
		switch other := c.foreign[t.text]; {
		case t.kind == termName && other != nil && other.kind == d.kind && c.flags[t.text] == nil && c.strings[t.text] == nil:
			// Like an absent constant, it is left out.
		case d.kind == declFlags && t.kind == termName && c.flags[t.text] != nil:
			inner = c.find(c.flags, t, "flags")
		case d.kind == declFlags:
			if v, ok := c.value(t); ok {
				all.ints = append(all.ints, v)
			}
		case t.kind == termName:
			inner = c.find(c.strings, t, "string flags")
		case t.kind == termString:
			all.strings = append(all.strings, t.text)
		default:
			c.errorf(t.pos, "expected a string, found %s", t)
		}
		if inner == nil {
			continue
		}
		if in := c.set(inner); c.spendTerms(t.pos, len(in.ints)+len(in.strings)) {
			all.ints, all.strings = append(all.ints, in.ints...), append(all.strings, in.strings...)
		}
	}
	s.ints = distinct(all.ints, func(v Value) uint64 { return v.Val })
	s.strings = distinct(all.strings, func(v string) string { return v })
	s.done = true
	return s
}

// distinct keeps the first element of list with each key.
func distinct[T any, K comparable](list []T, key func(T) K) []T {
	seen := make(map[K]bool, len(list))
	return slices.Clip(slices.DeleteFunc(list, func(v T) bool {
		repeat := seen[key(v)]
		seen[key(v)] = true
		return repeat
	}))
}
