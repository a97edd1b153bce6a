package prog

import "github.com/quern-fuzz/quern/syzlang"

// Place says where a value lies in its call.
type Place struct {
	// Dir is the value's direction. That of a Ptr is In even inside an output, since it is the
	// program that supplies the address.
	Dir syzlang.Dir
	// Field describes an argument, a struct's field or a union's option. It is nil for an array's
	// element and for a pointee.
	Field *syzlang.Field
	// Parent is the *Group, *Union or *Pointer that holds the value, or nil for an argument.
	Parent Arg
	// Slot holds the value. Assign to it to replace the value.
	Slot *Arg
	// Base is the innermost pointer above the value, or nil if the value is in a register.
	Base *Pointer
	// Offset is the number of bytes from Base's address to the value, or to a bitfield's storage unit.
	Offset uint64
}

// Walk visits every value of the call, each before its children, and follows pointers. If visit
// returns false the children are skipped. If it replaces the value, they are the new one's.
func (c *Call) Walk(visit func(a Arg, at Place) bool) {
	for i := range c.Args {
		walk(Place{Dir: syzlang.In, Field: &c.Desc.Args[i], Slot: &c.Args[i]}, visit)
	}
}

func walk(at Place, visit func(Arg, Place) bool) {
	if p, ok := (*at.Slot).(*Pointer); ok {
		if _, ok := p.Of.(*syzlang.Ptr); ok {
			at.Dir = syzlang.In
		}
	}
	if !visit(*at.Slot, at) {
		return
	}
	switch a := (*at.Slot).(type) {
	case *Pointer:
		if a.Elem != nil {
			walk(Place{Dir: a.elemDir(), Parent: a, Slot: &a.Elem, Base: a}, visit)
		}
	case *Union:
		at.Field, at.Parent, at.Slot = a.field(), a, &a.Option
		at.Dir = at.Field.DirIn(at.Dir)
		walk(at, visit)
	case *Group:
		at.Field, at.Parent = nil, a
		if t, ok := a.Of.(*syzlang.Struct); ok {
			walkFields(t, a.Elems, at, visit)
			return
		}
		for i := range a.Elems {
			at.Slot = &a.Elems[i]
			walk(at, visit)
			at.Offset += a.Elems[i].Size()
		}
	}
}

func walkFields(t *syzlang.Struct, elems []Arg, at Place, visit func(Arg, Place) bool) {
	dir, start := at.Dir, at.Offset
	var grown uint64
	for i := range elems {
		if i == t.Overlay {
			grown = 0
		}
		f := &t.Fields[i]
		at.Dir, at.Field, at.Slot, at.Offset = f.DirIn(dir), f, &elems[i], start+f.Offset+grown
		walk(at, visit)
		if i+1 < len(elems) && f.Type.Info().Varlen {
			grown += elems[i].Size()
		}
	}
}

// dirOf is the direction of element i of a group whose own direction is dir.
func (g *Group) dirOf(i int, dir syzlang.Dir) syzlang.Dir {
	if t, ok := g.Of.(*syzlang.Struct); ok {
		return t.Fields[i].DirIn(dir)
	}
	return dir
}

// each is a cheaper Walk, for visitors that do not care where a value lies.
func each(args []Arg, visit func(Arg)) {
	for _, a := range args {
		for a != nil {
			visit(a)
			switch outer := a.(type) {
			case *Pointer:
				a = outer.Elem
			case *Union:
				a = outer.Option
			case *Group:
				each(outer.Elems, visit)
				a = nil
			default:
				a = nil
			}
		}
	}
}

// Lengths returns the values that are the length of something.
func (c *Call) Lengths() (lengths []*Int) {
	c.Walk(func(a Arg, _ Place) bool {
		if _, ok := a.Type().(*syzlang.Len); ok {
			lengths = append(lengths, a.(*Int))
		}
		return true
	})
	return lengths
}
