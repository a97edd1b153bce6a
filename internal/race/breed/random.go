package breed

import (
	"math/rand/v2"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

// AtRandom mutates a group as one program, as 'quern fuzz' would, and cuts that anywhere. It is what ByRules is measured against.
func (s *Subject) AtRandom(r *rand.Rand, seed Seed) *job.Job {
	var p *prog.Prog
	if seed.Group == nil {
		p = s.engine.Generate(r).Prog
	} else {
		p = s.engine.Mutate(r, mutate.Seed{Input: mutate.Input{Prog: seed.Group.Prog}}).Prog
	}
	parts := make(Parts, 1+s.Sequences)
	rest := p.Calls
	for i := range parts {
		n := (len(rest) + len(parts) - i - 1) / (len(parts) - i)
		if i == 0 {
			n = min(1+r.IntN(2*n), MaxSetup, max(len(rest)-s.Sequences, 0))
		}
		parts[i], rest = rest[:n:n], rest[n:]
	}
	return s.Join(parts)
}
