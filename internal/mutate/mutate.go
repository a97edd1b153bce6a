package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A mutator makes one change, or returns false if it finds none to make.
type mutator struct {
	name   string
	weight int
	apply  func(*mutation) bool
}

var mutators = []mutator{
	{"insert", 45, (*mutation).insert},
	{"argument", 35, (*mutation).argument},
	{"splice", 15, (*mutation).splice},
	{"rename", 5, (*mutation).rename},
	{"remove", 5, (*mutation).remove},
}

const (
	// Seeds are minimized, so several changes at once make better use of a program's fixed cost.
	continuePercent = 70
	maxAttempts     = 24
	// Making and destroying a resource costs many times what using it does, so calls are added in bursts.
	burstPercent = 80
)

// Seed is a program to mutate.
type Seed struct {
	Prog *prog.Prog
	// Frozen calls, and those that make their resources, stay as they are, and no call is added before the last.
	Frozen prog.Mask
	// Donor, if set, supplies other programs to take calls from.
	Donor func(*rand.Rand) *prog.Prog
}

type mutation struct {
	*Engine
	dice
	p     *prog.Prog
	donor func(*rand.Rand) *prog.Prog
	// The frozen calls, in order. Pointers stay true while calls come and go.
	frozen []*prog.Call
}

func (e *Engine) begin(r *rand.Rand, seed Seed) *mutation {
	m := &mutation{Engine: e, dice: dice{r}, p: seed.Prog.Clone(), donor: seed.Donor}
	m.p.NameOutputs()
	if seed.Frozen != nil {
		for i, frozen := range m.p.WithSources(seed.Frozen) {
			if frozen {
				m.frozen = append(m.frozen, m.p.Calls[i])
			}
		}
	}
	return m
}

// Mutate returns a changed copy of the seed.
func (e *Engine) Mutate(r *rand.Rand, seed Seed) *prog.Prog {
	m := e.begin(r, seed)
	for range maxAttempts {
		if weighted(m.dice, mutators, func(m mutator) int { return m.weight }).apply(m) && !m.percent(continuePercent) {
			break
		}
	}
	return laidOut(m.p)
}

func weighted[T any](d dice, from []T, weight func(T) int) T {
	total := 0
	for _, item := range from {
		total += weight(item)
	}
	i := 0
	for left := d.IntN(total); left >= weight(from[i]); i++ {
		left -= weight(from[i])
	}
	return from[i]
}

// firstGap is the first index at which a call may be added.
func (m *mutation) firstGap() int {
	if len(m.frozen) == 0 {
		return 0
	}
	return slices.Index(m.p.Calls, m.frozen[len(m.frozen)-1]) + 1
}

// gap picks where to add calls. Late ones find more resources to use.
func (m *mutation) gap() int {
	first := m.firstGap()
	return first + m.late(len(m.p.Calls)+1-first)
}

// victim picks a call to change, and returns false if it is frozen.
func (m *mutation) victim() (int, bool) {
	if len(m.p.Calls) == 0 {
		return 0, false
	}
	i := m.late(len(m.p.Calls))
	return i, !slices.Contains(m.frozen, m.p.Calls[i])
}

func (m *mutation) insert() bool {
	if len(m.p.Calls) >= MaxCalls || !m.CanGenerate() {
		return false
	}
	at := m.gap()
	b := m.builderAt(m.dice, m.p, at)
	context := slices.Clone(m.p.Calls[:at])
	for more := true; more; more = b.room > 0 && m.percent(burstPercent) {
		context = append(context, b.call(m.related(m.dice, context)))
	}
	m.p.Calls = slices.Insert(m.p.Calls, at, b.made...)
	return true
}

func (m *mutation) splice() bool {
	if m.donor == nil || len(m.p.Calls) >= MaxCalls {
		return false
	}
	donor := m.donor(m.Rand)
	if donor == nil || len(donor.Calls) == 0 {
		return false
	}
	graft := donor.Clone()
	graft.Calls = graft.Calls[:min(len(graft.Calls), MaxCalls-len(m.p.Calls))]
	graft.NameOutputs()
	shiftVars(graft.Calls, m.p.NextVar())
	m.p.Calls = slices.Insert(m.p.Calls, m.gap(), graft.Calls...)
	return true
}

func shiftVars(calls []*prog.Call, by prog.Var) {
	shift := func(v *prog.Var) {
		if *v != prog.NoVar {
			*v += by
		}
	}
	for _, c := range calls {
		shift(&c.Ret)
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if res, ok := a.(*prog.Res); ok {
				shift(&res.Use)
				shift(&res.Def)
			}
			return true
		})
	}
}

func (m *mutation) remove() bool {
	i, free := m.victim()
	if !free || len(m.p.Calls) == 1 {
		return false
	}
	m.p.Remove(i)
	return true
}

func (m *mutation) argument() bool {
	i, free := m.victim()
	return free && m.changeArgument(i)
}

func (m *mutation) changeArgument(i int) bool {
	c := m.p.Calls[i]
	places := changeable(c)
	if len(places) == 0 {
		return false
	}
	b := m.builderAt(m.dice, m.p, i)
	if i < m.firstGap() {
		b.room = 0
	}
	at := weighted(m.dice, places, placeWeight)
	_, isLen := (*at.Slot).Type().(*syzlang.Len)
	b.open = []openCall{{}}
	b.change(at)
	b.finish(c, !isLen)
	m.p.Calls = slices.Insert(m.p.Calls, i, b.made...)
	m.p.FixUses()
	return true
}
