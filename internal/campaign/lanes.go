package campaign

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// How the VMs' time is divided is stated in this file. Only a Search states its own share.

// maxTriagePercent bounds the share of programs that are not new inputs, while there are new ones to run.
const maxTriagePercent = 45

// A lane's share follows what it gives, within these factors. Bugs also lie where no new block does.
const leastFactor, mostFactor = 0.4, 4

var errNothingToRun = userinput.Errorf("every enabled call is marked no_generate, and the corpus has no program to start from")

func (c *Campaign) triageLanes() []*lane {
	serve := func(from *backlog, share float64) *lane {
		return &lane{name: "triage", share: share, capped: from != c.rechecks, next: func(*rand.Rand, job.Features) *job.Job { return from.jobs.Next() }}
	}
	// Whoever asks for a finer signal than edges wants time spent on it.
	detours := 0.02
	if c.Signal != cover.Edges && c.Signal != cover.BareBlocks {
		detours = 0.1
	}
	// Until the rechecks are done, the other lanes mostly find again what those have.
	if c.has(Batch) && c.has(Minimize) {
		// A batch is the cheapest way to a new input, and leaves most of its share once it has caught up.
		return []*lane{serve(c.rechecks, 8), serve(c.batches, 0.6), serve(c.backlog, 0.2), serve(c.detours, detours)}
	}
	return []*lane{serve(c.rechecks, 8), serve(c.backlog, 0.35), serve(c.detours, detours)}
}

// lanes returns those that try new inputs.
func (c *Campaign) lanes(engine *mutate.Engine) []*lane {
	s := sources{c, engine}
	lanes := []*lane{
		{name: "mutate", share: 0.06, next: s.mutate},
		{name: "generate", share: 0.13, next: s.generate},
		{name: string(Frontier), share: 0.12, next: s.extend(&c.frontier)},
		{name: string(Deep), share: 0.15, next: s.extend(&c.deep)},
		{name: string(Smash), share: 0.04, next: s.smash},
		{name: string(Hints), share: 0.07, next: func(r *rand.Rand, has job.Features) *job.Job { return c.hint(engine, r, has) }},
		{name: string(Faults), share: 0.05, next: c.followUps.fault},
		{name: string(Collide), share: 0.01, next: s.collide},
	}
	for _, l := range lanes {
		// Which of two colliding calls wins is not meant to repeat.
		l.explores, l.judged = true, l.name != string(Collide)
		l.adapts = l.judged && c.has(Adapt)
		if c.has(Avoid) {
			l.next = c.avoiding(l.next)
		}
	}
	return slices.DeleteFunc(lanes, func(l *lane) bool { return !c.has(Feature(l.name)) })
}
