package mutate

import (
	"math/rand/v2"
	"sync"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Input is a program, with what is known of how its calls end.
type Input struct {
	Prog *prog.Prog
	// Outcomes may be short, or empty.
	Outcomes []job.Outcome
}

func (in *Input) outcome(call int) job.Outcome {
	if call < len(in.Outcomes) {
		return in.Outcomes[call]
	}
	return job.Unknown
}

// Only returns the marked calls, which are taken to end as they did.
func (in *Input) Only(m prog.Mask) Input {
	part := Input{Prog: in.Prog.Only(m)}
	for i, outcome := range in.Outcomes {
		if m.Has(i) {
			part.Outcomes = append(part.Outcomes, outcome)
		}
	}
	return part
}

// An example is a call of an input that got somewhere new, and did not fail.
type example struct {
	*Input
	call int
}

// library has examples to take calls and resources from.
type library struct {
	mu     sync.RWMutex
	byCall []shelf
	// An example is under each kind of resource that it takes or makes, and their ancestors.
	byKind []shelf
	places *rand.Rand
}

// A shelf has a bounded sample, in which a new one is sure of a place.
type shelf []example

const shelfSize = 256

func (s *shelf) put(ex example, place int) {
	if len(*s) < shelfSize {
		*s = append(*s, ex)
	} else {
		(*s)[place%shelfSize] = ex
	}
}

func (l *library) has(on *shelf) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(*on) > 0
}

func (l *library) pick(d dice, from *shelf) (example, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(*from) == 0 {
		return example{}, false
	}
	return (*from)[d.late(len(*from))], true
}

// Add tells the engine of an input of the corpus, and which of its calls reached new blocks.
func (e *Engine) Add(in Input, opened []int) {
	e.count(&in)
	kinds := kindsOf(in.Prog)
	l := &e.library
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, i := range opened {
		if in.outcome(i) == job.Failed {
			continue
		}
		c, ex := in.Prog.Calls[i], example{&in, i}
		place := l.places.IntN(shelfSize)
		l.byCall[c.Desc.ID].put(ex, place)
		shelve := func(kind *syzlang.Resource) {
			for ; kind != nil && kind != prog.AnyResource; kind = kind.Parent {
				l.byKind[kind.ID].put(ex, place)
			}
		}
		c.Uses(func(a *prog.Res) { shelve(kinds[a.Use]) })
		for _, kind := range c.Desc.Makes {
			shelve(kind)
		}
	}
}

func kindsOf(p *prog.Prog) map[prog.Var]*syzlang.Resource {
	kinds := map[prog.Var]*syzlang.Resource{}
	for _, c := range p.Calls {
		c.Defs(func(v prog.Var, kind *syzlang.Resource) { kinds[v] = kind })
	}
	return kinds
}
