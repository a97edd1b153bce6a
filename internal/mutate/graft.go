package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// This file takes resources, calls and values out of the corpus, and connects them in another program.

const (
	// A resource that took more calls than this to prepare gets only the last of them.
	maxPreparers = 6
	// What the calls that come along may cost, in average calls, before they are taken less often.
	fairGraftCost = 4
)

// transplant adds the calls that an example needs, and returns a copy of its own call, which is open.
// Where connect gives a variable for one that the example uses, it needs no call for that.
func (b *builder) transplant(ex example, connect func(have, want *syzlang.Resource) prog.Var) *prog.Call {
	calls, kinds := ex.Prog.Calls[:ex.call+1], kindsOf(ex.Prog)
	connected := renaming{}
	var wanted []prog.Var
	var taken []int
	preparers, cost := 0, 0.0
	for i, c := range slices.Backward(calls) {
		needed, prepares := i == ex.call, false
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { needed = needed || slices.Contains(wanted, v) })
		c.Uses(func(a *prog.Res) { prepares = prepares || slices.Contains(wanted, a.Use) })
		// An image lies under every later path.
		prepares = prepares || c.Desc.Attrs.NoGenerate && len(connected) == 0
		if !needed && (!prepares || preparers == maxPreparers || ex.outcome(i) == job.Failed) {
			continue
		}
		if taken = append(taken, i); !needed {
			preparers++
		}
		c.Uses(func(a *prog.Res) {
			if _, known := connected[a.Use]; known || slices.Contains(wanted, a.Use) {
				return
			}
			if v := connect(kinds[a.Use], a.Of.Resource); v != prog.NoVar {
				connected[a.Use] = v
			} else {
				wanted = append(wanted, a.Use)
			}
		})
		if i != ex.call {
			cost += b.costs.of(c.Desc)
		}
	}
	if len(taken) > max(b.room, 1) || b.Float64()*cost > fairGraftCost {
		return nil
	}
	var c *prog.Call
	for _, i := range slices.Backward(taken) {
		c = calls[i].Clone()
		c.Props = prog.Props{}
		// A call that comes along for one of its results, as pipe may, brings the others too.
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { delete(connected, v) })
		b.nextVar = connected.apply([]*prog.Call{c}, b.nextVar)
		if b.begin(c); i != ex.call {
			b.outcomes[c] = ex.outcome(i)
			b.add(c, false)
		}
	}
	return c
}

// prepared adds the calls that made and prepared a resource in the corpus, and returns it, or else NoVar.
func (b *builder) prepared(kind *syzlang.Resource) prog.Var {
	ex, ok := b.library.pick(b.dice, &b.library.byKind[kind.ID])
	if !ok || b.room <= 0 || ex.Prog.Calls[ex.call].Desc.Base == "close" {
		return prog.NoVar
	}
	if cost := b.costs.of(ex.Prog.Calls[ex.call].Desc); b.Float64()*cost > fairGraftCost {
		return prog.NoVar
	}
	c := b.transplant(ex, func(have, _ *syzlang.Resource) prog.Var {
		// What the resource was made from, such as a socket to ask through, may be there already.
		if have == nil || have.Is(kind) || b.percent(40) {
			return prog.NoVar
		}
		return b.reuse(func(other *syzlang.Resource) bool { return other == have })
	})
	if c == nil {
		return prog.NoVar
	}
	b.outcomes[c] = ex.outcome(ex.call)
	b.add(c, false)
	// What the call makes comes last, and is the newer.
	for _, name := range slices.Backward(varsOf(c)) {
		if v := b.variable(name); v != nil && v.kind.Is(kind) {
			return name
		}
	}
	return prog.NoVar
}

// filled adds a call with new arguments, or with those of an example.
func (b *builder) filled(desc *syzlang.Call) {
	from := len(b.made)
	ex, ok := b.library.pick(b.dice, &b.library.byCall[desc.ID])
	if !ok || !b.parts.Graft {
		b.call(desc)
		return
	}
	if b.either(Invent, Borrow) == Borrow && b.borrow(ex) {
		b.note(Borrow, "its arguments are from an input in which it worked", nil, b.made[from:]...)
		return
	}
	b.call(desc)
	b.note(Invent, "its arguments are new", nil, b.made[from:]...)
}

// borrow adds an example's call on this program's resources, with a few values changed.
func (b *builder) borrow(ex example) bool {
	var given []prog.Var
	c := b.transplant(ex, func(have, want *syzlang.Resource) prog.Var {
		if want == prog.AnyResource {
			want = have
		}
		for _, name := range b.prefer {
			if v := b.variable(name); v != nil && v.kind.Is(want) && !slices.Contains(given, name) {
				given = append(given, name)
				return name
			}
		}
		v := b.reuse(func(other *syzlang.Resource) bool { return other.Is(have) })
		if slices.Contains(given, v) || b.percent(15) {
			return prog.NoVar
		}
		given = append(given, v)
		return v
	})
	if c != nil {
		b.add(c, b.percent(95) && b.alter(c))
	}
	return c != nil
}

// graft gives a call, and those after it, a resource from another program in place of one of theirs.
func (m *mutation) graft() bool {
	i, free := m.victim()
	return free && m.graftAt(i)
}

func (m *mutation) graftAt(i int) bool {
	var uses []*prog.Res
	m.p.Calls[i].Uses(func(a *prog.Res) {
		if a.Of.Resource != prog.AnyResource && a.Div == 0 && a.Add == 0 {
			uses = append(uses, a)
		}
	})
	if len(uses) == 0 || i < m.firstGap() {
		return false
	}
	b, use := m.builderAt(i), pick(m.dice, uses)
	old := b.variable(use.Use)
	kind := use.Of.Resource
	if old.kind.Is(kind) && m.percent(50) {
		kind = old.kind
	}
	name := b.prepared(kind)
	if name == prog.NoVar {
		return false
	}
	for _, c := range m.p.Calls[i:] {
		c.Uses(func(a *prog.Res) {
			if a.Use == old.name && b.variable(name).kind.Is(a.Of.Resource) {
				a.Use = name
				delete(m.outcomes, c)
			}
		})
	}
	m.note(Graft, "it now works on a resource that another input had prepared with", b.last.Desc, append(b.made, m.p.Calls[i])...)
	m.p.Calls = slices.Insert(m.p.Calls, i, b.made...)
	return true
}

// cross puts in a place what an example of the same call has in a like one. An array gets one of its elements.
func (b *builder) cross(at place) bool {
	ex, ok := b.library.pick(b.dice, &b.library.byCall[b.current().call.Desc.ID])
	if !ok || at.Dir == syzlang.Out {
		return false
	}
	old := *at.Slot
	// From no shallower a place, or recursive types would nest without bound.
	donor := weighted(b.dice, changeable(ex.Prog.Calls[ex.call]), func(other place) float64 {
		if (*other.Slot).Type() == old.Type() && other.Dir == at.Dir && other.depth >= at.depth && (*other.Slot).Size() <= maxGrownBytes {
			return 1
		}
		return 0
	})
	if donor.Slot == nil {
		return false
	}
	into, isArray := old.(*prog.Group)
	if !isArray || len(into.Elems) == 0 || b.percent(25) {
		*at.Slot = b.adopt(*donor.Slot)
		return true
	}
	elems := (*donor.Slot).(*prog.Group).Elems
	if len(elems) == 0 {
		return false
	}
	i, elem := b.IntN(len(into.Elems)), b.adopt(pick(b.dice, elems))
	if isFull(into) || b.percent(25) {
		into.Elems[i] = elem
	} else {
		into.Elems = slices.Insert(into.Elems, i+b.IntN(2), elem)
	}
	return true
}

// adopt returns a copy of another program's value, with this one's resources.
func (b *builder) adopt(a prog.Arg) prog.Arg {
	a = prog.CloneArg(a)
	holder := prog.Call{Desc: oneArgument, Args: []prog.Arg{a}}
	holder.Walk(func(a prog.Arg, _ prog.Place) bool {
		if res, ok := a.(*prog.Res); ok {
			if res.Def = prog.NoVar; res.Use != prog.NoVar {
				*res = *b.resource(res.Of)
			}
		}
		return true
	})
	return a
}
