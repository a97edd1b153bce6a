package mutate

import (
	"math"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A choice is an option of a union, or a value of flags or of a string.
type choice struct {
	variety float64
	// worked compares the calls that had it with all the calls of their kinds.
	worked tally
}

const (
	workedDoubt, workedMemory = 2, 60
	// A choice that makes every call fail may only lack something else.
	leastWorked = 0.1
)

// among picks one of a type's choices.
func (b *builder) among(f *facts, indices []int) int {
	if !b.parts.Arguments && !b.parts.Adapt {
		return pick(b.dice, indices)
	}
	return sample(b.dice, indices, func(i int) float64 {
		c, weight := &f.choices[i], 1.0
		if b.parts.Arguments {
			weight = math.Sqrt(c.variety)
		}
		if b.parts.Adapt {
			weight *= max(c.worked.get().Ratio(1, workedDoubt), leastWorked)
		}
		return weight
	})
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
