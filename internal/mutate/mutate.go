package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// changers has the mutators of whole programs. Each makes one change, or returns false if it finds none to make.
var changers = map[Mutator]func(*mutation) bool{
	Insert: (*mutation).insert, Argument: (*mutation).argument, Splice: (*mutation).splice,
	Rename: (*mutation).rename, Remove: (*mutation).remove, Graft: (*mutation).graft,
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
	Input
	// Frozen calls, and those that make their resources, stay as they are, and no call is added before the last.
	Frozen prog.Mask
	// Donor, if set, supplies other programs to take calls from.
	Donor func(*rand.Rand) *prog.Prog
}

type mutation struct {
	*Engine
	dice
	journal
	// dearest is the highest cost of a call so far.
	dearest  float64
	weights  [mutators]float64
	p        *prog.Prog
	outcomes map[*prog.Call]job.Outcome
	donor    func(*rand.Rand) *prog.Prog
	// The frozen calls, in order. Pointers stay true while calls come and go.
	frozen []*prog.Call
}

func (e *Engine) begin(r *rand.Rand, seed Seed) *mutation {
	m := &mutation{Engine: e, dice: dice{r}, p: seed.Prog.Clone(), donor: seed.Donor}
	for i := range m.weights {
		m.weights[i] = e.weight(Mutator(i))
	}
	m.p.NameOutputs()
	m.outcomes = make(map[*prog.Call]job.Outcome, len(seed.Outcomes))
	for i, c := range m.p.Calls {
		m.outcomes[c], m.dearest = seed.outcome(i), max(m.dearest, e.costs.of(c.Desc))
	}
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
func (e *Engine) Mutate(r *rand.Rand, seed Seed) Mutant {
	m := e.begin(r, seed)
	from := []Mutator{Insert, Argument, Splice, Rename, Remove}
	if e.parts.Graft {
		from = append(from, Graft)
	}
	for range maxAttempts {
		if changers[weighted(m.dice, from, e.weight)](m) && !m.percent(continuePercent) {
			break
		}
	}
	return m.mutant()
}

// either picks one of two mutators by their weights.
func (m *mutation) either(a, b Mutator) Mutator {
	if m.Float64()*(m.weights[a]+m.weights[b]) < m.weights[a] {
		return a
	}
	return b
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
	b := m.builderAt(at)
	near := slices.Clone(m.p.Calls[:at])
	for more := true; more; more = b.room > 0 && m.percent(burstPercent) {
		b.addCall(near)
		near = append(near, b.made[len(b.made)-1])
	}
	m.note(Insert, "calls are added", nil, b.made...)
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
	added := donor.Clone()
	added.Calls = added.Calls[:min(len(added.Calls), MaxCalls-len(m.p.Calls))]
	added.NameOutputs()
	renaming{}.apply(added.Calls, m.p.NextVar())
	m.note(Splice, "another input is added whole", nil, added.Calls...)
	m.p.Calls = slices.Insert(m.p.Calls, m.gap(), added.Calls...)
	return true
}

func (m *mutation) remove() bool {
	i, free := m.victim()
	if !free || len(m.p.Calls) == 1 {
		return false
	}
	m.note(Remove, "it is left without", m.p.Calls[i].Desc)
	m.p.Remove(i)
	return true
}

func (m *mutation) argument() bool {
	i, free := m.victim()
	if m.parts.Complexity && len(m.p.Calls) > 0 {
		i = m.complex(len(m.p.Calls))
		free = !slices.Contains(m.frozen, m.p.Calls[i])
	}
	return free && m.changeArgument(i)
}

// complex picks one of the first n calls, by how much its arguments can vary and how late it is.
func (m *mutation) complex(n int) int {
	c := weighted(m.dice, m.p.Calls[:n], func(c *prog.Call) float64 {
		return m.about[c.Desc.ID].complexity * float64(n+2*slices.Index(m.p.Calls, c))
	})
	return slices.Index(m.p.Calls, c)
}

func (m *mutation) changeArgument(i int) bool {
	c := m.p.Calls[i]
	places := changeable(c)
	if len(places) == 0 {
		return false
	}
	b := m.builderAt(i)
	if i < m.firstGap() {
		b.room = 0
	}
	b.open = []openCall{{call: c}}
	b.finish(c, b.changeOne(places))
	delete(m.outcomes, c)
	m.note(Argument, "one of its values is changed", nil, append(b.made, c)...)
	m.p.Calls = slices.Insert(m.p.Calls, i, b.made...)
	m.p.FixUses()
	return true
}
