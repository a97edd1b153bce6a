package campaign

import (
	"math/rand/v2"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

// sources make jobs of an engine's programs. Each returns nil if it has none.
type sources struct {
	*Campaign
	engine *mutate.Engine
}

// jobOf lets the engine learn from the result.
func (s sources) jobOf(m mutate.Mutant) *job.Job {
	return &job.Job{Prog: m.Prog, Done: func(r *job.Result) { s.learn(m, r) }}
}

// learn counts the next worker against a mutant that has used one up.
func (c *Campaign) learn(m mutate.Mutant, r *job.Result) {
	cost := r.Elapsed
	if c.has(Adapt) && r.Ending != job.Clean {
		cost += c.scheduler.workerTime()
	}
	c.engine.Load().Learn(m, r.Calls, cost)
}

func (s sources) pick(r *rand.Rand, from *frontier) *target {
	by := scale{leastHits: s.census.LeastHits, programs: s.scheduler.programs}
	switch {
	case !s.has(Priority):
	case from == &s.deep:
		// The next step of a chain may well be a call that has long had nothing new of its own.
		by.worth = (*target).brought
	default:
		by.worth = func(t *target) float64 { return t.brought() * s.engine.Promise(t.Prog.Calls[t.call].Desc) }
	}
	return from.pick(r, by)
}

// seed picks an input to mutate.
func (s sources) seed(r *rand.Rand) mutate.Input {
	// The rest is left to chance, for the inputs that have only finer signal to their name.
	const priorityPercent = 75
	if s.has(Priority) && r.IntN(100) < priorityPercent {
		if t := s.pick(r, &s.corpus.targets); t != nil {
			return t.Input
		}
	}
	return s.corpus.pick(r, s.scheduler.programs)
}

func (s sources) mutant(r *rand.Rand, in mutate.Input) *job.Job {
	if in.Prog == nil {
		return nil
	}
	donor := func(r *rand.Rand) *prog.Prog { return s.corpus.pick(r, s.scheduler.programs).Prog }
	return s.jobOf(s.engine.Mutate(r, mutate.Seed{Input: in, Donor: donor}))
}

func (s sources) mutate(r *rand.Rand, _ job.Features) *job.Job {
	return s.mutant(r, s.seed(r))
}

func (s sources) generate(r *rand.Rand, _ job.Features) *job.Job {
	if !s.engine.CanGenerate() {
		return nil
	}
	return s.jobOf(s.engine.Generate(r))
}

func (s sources) collide(r *rand.Rand, has job.Features) *job.Job {
	j := s.mutate(r, has)
	if j == nil {
		return nil
	}
	return &job.Job{Prog: mutate.Collide(r, j.Prog), Seed: r.Uint32()}
}

func (s sources) smash(r *rand.Rand, _ job.Features) *job.Job {
	work := s.followUps.smash()
	if work.Prog == nil || !s.has(Frontier) || r.IntN(3) == 0 {
		return s.mutant(r, work.Input)
	}
	return s.jobOf(s.engine.Extend(r, work.Input, work.call))
}

func (s sources) extend(from *frontier) func(*rand.Rand, job.Features) *job.Job {
	return func(r *rand.Rand, _ job.Features) *job.Job {
		t := s.pick(r, from)
		if t == nil {
			return nil
		}
		m := s.engine.Extend(r, t.Input, t.call)
		return &job.Job{Prog: m.Prog, Done: func(r *job.Result) {
			if s.learn(m, r); gainOf(r) > 0 {
				t.fruitful.Add(1)
			}
		}}
	}
}
