package prog

import "github.com/quern-fuzz/quern/syzlang"

// FixLengths sets every Len, in any direction, from the value that it measures. What lies behind a
// special pointer, or in an absent field, has the length zero. A squashed value is measured by its
// bytes; a Len of something inside one is left as it is. A condition may read a Len, so such a
// call needs FixConditions again afterwards.
func (c *Call) FixLengths() {
	c.fixLengths(func(*Int) bool { return true })
}

// fixLengths sets the lengths that want accepts.
func (c *Call) fixLengths(want func(*Int) bool) {
	var buf [usualNesting]Arg
	s := scope{call: c, nest: buf[:0]}
	for _, a := range c.Args {
		s.fixLengths(a, want)
	}
}

func (s scope) fixLengths(a Arg, want func(*Int) bool) {
	switch a := a.(type) {
	case *Int:
		if t, ok := a.Of.(*syzlang.Len); ok && want(a) {
			if n, ok := s.measure(t); ok {
				a.Val = n
			}
		}
	case *Pointer:
		s.fixLengths(a.Elem, want)
	case *Union:
		s.enter(a).fixLengths(a.Option, want)
	case *Group:
		inner := s.enter(a)
		for _, elem := range a.Elems {
			inner.fixLengths(elem, want)
		}
	}
}

func (s scope) measure(t *syzlang.Len) (uint64, bool) {
	end, ok := s.find(t.Path)
	if !ok {
		return 0, false
	}
	if t.Kind == syzlang.LenOffset {
		return end.offset(), true
	}
	var size uint64
	switch a := unwrap(end.arg).(type) {
	case nil:
		return 0, true
	case *Pointer:
		size = a.extent()
		if ptr, ok := a.Of.(*syzlang.Ptr); ok && t.Kind == syzlang.LenElements {
			return squashedLen(ptr.Elem, size)
		}
	case *Group:
		if _, ok := a.Of.(*syzlang.Array); ok && t.Kind == syzlang.LenElements {
			return uint64(len(a.Elems)), true
		}
		size = a.Size()
	default:
		size = a.Size()
	}
	if t.Kind == syzlang.LenUnits {
		return size * 8 / t.UnitBits, true
	}
	return size, true
}

// squashedLen is the len of size bytes that stand for a value of the type t.
func squashedLen(t syzlang.Type, size uint64) (uint64, bool) {
	array, ok := t.(*syzlang.Array)
	if !ok {
		return size, true
	}
	elem := array.Elem.Info()
	if elem.Varlen || elem.Size == 0 {
		return 0, false
	}
	return size / elem.Size, true
}

// offset is where the field starts in its struct.
func (f found) offset() uint64 {
	if f.owner == nil {
		return 0
	}
	t := f.owner.Of.(*syzlang.Struct)
	first := 0
	if f.index >= t.Overlay {
		first = t.Overlay
	}
	return t.Fields[f.index].Offset + growth(t.Fields[first:f.index], f.owner.Elems[first:f.index])
}
