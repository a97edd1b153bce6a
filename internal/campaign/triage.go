package campaign

import (
	"context"
	"errors"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Each task waits for one job at a time, behind a VM's whole queue, so it takes many to use triage's share.
// With more for batches, each would take a candidate before there were several.
const triageTasks, batchTasks = 16, 4

func (c *Campaign) triageAll(ctx context.Context, from *backlog) error {
	for {
		next, err := from.pop(ctx)
		if err != nil {
			return err
		}
		if next.stored != nil {
			err = c.recheck(ctx, next)
		} else {
			c.dropOvertaken(next)
			if next.sliced && (next.cheap || !c.has(Bulk) || from.size() < busyBacklog) {
				next = c.split(next)
			}
			if next.seen != nil {
				err = c.confirm(ctx, next)
			} else {
				err = c.triage(ctx, &from.jobs, next)
			}
			c.signals.release(next.signal, err == nil || errors.Is(err, errFlaky))
		}
		if err != nil && !errors.Is(err, errFlaky) {
			return err
		}
	}
}

// dropOvertaken takes from a candidate the signal whose block another input has reached meanwhile.
func (c *Campaign) dropOvertaken(next *candidate) {
	var overtaken cover.Set[cover.Signal]
	next.signal = slices.DeleteFunc(next.signal, func(s cover.Signal) bool {
		if to, ok := next.leadsTo[s]; !ok || !c.corpus.reaches(to) {
			return false
		}
		overtaken = append(overtaken, s)
		return true
	})
	c.signals.release(overtaken, false)
}

var errFlaky = errors.New("the signal did not repeat")

// triage keeps the least program that gives the candidate's signal both in a used and in a fresh worker.
func (c *Campaign) triage(ctx context.Context, exec job.Executor, next *candidate) error {
	wanted := c.signals.unclaimed(next.signal)
	if len(wanted) == 0 {
		return nil
	}
	s := shrinker{candidate: next, kind: c.Signal, wanted: wanted, run: func(kept prog.Mask) (*job.Result, error) {
		return c.trial(ctx, exec, next, kept, job.AnyWorker)
	}}
	best, err := s.shrink(c.has(Minimize))
	if err != nil {
		return err
	}
	// Other tasks have been claiming signal too, and a fresh worker is dear.
	if wanted = c.signals.unclaimed(best.found); len(wanted) == 0 {
		return nil
	}
	p := best.result.Job.Prog
	fresh, err := c.trial(ctx, exec, next, best.kept, job.FreshWorker)
	if err != nil {
		return err
	}
	if !ranWell(fresh) || len(c.Signal.Found(wanted, fresh.Calls[best.call].Trace)) == 0 {
		return errFlaky
	}
	if c.has(Minimize) {
		needed, spare := s.lesson(best)
		c.engine.Load().Minimized(p.Calls[best.call].Desc, needed, spare)
	}
	opened, err := c.keep(p.Text(), next.origin, best.result, fresh, best.call)
	for _, call := range opened {
		c.followUps.add(mutate.Input{Prog: p, Outcomes: fresh.Outcomes()}, call, true, &c.Config)
	}
	return err
}

// recheck learns what a stored input does on this kernel. It stays in the store whatever that is.
func (c *Campaign) recheck(ctx context.Context, next *candidate) error {
	p, _, err := prog.Salvage(c.Target, "an input", next.stored)
	if err != nil {
		return errFlaky
	}
	if next.claimed {
		_, err := c.rechecks.jobs.Execute(ctx, &job.Job{Prog: p, Origin: "recheck"})
		return err
	}
	var results [2]*job.Result
	for i, isolation := range []job.Isolation{job.AnyWorker, job.FreshWorker} {
		if results[i], err = c.rechecks.jobs.Execute(ctx, &job.Job{Prog: p, Isolation: isolation, Origin: "recheck"}); err != nil {
			return err
		}
		if !ranWell(results[i]) {
			return errFlaky
		}
		if !c.adds(results[i]) {
			return c.ledger.Record.AddSpent(c.callsHash, prog.Hash(next.stored))
		}
	}
	_, err = c.keep(next.stored, next.origin, results[0], results[1], -1)
	c.followUps.add(mutate.Input{Prog: p, Outcomes: results[1].Outcomes()}, len(p.Calls)-1, false, &c.Config)
	return err
}

// adds reports whether a result has signal that the corpus lacks.
func (c *Campaign) adds(r *job.Result) bool {
	return slices.ContainsFunc(r.Calls, func(call job.Call) bool { return len(c.signals.unclaimed(c.Signal.Signals(call.Trace))) > 0 })
}

// A longer program claims only the call that it was kept for. Its others deserve shorter inputs of their own.
const maxClaimingCalls = 6

// keep claims what two runs of a program have in common, for all its calls if call is -1.
// It returns the calls that have opened new blocks.
func (c *Campaign) keep(text []byte, origin string, used, fresh *job.Result, call int) (opened []int, err error) {
	claim := store.Claim{Text: text, Origin: origin, Cost: costOf(used), Outcomes: fresh.Outcomes()}
	var signal []cover.Signal
	for i := range used.Calls {
		a, b := used.Calls[i].Trace, fresh.Calls[i].Trace
		if call >= 0 && i != call && len(used.Calls) > maxClaimingCalls {
			a = nil
		}
		claim.Blocks = append(claim.Blocks, cover.Blocks(a).Intersect(cover.Blocks(b)))
		signal = append(signal, c.Signal.Found(c.signals.unclaimed(c.Signal.Signals(a)), b)...)
	}
	claim.Signal = cover.NewSet(signal)
	if len(claim.Signal) == 0 && !c.corpus.has(prog.Hash(text)) {
		return nil, nil
	}
	targets, err := c.admit(used.Job.Prog, claim)
	for _, t := range targets {
		t.failed, t.sought = used.Calls[t.call].Errno != 0, t.call == call
		c.aim(t)
		opened = append(opened, t.call)
	}
	return opened, err
}

// admit stores a claim, and returns a target for each call that has opened new blocks.
func (c *Campaign) admit(p *prog.Prog, claim store.Claim) ([]*target, error) {
	c.signals.claim(claim.Signal)
	hash, err := c.ledger.Record.AddClaim(claim, c.Now())
	if err != nil {
		return nil, err
	}
	isNew, targets := c.corpus.add(hash, p, claim)
	var opened []int
	newBlocks := 0
	for _, t := range targets {
		opened, newBlocks = append(opened, t.call), newBlocks+len(t.blocks)
	}
	in := mutate.Input{Prog: p, Outcomes: claim.Outcomes}
	c.engine.Load().Add(in, opened)
	for call, blocks := range claim.Blocks {
		c.tellSearches(in, call, blocks)
	}
	if isNew {
		c.stats.kept(claim.Origin)
		c.Listener.Kept(hash, newBlocks)
	}
	return targets, nil
}

func (c *Campaign) aim(t *target) {
	c.corpus.targets.add(&target{seed: t.seed, call: t.call, blocks: t.blocks, failed: t.failed})
	if t.isDeep() {
		c.deep.add(t)
	} else {
		c.frontier.add(t)
	}
}
