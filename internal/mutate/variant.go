package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// WithFaults returns p up to call number i, with count copies in that call's place. In the first, the
// allocation or user copy number from fails, and in each other the next. A call that fails has mostly
// changed nothing, so they can share their resources.
func WithFaults(p *prog.Prog, i, from, count int) *prog.Prog {
	model := p.Calls[i]
	p = p.Only(slices.Repeat(prog.Mask{true}, i))
	for nth := from; nth < from+count && len(p.Calls) < prog.MaxCalls; nth++ {
		c := anonymous(model)
		c.Props = prog.Props{FailNth: nth}
		p.Calls = append(p.Calls, c)
	}
	return p
}

const collideReruns = 4

// Collide returns a copy of p in which one call runs beside the next, or beside a copy of itself.
func Collide(r *rand.Rand, p *prog.Prog) *prog.Prog {
	d := dice{r}
	p = p.Clone()
	if len(p.Calls) == 0 {
		return p
	}
	i := d.late(len(p.Calls))
	// A call whose result is used has to finish first, but a copy of it need not.
	if i == len(p.Calls)-1 || isUsed(p, i) || d.percent(30) {
		if len(p.Calls) >= prog.MaxCalls {
			return p
		}
		p.Calls = slices.Insert(p.Calls, i, anonymous(p.Calls[i]))
	}
	rerun := collideReruns * d.IntN(2)
	p.Calls[i].Props = prog.Props{Async: true, Rerun: rerun}
	p.Calls[i+1].Props = prog.Props{Rerun: rerun}
	// Calls that overlap in time must not overlap in memory.
	p.Pack()
	return p
}

func isUsed(p *prog.Prog, i int) bool {
	used := false
	p.Calls[i].Defs(func(v prog.Var, _ *syzlang.Resource) {
		for _, later := range p.Calls[i+1:] {
			later.Uses(func(a *prog.Res) { used = used || a.Use == v })
		}
	})
	return used
}
