package breed

import (
	"math/rand/v2"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

// AtRandom starts from the same set-ups, mutates a group as one program, as 'quern fuzz' would, and shares what follows
// the set-up out evenly. It is what ByRules is measured against.
func (s *Subject) AtRandom(r *rand.Rand, seed Seed) *job.Job {
	p, setup := &prog.Prog{Target: s.descriptions}, 1
	switch {
	case seed.Group != nil:
		p = seed.Group.Prog
		_, setup = seed.Group.Span(-1)
	case len(s.setups) > 0:
		p = s.setups[r.IntN(len(s.setups))]
		setup = len(p.Calls)
	}
	const tries = 8
	for n := 0; n == 0 || n < tries && len(p.Calls) < setup+s.Sequences; n++ {
		p = s.engine.Mutate(r, mutate.Seed{Input: mutate.Input{Prog: p}}).Prog
	}
	setup = min(setup, len(p.Calls))
	parts, rest := Parts{p.Calls[:setup:setup]}, p.Calls[setup:]
	for left := s.Sequences; left > 0; left-- {
		n := (len(rest) + left - 1) / left
		parts, rest = append(parts, rest[:n:n]), rest[n:]
	}
	return s.Join(parts)
}
