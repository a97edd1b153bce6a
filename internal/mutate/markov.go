package mutate

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// chain is a Markov model of the corpus's calls.
type chain struct {
	mu sync.RWMutex
	// By call: what has come after it, and what minimization has shown to influence it.
	next, influences [][]link
	// taken counts the steps that mutants have made, by pairOf.
	taken [pairSlots]atomic.Uint32
}

type link struct {
	call   *syzlang.Call
	weight float64
}

const (
	// Calls are often neighbours by chance, less often on one resource, and never needed by chance.
	adjacentWeight  = 1
	sharingWeight   = 2
	influenceWeight = 8
	maxLinks        = 128
	// A step that has been taken so often is refused half the time.
	wornAfter = 2
)

// strengthen replaces the weakest link if there is no room, so that a new one is never shut out.
func strengthen(links *[]link, c *syzlang.Call, by float64) {
	i := slices.IndexFunc(*links, func(l link) bool { return l.call == c })
	switch {
	case i >= 0:
		(*links)[i].weight += by
	case len(*links) < maxLinks:
		*links = append(*links, link{c, by})
	default:
		weakest := slices.MinFunc(*links, func(a, b link) int { return int(math.Copysign(1, a.weight-b.weight)) })
		(*links)[slices.Index(*links, weakest)] = link{c, by}
	}
}

func weaken(links []link, c *syzlang.Call) {
	if i := slices.IndexFunc(links, func(l link) bool { return l.call == c }); i >= 0 {
		links[i].weight *= 0.7
	}
}

// count learns from the calls of an input that did not fail.
func (e *Engine) count(in *Input) {
	e.chain.mu.Lock()
	defer e.chain.mu.Unlock()
	var previous *syzlang.Call
	last := map[prog.Var]*syzlang.Call{}
	for i, c := range in.Prog.Calls {
		if in.outcome(i) == job.Failed {
			continue
		}
		follows := func(before *syzlang.Call, weight float64) {
			if before != nil && e.about[c.Desc.ID].generated {
				strengthen(&e.chain.next[before.ID], c.Desc, weight)
			}
		}
		follows(previous, adjacentWeight)
		c.Uses(func(a *prog.Res) {
			follows(last[a.Use], sharingWeight)
			last[a.Use] = c.Desc
		})
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { last[v] = c.Desc })
		previous = c.Desc
	}
}

// Minimized tells the engine what minimization showed of a call: which calls it cannot do without,
// although it takes no resource from them, and which made no difference.
func (e *Engine) Minimized(c *syzlang.Call, needed, spare []*syzlang.Call) {
	e.chain.mu.Lock()
	defer e.chain.mu.Unlock()
	for _, other := range spare {
		weaken(e.chain.next[other.ID], c)
		weaken(e.chain.influences[c.ID], other)
	}
	for _, other := range needed {
		e.influence(other, c, influenceWeight/float64(len(needed)))
	}
}

func (e *Engine) influence(of, on *syzlang.Call, weight float64) {
	if e.about[on.ID].generated && e.about[of.ID].generated {
		strengthen(&e.chain.next[of.ID], on, weight)
		strengthen(&e.chain.influences[on.ID], of, weight)
	}
}

// linked picks one of a call's links, or returns nil if it has none.
func (m *mutation) linked(links [][]link, c *syzlang.Call) *syzlang.Call {
	m.chain.mu.RLock()
	defer m.chain.mu.RUnlock()
	// The root keeps the corpus's habits from feeding on themselves.
	return sample(m.dice, links[c.ID], func(l link) float64 { return math.Sqrt(l.weight) * m.priority(l.call) }).call
}

// follow takes one step of the chain: from the last call, or from the last on a resource in focus.
func (b *builder) follow(near []*prog.Call) bool {
	from := b.last
	if len(b.focus) > 0 {
		from = b.variable(pick(b.dice, b.focus)).last
	} else if len(near) > 0 && b.percent(30) {
		from = near[b.late(len(near))]
	}
	return from != nil && b.followFrom(from)
}

func (b *builder) followFrom(c *prog.Call) bool {
	desc, why := b.linked(b.chain.next, c.Desc), "in the corpus it has followed"
	// Two steps at once make a pair that the corpus may not have.
	if desc != nil && b.percent(50) {
		if further := b.linked(b.chain.next, desc); further != nil {
			desc, why = further, "in the corpus it has followed a call that has followed"
		}
	}
	if desc == nil || b.isWorn(c.Desc, desc) {
		return false
	}
	b.addChosen(Follow, desc, varsOf(c), why, c.Desc)
	return true
}

// isWorn refuses a step the more often, the more it has been taken, and else counts it.
func (m *mutation) isWorn(from, to *syzlang.Call) bool {
	taken := &m.chain.taken[pairOf(from, to)]
	if m.Uint32N(wornAfter+taken.Load()) >= wornAfter {
		return true
	}
	taken.Add(1)
	return false
}

// prepare adds a call that is known to influence one that is near, and then that one again.
func (b *builder) prepare(near []*prog.Call) bool {
	if len(near) == 0 || b.room < 2 {
		return false
	}
	c, from := near[b.late(len(near))], len(b.made)
	desc := b.linked(b.chain.influences, c.Desc)
	if desc == nil {
		return false
	}
	b.prefer = varsOf(c)
	b.room--
	b.filled(desc)
	b.room++
	b.prefer = nil
	b.add(b.copyOf(c), false)
	b.note(Prepare, "minimization has shown that it is influenced by", desc, b.made[from:]...)
	return true
}

// varsOf returns the variables that a call takes or has made.
func varsOf(c *prog.Call) (names []prog.Var) {
	c.Uses(func(a *prog.Res) { names = append(names, a.Use) })
	c.Defs(func(v prog.Var, _ *syzlang.Resource) { names = append(names, v) })
	return names
}

// MarkInfluences marks the calls before one of an input that it is expected to depend on, although it takes no
// resource from them: those that have influenced its like, and those that made a file or address that it names.
func (e *Engine) MarkInfluences(in Input, call int, mask prog.Mask) {
	c := in.Prog.Calls[call]
	vars, paths := varsOf(c), appendMentioned(nil, c)
	e.chain.mu.RLock()
	defer e.chain.mu.RUnlock()
	var marked []*syzlang.Call
	for i, before := range slices.Backward(in.Prog.Calls[:call]) {
		if in.outcome(i) == job.Failed {
			continue
		}
		if e.parts.State && len(paths) > 0 && makesOneOf(before, paths) {
			mask[i] = true
		}
		// Of each kind the last, on the same resource if it takes any.
		known := e.parts.Markov && slices.ContainsFunc(e.chain.influences[c.Desc.ID], func(l link) bool { return l.call == before.Desc && l.weight >= 1 })
		if known && !slices.Contains(marked, before.Desc) && (len(before.Desc.Takes) == 0 || slices.ContainsFunc(varsOf(before), func(v prog.Var) bool { return slices.Contains(vars, v) })) {
			mask[i], marked = true, append(marked, before.Desc)
		}
	}
}
