package mutate

import (
	"math"
	"sync/atomic"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A choice is an option of a union, or a value of flags or of a string.
type choice struct {
	variety float64
	// worked compares the calls that had it with all the calls of their kinds.
	worked tally
	taken  atomic.Uint32
}

const (
	workedDoubt, workedMemory = 2, 60
	// A choice that makes every call fail may only lack something else.
	leastWorked = 0.1
	// One that has never been taken counts so many times more.
	untriedBonus = 8
)

// among picks one of a type's choices.
func (b *builder) among(f *facts, indices []int) int {
	// Flags get here only if their own part is on.
	inTurns := b.parts.Arguments || f.flags != nil
	if !inTurns && !b.parts.Adapt {
		return pick(b.dice, indices)
	}
	picked := sample(b.dice, indices, func(i int) float64 {
		c, weight := &f.choices[i], 1.0
		if b.parts.Arguments {
			weight = math.Sqrt(c.variety)
		}
		// Chance alone would repeat some before it came to the last.
		if turns := 1 + float64(c.taken.Load())/weight; inTurns {
			weight *= 1 + untriedBonus/(turns*turns)
		}
		if b.parts.Adapt {
			weight *= max(c.worked.get().Ratio(1, workedDoubt), leastWorked)
		}
		return weight
	})
	f.choices[picked].taken.Add(1)
	return picked
}

// eachChoice visits the choices that were made for a call.
func (e *Engine) eachChoice(c *prog.Call, visit func(*choice)) {
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		switch a := a.(type) {
		case *prog.Union:
			if f := e.types[a.Of]; f != nil && at.Dir != syzlang.Out {
				visit(&f.choices[a.Index])
			}
		case *prog.Int:
			if t, ok := a.Of.(*syzlang.Flags); ok && e.types[t] != nil && at.Dir != syzlang.Out {
				f := e.types[t]
				f.flags.each(t, a.Val, func(i int) { visit(&f.choices[i]) })
			}
		case *prog.Data:
			for i, v := range a.Of.Values {
				if v == string(a.Bytes) && e.types[a.Of] != nil {
					visit(&e.types[a.Of].choices[i])
					break
				}
			}
		}
		return true
	})
}
