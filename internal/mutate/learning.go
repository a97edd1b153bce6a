package mutate

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// learning is what an engine has seen.
type learning struct {
	costs   *costs
	library library
	chain   chain
	// records are by call, and pairs by a hash of two: one that made a resource or worked on it, and one that took it then.
	records []callRecord
	pairs   [pairSlots]tally
	// perCall is the recent gain of an added or changed call. Its Expected counts those.
	perCall tally
	// length is likewise that of its trace.
	length tally

	// Each group has its recent gain, and as Expected its cost.
	groups   [groups]tally
	mutators [mutators]tally

	// recalled also has what is known of calls that are not enabled or described now.
	recalled map[string]CallLesson

	mu     sync.Mutex
	yields [mutators]Yield
}

// Burden is the cost of the calls that were added for its sake. Its Expected counts the tries, as does that of worked.
type callRecord struct{ paid, worked, burden, length tally }

const (
	callDoubt, callMemory       = 0.3, 6
	mutatorDoubt, mutatorMemory = 40, 2000
	// The averages follow this many calls.
	averageMemory = 4000
	// Bugs also lie where no new block does, so nothing is given up.
	leastPriority = 0.01
	// What has not been tried finds about twice as much.
	optimism                = 2
	burdenMemory            = 100
	leastFactor, mostFactor = 0.2, 4
	// What a step costs besides its calls, in average calls. There is room for only so many.
	stepCost = 0.3
)

func newLearning(target *syzlang.Target) *learning {
	calls := len(target.Calls)
	return &learning{
		costs: newCosts(calls), records: make([]callRecord, calls),
		library: library{byCall: make([]shelf, calls), byKind: make([]shelf, len(target.Resources)), places: rand.New(rand.NewPCG(1, 1))},
		chain:   chain{next: make([][]link, calls), influences: make([][]link, calls)},
	}
}

// Yield is what a mutator has taken and given in this campaign.
type Yield struct {
	Tries uint64 `json:"tries"`
	// Hits are the tries that reached blocks which nothing had, and Blocks counts those, before triage.
	Hits   uint64 `json:"hits"`
	Blocks uint64 `json:"blocks"`
	// Seconds is its estimated part of the guest's time.
	Seconds float64 `json:"guest_seconds"`
	// Weight is what it has now, against the others of its group.
	Weight float64 `json:"weight"`
}

// Yields returns those of the mutators that have been tried, by name.
func (e *Engine) Yields() map[string]Yield {
	e.mu.Lock()
	defer e.mu.Unlock()
	yields := map[string]Yield{}
	for m, y := range e.yields {
		if y.Weight = e.weight(Mutator(m)); y.Tries > 0 {
			yields[Mutator(m).String()] = y
		}
	}
	return yields
}

func (e *Engine) weight(m Mutator) float64 {
	weight, fitted := e.Weights.Mutators[m]
	if !fitted {
		weight = m.DefaultWeight()
	}
	if e.parts.Adapt {
		ratio := e.mutators[m].get().Ratio(1, mutatorDoubt)
		weight *= min(max(ratio*ratio, leastFactor), mostFactor)
	}
	return weight
}

func (e *Engine) chanceToWork(c *syzlang.Call) float64 {
	return e.records[c.ID].worked.get().Ratio(0.7, 2)
}

func (l *learning) pair(maker, taker *syzlang.Call) *tally {
	return &l.pairs[pairOf(maker, taker)]
}

const (
	pairBits  = 18
	pairSlots = 1 << pairBits
)

func pairOf(first, second *syzlang.Call) uint64 {
	return (uint64(first.ID)<<32 | uint64(second.ID)) * 0x9e3779b97f4a7c15 >> (64 - pairBits)
}

// affinity is high for a call that has done new things to a resource which has come about as this one has, by
// its maker and the last call on it, or that has not been tried on one.
func (e *Engine) affinity(maker, last, taker *syzlang.Call) float64 {
	return e.pair(maker, taker).get().Ratio(optimism, callDoubt) * e.pair(last, taker).get().Ratio(optimism, callDoubt)
}

// novelty is high for a call that ran something which few have. That foretells new blocks far sooner than they themselves do.
func novelty(seen *job.Call) float64 {
	return math.Pow(float64(max(seen.Rarest, 1)), -0.75) + 0.3*Worth(seen.NewBlocks)
}

// history has the call that made a resource, and the last that worked on it.
type history struct{ maker, last *syzlang.Call }

// Learn takes what the calls of a mutant did, and the time that they cost.
func (e *Engine) Learn(m Mutant, seen []job.Call, elapsed time.Duration) {
	e.costs.observe(m.Prog, elapsed)
	index, histories := make(map[*prog.Call]int, len(seen)), map[prog.Var]history{}
	for i, c := range m.Prog.Calls {
		index[c] = i
	}
	touched := make([]bool, len(seen))
	for _, step := range m.Steps {
		for _, c := range step.Calls {
			if i, ok := index[c]; ok {
				touched[i] = true
			}
		}
	}
	for i, c := range m.Prog.Calls {
		if touched[i] && seen[i].Outcome() != job.Unknown {
			e.learnCall(c, &seen[i], histories)
		}
		if seen[i].Outcome() == job.Worked {
			c.Defs(func(v prog.Var, _ *syzlang.Resource) { histories[v] = history{c.Desc, c.Desc} })
			c.Uses(func(a *prog.Res) { histories[a.Use] = history{histories[a.Use].maker, c.Desc} })
		}
	}
	e.learnSteps(m, seen, index, touched, elapsed)
}

func (e *Engine) learnCall(c *prog.Call, seen *job.Call, histories map[prog.Var]history) {
	gain, worked := novelty(seen), 1.0
	if seen.Outcome() == job.Failed {
		worked = 0
	}
	usual, record := e.perCall.get().Ratio(1, 1), &e.records[c.Desc.ID]
	chance, promise := e.chanceToWork(c.Desc), record.paid.get().Ratio(1, callDoubt)
	e.perCall.add(gain, 1, averageMemory)
	record.paid.add(gain, usual, callMemory)
	record.length.add(float64(len(seen.Trace))/e.length.get().Ratio(1, 1), 1, burdenMemory)
	e.length.add(float64(len(seen.Trace)), 1, 1000*averageMemory)
	record.worked.add(worked, 1, 4*workedMemory)
	c.Uses(func(a *prog.Res) {
		if h := histories[a.Use]; h.maker != nil {
			if e.pair(h.maker, c.Desc).add(gain, usual*promise, callMemory); h.last != h.maker {
				e.pair(h.last, c.Desc).add(gain, usual*promise, callMemory)
			}
		}
	})
	if !e.parts.Adapt {
		return
	}
	var buf [32]*choice
	done := buf[:0]
	e.eachChoice(c, func(ch *choice) {
		if len(done) < cap(done) && !slices.Contains(done, ch) {
			done = append(done, ch)
			ch.worked.add(worked, chance, workedMemory)
		}
	})
}

// learnSteps credits each step with its own calls. The seed's other calls are shared by the steps that change whole programs.
func (e *Engine) learnSteps(m Mutant, seen []job.Call, index map[*prog.Call]int, touched []bool, elapsed time.Duration) {
	type sum struct{ blocks, gain, cost float64 }
	add := func(to *sum, i int, part float64) {
		to.blocks += part * float64(seen[i].NewBlocks)
		to.gain += part * Worth(seen[i].NewBlocks)
		to.cost += part * (stepCost + e.costs.of(m.Prog.Calls[i].Desc))
	}
	sharing := 0
	for _, step := range m.Steps {
		if step.Mutator.Group() == OfPrograms {
			sharing++
		}
	}
	var whole, shared sum
	for i := range seen {
		if add(&whole, i, 1); !touched[i] && sharing > 0 {
			add(&shared, i, 1/float64(sharing))
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, step := range m.Steps {
		var own sum
		if step.Mutator.Group() == OfPrograms {
			own = shared
		}
		for _, c := range step.Calls {
			if i, ok := index[c]; ok {
				add(&own, i, 1)
			}
		}
		group, y := &e.groups[step.Mutator.Group()], &e.yields[step.Mutator]
		e.mutators[step.Mutator].add(own.gain, own.cost*group.get().Ratio(1, 1), mutatorMemory)
		group.add(own.gain, own.cost, averageMemory)
		blocks := uint64(math.Round(own.blocks))
		y.Tries, y.Hits, y.Blocks = y.Tries+1, y.Hits+min(blocks, 1), y.Blocks+blocks
		y.Seconds += elapsed.Seconds() * own.cost / max(whole.cost, stepCost)
	}
}
