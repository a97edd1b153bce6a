package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Place is where calls are to go in one of several sequences that share a set-up.
type Place struct {
	// Before are the calls that have run by then. Their outputs are named.
	Before []*prog.Call
	// Next is the first variable that no sequence has.
	Next prog.Var
}

// A call for such a place may bring this many others.
const roomAtPlace = 4

func (e *Engine) builderFor(r *rand.Rand, at Place) *builder {
	m := e.begin(r, Seed{Input: Input{Prog: &prog.Prog{Target: e.target}}})
	b := &builder{mutation: m, room: roomAtPlace, nextVar: at.Next}
	for _, c := range at.Before {
		b.learn(c)
	}
	return b
}

// Objects returns the variables of some calls that an enabled call can still work on.
func (e *Engine) Objects(r *rand.Rand, calls []*prog.Call) (objects []prog.Var) {
	for _, v := range e.builderFor(r, Place{Before: calls}).live {
		// A proof, or any other resource that no call needs first, is no object.
		if v.usable() && slices.ContainsFunc(e.takersOf(v.kind), func(c *syzlang.Call) bool { return len(c.Needs) > 0 && v.kind.Is(c.Needs[0]) }) {
			objects = append(objects, v.name)
		}
	}
	return objects
}

func (e *Engine) takersOf(kind *syzlang.Resource) (all []*syzlang.Call) {
	for ; kind != nil; kind = kind.Parent {
		all = append(all, e.takers[kind.ID]...)
	}
	return all
}

// Related returns the other objects that were made with one, from it, or from the same path or resource.
func (e *Engine) Related(r *rand.Rand, calls []*prog.Call, object prog.Var) []prog.Var {
	b := e.builderFor(r, Place{Before: calls})
	v := b.variable(object)
	return slices.DeleteFunc(e.Objects(r, calls), func(name prog.Var) bool {
		o := b.variable(name)
		shares := slices.ContainsFunc(varsOf(o.maker), func(n prog.Var) bool { return slices.Contains(varsOf(v.maker), n) })
		return name == object || !shares && (v.path == "" || v.path != o.path)
	})
}

// Work returns a call on an object, after those that it needs. With NoVar it returns any call.
func (e *Engine) Work(r *rand.Rand, at Place, object prog.Var) []*prog.Call {
	b := e.builderFor(r, at)
	from := e.calls
	if v := b.variable(object); v != nil {
		// A path leads to the same file as a descriptor does.
		if from = e.takersOf(v.kind); v.path != "" {
			from = append(from, e.byPath...)
		}
		b.focus, b.prefer = []prog.Var{object}, []prog.Var{object}
	}
	if len(from) == 0 {
		return nil
	}
	b.call(b.choose(from))
	return b.made
}

// Make returns a call that makes an object, after those that it needs. If it can, it makes it from another.
func (e *Engine) Make(r *rand.Rand, at Place, from prog.Var) []*prog.Call {
	b := e.builderFor(r, at)
	makers := slices.Clone(e.calls)
	if v := b.variable(from); v != nil {
		if makers = e.takersOf(v.kind); v.path != "" {
			makers = append(makers, v.maker.Desc)
		}
		b.prefer = []prog.Var{from}
	}
	if makers = slices.DeleteFunc(makers, func(c *syzlang.Call) bool { return len(c.Makes) == 0 }); len(makers) == 0 {
		return nil
	}
	b.call(b.choose(makers))
	return b.made
}

// Transfer returns a copy of another program's call that works on the resources of this one, after those that it needs.
func (e *Engine) Transfer(r *rand.Rand, at Place, c *prog.Call, object prog.Var) []*prog.Call {
	b := e.builderFor(r, at)
	b.prefer = []prog.Var{object}
	c = b.copyOf(c)
	c.Uses(func(a *prog.Res) { *a = *b.resource(a.Of) })
	b.add(c, false)
	return b.made
}

// Vary returns a copy of a call, with a few values changed if alter is set, after any calls that those need.
func (e *Engine) Vary(r *rand.Rand, at Place, c *prog.Call, alter bool) []*prog.Call {
	b := e.builderFor(r, at)
	c = b.copyOf(c)
	b.add(c, alter && b.alter(c))
	return b.made
}
