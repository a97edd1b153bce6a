package mutate

import (
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A description may give a time as two resources, and leave its values to code. Two numbers picked
// apart would be no time at all, or one that never comes.

// nanosIn returns the nanoseconds in a unit of such a struct's second field, or zero for another type.
func nanosIn(t syzlang.Type) uint64 {
	s, ok := t.(*syzlang.Struct)
	if !ok || len(s.Fields) != 2 {
		return 0
	}
	for _, f := range s.Fields {
		if _, ok := f.Type.(*syzlang.ResourceRef); !ok {
			return 0
		}
	}
	switch s.Name {
	case "timespec":
		return 1
	case "timeval":
		return 1000
	}
	return 0
}

// time is zero, a moment, never, or a moment after now. A blocked call is not waited for, so a moment
// is over within the program.
func (b *builder) time(t *syzlang.Struct) *prog.Group {
	seconds, fraction := &prog.Res{Of: t.Fields[0].Type.(*syzlang.ResourceRef)}, &prog.Res{Of: t.Fields[1].Type.(*syzlang.ResourceRef)}
	unit := nanosIn(t)
	moment := pick(b.dice, []uint64{1_000, 200_000, 2_000_000, 10_000_000}) / unit
	switch n := b.IntN(100); {
	case n < 20:
	case n < 55:
		fraction.Val = moment
	case n < 80:
		seconds.Val = 4e9
	default:
		if now := b.now(); len(now) == 2 {
			seconds.Use, fraction.Use, fraction.Add = now[0], now[1], moment
			if unit > 1 {
				fraction.Div = unit
			}
		}
	}
	return &prog.Group{Of: t, Elems: []prog.Arg{seconds, fraction}}
}

// now adds a call that reads a clock, if there is one, and returns its variables.
func (b *builder) now() (vars []prog.Var) {
	if b.clock == nil || b.room <= 0 {
		return nil
	}
	b.call(b.clock).Defs(func(v prog.Var, _ *syzlang.Resource) { vars = append(vars, v) })
	return vars
}
