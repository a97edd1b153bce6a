package prog

import (
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// Default returns the simplest value of a type, which is also what a program's text means by
// leaving a value out. Numbers are zero and lengths empty even if the type has a range, which only
// guides generation. A Const has its value, and so has a string with just one. An optional pointer
// is NULL, and any other points to a default value at Addr 0.
//
// Conditions that look only inside the value hold; Call.FixConditions settles the others.
func Default(t syzlang.Type, dir syzlang.Dir) Arg {
	var d defaulter
	a := d.value(t, dir, nil)
	if d.conditions {
		settle(nil, []Arg{a}, dir, func(_ *Union, t syzlang.Type, dir syzlang.Dir) Arg {
			return d.value(t, dir, nil)
		})
	}
	return a
}

type defaulter struct {
	// conditions is set once a union with conditions has been made.
	conditions bool
}

// value makes a default value below the pointers in trail.
func (d *defaulter) value(t syzlang.Type, dir syzlang.Dir, trail []*syzlang.Ptr) Arg {
	switch t := t.(type) {
	case *syzlang.ResourceRef:
		return &Res{Of: t, Val: defaultResource(t)}
	case syzlang.ScalarType:
		return &Int{Of: t, Val: defaultInt(t)}
	case *syzlang.Ptr:
		if defaultsToNull(t, trail) {
			return &Pointer{Of: t, Special: true}
		}
		return &Pointer{Of: t, Elem: d.value(t.Elem, t.Dir, append(trail, t))}
	case *syzlang.Vma:
		return &Pointer{Of: t, Special: true}
	case *syzlang.Buffer:
		return defaultData(t, dir)
	case *syzlang.Array:
		n, _ := fixedCount(t)
		g := &Group{Of: t, Elems: slices.Grow([]Arg(nil), n)}
		for range n {
			g.Elems = append(g.Elems, d.value(t.Elem, dir, trail))
		}
		return g
	case *syzlang.Struct:
		g := &Group{Of: t, Elems: make([]Arg, len(t.Fields))}
		for i := range t.Fields {
			g.Elems[i] = d.value(t.Fields[i].Type, t.Fields[i].DirIn(dir), trail)
		}
		return g
	case *syzlang.Union:
		d.conditions = d.conditions || hasConditions(t)
		i := defaultOption(t)
		return &Union{Of: t, Index: i, Option: d.value(t.Fields[i].Type, t.Fields[i].DirIn(dir), trail)}
	}
	panic("prog: unknown kind of type")
}

// defaultsToNull also cuts a cycle of types, at the first pointer that comes round again.
func defaultsToNull(t *syzlang.Ptr, trail []*syzlang.Ptr) bool {
	return t.Optional || slices.Contains(trail, t)
}

func defaultResource(t *syzlang.ResourceRef) uint64 { return t.Resource.Special[0].Val }

func defaultInt(t syzlang.ScalarType) uint64 {
	switch t := t.(type) {
	case *syzlang.Const:
		return t.Value.Val
	case *syzlang.Proc:
		return ProcUnset
	}
	return 0
}

func defaultData(t *syzlang.Buffer, dir syzlang.Dir) *Data {
	switch {
	case dir == syzlang.Out:
		return &Data{Of: t, OutLen: t.Size}
	case len(t.Values) == 1:
		return &Data{Of: t, Bytes: []byte(t.Values[0])}
	case t.Size == 0:
		return &Data{Of: t}
	}
	return &Data{Of: t, Bytes: make([]byte, t.Size)}
}

// defaultOption is the first option that has no condition, or a conditional field's "void".
func defaultOption(t *syzlang.Union) int {
	i := 0
	for i < len(t.Fields)-1 && t.Fields[i].Cond != nil {
		i++
	}
	return i
}

// IsDefault reports whether a is what Default makes of its type. A conditional field counts whether
// it is present or not, since other values decide that. A resource that defines a variable does not.
func IsDefault(a Arg, dir syzlang.Dir) bool { return isDefault(a, dir, nil) }

func isDefault(a Arg, dir syzlang.Dir, trail []*syzlang.Ptr) bool {
	switch a := a.(type) {
	case *Int:
		return a.Val == defaultInt(a.Of)
	case *Res:
		return *a == Res{Of: a.Of, Val: defaultResource(a.Of)}
	case *Pointer:
		t, ok := a.Of.(*syzlang.Ptr)
		if !ok || defaultsToNull(t, trail) {
			return a.Special && a.Addr == 0
		}
		return !a.Special && a.Addr == 0 && !a.Squashed() && isDefault(a.Elem, t.Dir, append(trail, t))
	case *Data:
		return isDefaultData(a, dir)
	case *Group:
		if !hasDefaultCount(a) {
			return false
		}
		for i, elem := range a.Elems {
			if !isDefault(elem, a.dirOf(i, dir), trail) {
				return false
			}
		}
		return true
	case *Union:
		return (a.Of.Conditional || a.Index == defaultOption(a.Of)) &&
			isDefault(a.Option, a.field().DirIn(dir), trail)
	}
	return false
}

// hasDefaultCount reports whether a group has no more elements than it must.
func hasDefaultCount(g *Group) bool {
	t, ok := g.Of.(*syzlang.Array)
	if !ok {
		return true
	}
	n, _ := fixedCount(t)
	return len(g.Elems) == n
}

func isDefaultData(d *Data, dir syzlang.Dir) bool {
	if dir != syzlang.Out && len(d.Of.Values) == 1 {
		return string(d.Bytes) == d.Of.Values[0]
	}
	return d.Len() == d.Of.Size && !slices.ContainsFunc(d.Bytes, func(b byte) bool { return b != 0 })
}
