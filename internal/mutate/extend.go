package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// A wrong call may undo a state, so shorter runs are tried as often as the longest.
	longestRun = 32
	// What a run may cost, in average calls.
	runCost      = 16
	maxTwinCalls = 8
)

// Extend returns a copy of p with a run of calls beside call number target: variations of it, and other
// calls on its resources. They find those made and prepared, so each costs a fraction of a program.
func (e *Engine) Extend(r *rand.Rand, p *prog.Prog, target int) *prog.Prog {
	m := e.begin(r, Seed{Prog: p})
	model := m.p.Calls[target]
	// The same run may end otherwise on a resource that was made otherwise.
	if m.percent(40) && (m.percent(50) || !m.rename()) && target > 0 {
		m.changeArgument(m.IntN(target))
	}
	target = slices.Index(m.p.Calls, model)
	at := target + 1
	switch n := m.IntN(100); {
	case n < 15:
		at = target
	case n < 30:
		at = len(m.p.Calls)
	}
	b := m.builderAt(m.dice, m.p, at)
	b.room = max(b.room, longestRun/2)
	b.focusOn(model)
	variations := pick(m.dice, []int{10, 30, 85})
	if model.Desc.Attrs.NoGenerate && m.CanGenerate() {
		variations = 0
	}
	// A call that brings an image is too dear to repeat.
	before := slices.DeleteFunc(slices.Clone(m.p.Calls[:at]), func(c *prog.Call) bool { return c.Desc.Attrs.NoGenerate })
	spent := 0.0
	if at > target && target < maxTwinCalls && m.percent(15) {
		before = append(before, b.twin(m.p.Calls[:target+1])...)
		b.focusOn(before[len(before)-1])
	}
	for n := longestRun >> max(m.IntN(4)-1, 0); n > 0 && b.room > 0 && spent < runCost && len(m.p.Calls)+len(b.made) < 2*MaxCalls; n-- {
		made := len(b.made)
		switch {
		case !m.percent(variations) && m.CanGenerate():
			b.call(b.taker(model))
		case len(before) > 0 && m.percent(25):
			b.vary(pick(m.dice, before))
		case made > 0 && m.percent(25):
			b.vary(b.made[made-1])
		default:
			b.vary(model)
		}
		for _, c := range b.made[made:] {
			spent += e.costs.of(c.Desc)
		}
	}
	m.p.Calls = slices.Insert(m.p.Calls, at, b.made...)
	m.p.FixUses()
	return laidOut(m.p)
}

// twin adds copies of some calls that make and use resources of their own, as a peer would.
func (b *builder) twin(calls []*prog.Call) (added []*prog.Call) {
	twins := (&prog.Prog{Target: b.target, Calls: calls}).Clone()
	shiftVars(twins.Calls, b.nextVar)
	b.nextVar = max(b.nextVar, twins.NextVar())
	for _, c := range twins.Calls {
		b.room--
		b.open = append(b.open, openCall{})
		// Makers stay as they are, or the twin would seldom be alike.
		b.add(c, len(c.Desc.Takes) > 0 && b.percent(70) && b.alter(c))
	}
	return twins.Calls
}

// focusOn makes new calls prefer the resources that c takes or has made.
func (b *builder) focusOn(c *prog.Call) {
	var names []prog.Var
	c.Uses(func(a *prog.Res) { names = append(names, a.Use) })
	c.Defs(func(v prog.Var, _ *syzlang.Resource) { names = append(names, v) })
	for _, v := range b.live {
		if slices.Contains(names, v.name) {
			b.focus = append(b.focus, v)
		}
	}
}

// taker picks a call for a resource in focus, or else one that is related to c.
func (b *builder) taker(c *prog.Call) *syzlang.Call {
	if taker := b.pathTaker(b.dice, c.Desc); taker != nil {
		return taker
	}
	if len(b.focus) == 0 {
		return b.related(b.dice, []*prog.Call{c})
	}
	return b.takerOf(b.dice, pick(b.dice, b.focus).kind)
}

// copyOf opens a copy of c that names no results.
func (b *builder) copyOf(c *prog.Call) *prog.Call {
	b.room--
	b.open = append(b.open, openCall{})
	c = anonymous(c)
	c.Props = prog.Props{}
	return c
}

func anonymous(c *prog.Call) *prog.Call {
	c = c.Clone()
	c.Ret = prog.NoVar
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		if res, ok := a.(*prog.Res); ok {
			res.Def = prog.NoVar
		}
		return true
	})
	return c
}

// vary adds a copy of c with a few values changed, or now and then none.
func (b *builder) vary(c *prog.Call) {
	c = b.copyOf(c)
	b.add(c, b.percent(92) && b.alter(c))
}

// alter changes a few values of the open call. It reports whether its lengths are to be right.
func (b *builder) alter(c *prog.Call) (lengths bool) {
	for more := true; more; more = b.percent(50) {
		places := changeable(c)
		if len(places) == 0 {
			break
		}
		at := weighted(b.dice, places, placeWeight)
		_, isLen := (*at.Slot).Type().(*syzlang.Len)
		lengths = !isLen
		if b.change(at); lengths {
			c.FixConditions(b.value)
			c.FixLengths()
		}
	}
	return lengths
}
