package campaign

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

// How the VMs' time is divided is stated in this file, and nowhere else.

// maxTriagePercent bounds the share of programs that are not new inputs, while there are new ones to run.
const maxTriagePercent = 45

var errNothingToRun = userinput.Errorf("every enabled call is marked no_generate, and the corpus has no program to start from")

func (c *Campaign) triageLanes() []*lane {
	serve := func(from *backlog, share float64) *lane {
		return &lane{name: "triage", share: share, capped: from != c.rechecks, next: func(*rand.Rand, job.Features) *job.Job { return from.jobs.Next() }}
	}
	// Until the rechecks are done, the other lanes mostly find again what those have.
	return []*lane{serve(c.rechecks, 8), serve(c.backlog, 0.35), serve(c.detours, 0.02)}
}

// lanes returns those that try new inputs.
func (c *Campaign) lanes(engine *mutate.Engine) []*lane {
	donor := func(r *rand.Rand) *prog.Prog { return c.corpus.pick(r, c.scheduler.programs) }
	timed := func(r *job.Result) { engine.Observe(r.Job.Prog, r.Elapsed) }
	mutant := func(r *rand.Rand, p *prog.Prog) *job.Job {
		if p == nil {
			return nil
		}
		return &job.Job{Prog: engine.Mutate(r, mutate.Seed{Prog: p, Donor: donor}), Done: timed}
	}
	generate := func(r *rand.Rand, _ job.Features) *job.Job {
		if !engine.CanGenerate() {
			return nil
		}
		return &job.Job{Prog: engine.Generate(r), Done: timed}
	}
	collide := func(r *rand.Rand, _ job.Features) *job.Job {
		j := mutant(r, donor(r))
		if j != nil {
			j = &job.Job{Prog: mutate.Collide(r, j.Prog), Seed: r.Uint32()}
		}
		return j
	}
	smash := func(r *rand.Rand, _ job.Features) *job.Job {
		work := c.followUps.smash()
		if work.prog == nil || !c.has(Frontier) || r.IntN(3) == 0 {
			return mutant(r, work.prog)
		}
		return &job.Job{Prog: engine.Extend(r, work.prog, work.call), Done: timed}
	}
	extend := func(from *frontier) func(*rand.Rand, job.Features) *job.Job {
		return func(r *rand.Rand, _ job.Features) *job.Job {
			t := from.pick(r, c.stats.leastHits, c.scheduler.programs)
			if t == nil {
				return nil
			}
			return &job.Job{Prog: engine.Extend(r, t.prog, t.call), Done: timed}
		}
	}
	lanes := []*lane{
		{name: "mutate", share: 0.06, next: func(r *rand.Rand, _ job.Features) *job.Job { return mutant(r, donor(r)) }},
		{name: "generate", share: 0.13, next: generate},
		{name: string(Frontier), share: 0.12, next: extend(&c.frontier)},
		{name: string(Deep), share: 0.15, next: extend(&c.deep)},
		{name: string(Smash), share: 0.04, next: smash},
		{name: string(Hints), share: 0.07, next: func(r *rand.Rand, has job.Features) *job.Job { return c.hint(engine, r, has) }},
		{name: string(Faults), share: 0.05, next: c.followUps.fault},
		{name: string(Collide), share: 0.01, next: collide},
	}
	for _, l := range lanes {
		// Which of two colliding calls wins is not meant to repeat.
		l.explores, l.judged = true, l.name != string(Collide)
		if c.has(Avoid) {
			l.next = c.avoiding(l.next)
		}
	}
	return slices.DeleteFunc(lanes, func(l *lane) bool { return !c.has(Feature(l.name)) })
}
