package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// A wrong call may undo a state, so unless calls are chosen by that, shorter runs are tried as often as the longest.
	longestRun = 32
	// What a run may cost, in average calls.
	runCost      = 16
	maxTwinCalls = 8
)

// Extend returns a copy of an input with a run of calls beside call number target: variations of it, and other
// calls on its resources. They find those made and prepared, so each costs a fraction of a program.
func (e *Engine) Extend(r *rand.Rand, in Input, target int) Mutant {
	m := e.begin(r, Seed{Input: in})
	model := m.p.Calls[target]
	// The same run may end otherwise on a resource that was made otherwise.
	switch {
	case e.parts.Graft && m.percent(10) && m.graftAt(target):
	case !m.percent(40) || m.percent(50) && m.rename() || target == 0:
	case e.parts.Complexity:
		m.changeArgument(m.complex(target))
	default:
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
	m.run(target, at)
	return m.mutant()
}

// Append is Extend with the run at the end, and no change before it.
func (e *Engine) Append(r *rand.Rand, in Input, target int) Mutant {
	m, head := e.begin(r, Seed{Input: in}), len(in.Prog.Calls)
	m.run(target, head)
	keepApart(m.p.Calls[head:])
	return Mutant{m.p, m.steps}
}

// Continue returns a copy of an input whose calls up to number target are fixed. Those after it are removed, changed and added to.
func (e *Engine) Continue(r *rand.Rand, in Input, target int) Mutant {
	head := target + 1
	m := e.begin(r, Seed{Input: in, Frozen: slices.Repeat(prog.Mask{true}, head)})
	for n := len(m.p.Calls) - head; n > 0 && m.percent(continuePercent); n-- {
		if i := head + m.IntN(len(m.p.Calls)-head); m.either(Remove, Argument) == Argument {
			m.changeArgument(i)
		} else {
			m.note(Remove, "it is left without", m.p.Calls[i].Desc)
			m.p.Remove(i)
		}
	}
	m.run(target, head+m.IntN(len(m.p.Calls)-target))
	keepApart(m.p.Calls[head:])
	return Mutant{m.p, m.steps}
}

// Around returns a new program that makes a call, and then a run beside it. It has no program if the call is not generated.
func (e *Engine) Around(r *rand.Rand, desc *syzlang.Call) Mutant {
	if !e.about[desc.ID].generated {
		return Mutant{}
	}
	m := e.begin(r, Seed{Input: Input{Prog: &prog.Prog{Target: e.target}}})
	b := m.builderAt(0)
	b.addChosen(Relate, desc, nil, "it was asked for", nil)
	m.p.Calls = b.made
	m.run(len(b.made)-1, len(b.made))
	return m.mutant()
}

func (m *mutation) run(target, at int) {
	model, b := m.p.Calls[target], m.builderAt(at)
	b.room = max(b.room, longestRun/2)
	b.model = model
	b.focusOn(model)
	// A call that brings an image is too dear to repeat.
	before := slices.DeleteFunc(slices.Clone(m.p.Calls[:at]), func(c *prog.Call) bool { return c.Desc.Attrs.NoGenerate })
	if at > target && target < maxTwinCalls && len(m.p.Calls) < 2*MaxCalls && m.Float64()*100 < m.weights[Twin] {
		before = append(before, b.twin(m.p.Calls[:target+1])...)
		b.focusOn(before[len(before)-1])
	}
	odds := m.oddsToVary(model)
	b.spent = 0
	length := longestRun >> max(m.IntN(4)-1, 0)
	if m.parts.Resources {
		length = longestRun
	}
	for n := length; n > 0 && b.room > 0 && b.spent < runCost && len(m.p.Calls)+len(b.made) < 2*MaxCalls; n-- {
		made := len(b.made)
		switch {
		case m.Float64()*(1+odds) >= odds && m.CanGenerate():
			b.addCall([]*prog.Call{model})
		case len(before) > 0 && m.percent(25):
			b.vary(pick(m.dice, before))
		case made > 0 && m.percent(25):
			b.vary(b.made[made-1])
		default:
			b.vary(model)
		}
	}
	m.p.Calls = slices.Insert(m.p.Calls, at, b.made...)
	m.p.FixUses()
}

// oddsToVary are those of a variation against another call. They differ from run to run, since either may undo the other.
func (m *mutation) oddsToVary(model *prog.Call) float64 {
	if model.Desc.Attrs.NoGenerate && m.CanGenerate() {
		return 0
	}
	percent := pick(m.dice, []float64{10, 30, 85})
	return percent / (100 - percent) * m.weights[Vary] / Vary.DefaultWeight()
}

// twin adds copies of some calls that make and use resources of their own, as a peer would.
func (b *builder) twin(calls []*prog.Call) (added []*prog.Call) {
	twins := (&prog.Prog{Target: b.target, Calls: calls}).Clone()
	b.nextVar = renaming{}.apply(twins.Calls, b.nextVar)
	for _, c := range twins.Calls {
		b.begin(c)
		// Makers stay as they are, or the twin would seldom be alike.
		b.add(c, len(c.Desc.Takes) > 0 && b.percent(70) && b.alter(c))
	}
	b.note(Twin, "these do again what the calls before them did, with resources of their own", nil, twins.Calls...)
	return twins.Calls
}

// focusOn makes new calls prefer the resources that c takes or has made.
func (b *builder) focusOn(c *prog.Call) {
	names := varsOf(c)
	for _, v := range b.live {
		if slices.Contains(names, v.name) && v.usable() {
			b.focus = append(b.focus, v.name)
		}
	}
}

// copyOf opens a copy of c that names no results.
func (b *builder) copyOf(c *prog.Call) *prog.Call {
	c = anonymous(c)
	c.Props = prog.Props{}
	b.begin(c)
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
	from := len(b.made)
	c = b.copyOf(c)
	b.add(c, b.percent(92) && b.alter(c))
	b.note(Vary, "it is a variation of an earlier", c.Desc, b.made[from:]...)
}

// alter changes a few values of the open call. It reports whether its lengths are to be right.
func (b *builder) alter(c *prog.Call) (lengths bool) {
	for more := true; more; more = b.percent(50) {
		places := changeable(c)
		if len(places) == 0 {
			break
		}
		if lengths = b.changeOne(places); lengths {
			c.FixConditions(b.value)
			c.FixLengths()
		}
	}
	return lengths
}
