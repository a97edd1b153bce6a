package mutate

import (
	"reflect"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Addresses and names do something only if they match between calls, which chance alone seldom sees to.

// passed is an argument that points to an input with no resource in it.
type passed struct {
	*prog.Pointer
	to *prog.Call
}

func appendPassed(all []passed, c *prog.Call) []passed {
	for _, a := range c.Args {
		p, ok := a.(*prog.Pointer)
		if !ok || p.Elem == nil || c.Desc.Attrs.NoGenerate || p.Squashed() || p.Of.(*syzlang.Ptr).Dir != syzlang.In {
			continue
		}
		plain := true
		(&prog.Call{Desc: c.Desc, Args: []prog.Arg{p}}).Uses(func(*prog.Res) { plain = false })
		(&prog.Call{Desc: c.Desc, Args: []prog.Arg{p}}).Defs(func(prog.Var, *syzlang.Resource) { plain = false })
		if plain {
			all = append(all, passed{p, c})
		}
	}
	return all
}

// echo returns a copy of a value of some type that another kind of call was given, or nil.
func (b *builder) echo(t syzlang.Type) prog.Arg {
	var fitting []prog.Arg
	for _, p := range b.passed {
		if p.Elem.Type() == t && (!b.current().isNew || p.to.Desc != b.current().call.Desc) {
			fitting = append(fitting, p.Elem)
		}
	}
	if len(fitting) == 0 || b.percent(50) {
		return nil
	}
	return prog.CloneArg(fitting[b.late(len(fitting))])
}

// rename gives all the calls that share a value the same new one.
func (m *mutation) rename() bool {
	var all []passed
	for _, c := range m.p.Calls[m.firstGap():] {
		all = appendPassed(all, c)
	}
	for _, i := range m.Perm(len(all)) {
		old := all[i].Elem
		sharing := slices.DeleteFunc(slices.Clone(all), func(p passed) bool {
			return p.Elem.Type() != old.Type() || !reflect.DeepEqual(p.Elem, old)
		})
		if len(sharing) < 2 {
			continue
		}
		// With no call before it and no room, the new value takes no resource.
		b := &builder{mutation: m, open: []openCall{{}}}
		value := b.value(old.Type(), syzlang.In)
		if reflect.DeepEqual(value, old) {
			continue
		}
		var renamed []*prog.Call
		for _, p := range sharing {
			p.Elem = prog.CloneArg(value)
			p.to.FixConditions(prog.Default)
			p.to.FixLengths()
			p.to.FixConditions(prog.Default)
			p.to.Pack()
			renamed = append(renamed, p.to)
		}
		m.note(Rename, "these shared a value, and still do", nil, renamed...)
		m.p.FixUses()
		return true
	}
	return false
}
