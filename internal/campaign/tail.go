package campaign

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

// trial runs some calls of a candidate for triage, and returns the result of just those.
//
// Most of a run's time goes to making resources, and these have just reached something new. So the run goes
// on with new calls, which cannot change what the calls before them did.
func (c *Campaign) trial(ctx context.Context, exec job.Executor, of *candidate, kept prog.Mask, isolation job.Isolation) (*job.Result, error) {
	whole := mutate.Input{Prog: of.prog, Outcomes: of.outcomes}
	in := whole.Only(kept)
	plain := &job.Job{Prog: in.Prog, Isolation: isolation, Origin: "triage"}
	// They can change what a blocked call does.
	if !c.has(Tail) || of.tailless || slices.Contains(in.Outcomes, job.Waited) {
		return exec.Execute(ctx, plain)
	}
	engine, head := c.engine.Load(), len(in.Prog.Calls)
	mutant := engine.Append(rand.New(rand.NewPCG(c.Seed, c.tails.Add(1)<<32)), in, kept.Count(of.call))
	if c.has(Avoid) && c.known.holdsBack(mutant.Prog, c.Now()) {
		return exec.Execute(ctx, plain)
	}
	r, err := exec.Execute(ctx, &job.Job{Prog: mutant.Prog, Isolation: isolation, Origin: "triage", Tail: len(mutant.Prog.Calls) - head})
	if err != nil {
		return nil, err
	}
	if c.learn(mutant, r); !ranWell(r) || slices.Contains(r.Outcomes()[:head], job.Waited) {
		of.tailless = true
		return exec.Execute(ctx, plain)
	}
	r.Job, r.Calls, r.Elapsed = plain, r.Calls[:head], time.Duration(float64(r.Elapsed)*engine.CostOf(in.Prog.Calls)/engine.CostOf(mutant.Prog.Calls))
	if !of.cost.Retires {
		r.Ending = job.Clean // it was the tail that used up the worker, if anything did
	}
	return r, nil
}
