package campaign

import (
	"context"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Most new blocks need only a call and what makes its resources, and a fresh worker costs more than those few
// calls. So such slices of several candidates are confirmed in one run. What does not come back goes on to triage.

const (
	// A batch takes no more slices once it has this many calls.
	batchCalls = 28
	// What costs less than this part of the usual is minimized, however far behind triage is.
	cheapPart = 0.6
	// Any candidate costs this many average calls more than its own.
	leastEffort = 3
)

// A slice is the part of a candidate that is in a batch.
type slice struct {
	*candidate
	kept prog.Mask
	// first is the number of its first call in the batch.
	first int
}

// batchAll confirms the candidates of the first backlog.
func (c *Campaign) batchAll(ctx context.Context) error {
	for {
		next, err := c.batches.pop(ctx)
		if err != nil {
			return err
		}
		var parts []slice
		p := &prog.Prog{Target: c.Target}
		for ; next != nil; next = c.batches.take() {
			c.dropOvertaken(next)
			if kept := c.sliceOf(next); kept != nil {
				parts = append(parts, slice{next, kept, len(p.Calls)})
				mutate.Join(p, next.prog.Only(kept))
			} else {
				c.signals.release(next.signal, false)
			}
			if len(p.Calls) >= batchCalls || slices.ContainsFunc(p.Calls, mutate.ChangesAll) {
				break
			}
		}
		if len(parts) > 0 {
			if err := c.confirmBatch(ctx, p, parts); err != nil {
				return err
			}
		}
	}
}

// wantedOf returns the signal of one of a candidate's calls that the corpus still lacks.
func (c *Campaign) wantedOf(next *candidate, call int) cover.Set[cover.Signal] {
	return c.signals.unclaimed(next.seen[call].signal.Intersect(next.signal))
}

// sliceOf marks the calls that still have something new, and those that they are likely to need. It is nil if there is none.
func (c *Campaign) sliceOf(next *candidate) (kept prog.Mask) {
	for i := range slices.Backward(next.seen) {
		if len(c.wantedOf(next, i)) == 0 {
			continue
		}
		if kept == nil {
			kept = make(prog.Mask, len(next.seen))
		}
		for j, likely := range c.likelyFor(mutate.Input{Prog: next.prog, Outcomes: next.outcomes}, i) {
			kept[j] = kept[j] || likely
		}
	}
	if kept == nil {
		return nil
	}
	return next.prog.WithSources(kept)
}

// likelyFor marks a call, and those that it is known or expected to depend on.
func (c *Campaign) likelyFor(in mutate.Input, call int) prog.Mask {
	likely := likelyFor(in.Prog, call)
	c.engine.Load().MarkInfluences(in, call, likely)
	return likely
}

func (c *Campaign) confirmBatch(ctx context.Context, p *prog.Prog, parts []slice) error {
	j := &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "triage"}
	for _, part := range parts {
		j.Joins = append(j.Joins, part.first)
	}
	fresh, err := c.batches.jobs.Execute(ctx, j)
	if err != nil {
		return err
	}
	claim := store.Claim{Text: p.Text(), Origin: parts[0].origin, Cost: costOf(fresh), Outcomes: fresh.Outcomes(), Blocks: make([]cover.Set[cover.Block], len(p.Calls))}
	var signal []cover.Signal
	pays := false
	for _, part := range parts {
		for i, seen := range part.seen {
			if at := part.first + part.kept.Count(i); part.kept[i] && ranWell(fresh) {
				trace := fresh.Calls[at].Trace
				found := cover.NewSet(c.Signal.Found(c.signals.unclaimed(seen.signal), trace))
				claim.Blocks[at], signal = seen.blocks.Intersect(cover.Blocks(trace)), append(signal, found...)
				pays = pays || len(found.Intersect(part.signal)) > 0
			}
		}
	}
	if claim.Signal = cover.NewSet(signal); pays {
		targets, err := c.admit(p, claim)
		if err != nil {
			return err
		}
		for _, t := range targets {
			// Its own part has what it needs, and perhaps other calls that found something.
			part := parts[slices.IndexFunc(parts, func(s slice) bool { return t.call < s.first+s.kept.Count(len(s.kept)) })]
			own := slices.Concat(make(prog.Mask, part.first), slices.Repeat(prog.Mask{true}, t.call+1-part.first))
			t.failed, t.sought = fresh.Calls[t.call].Errno != 0, true
			t.cost.Retires = t.cost.Retires && part.cost.Retires
			t.cut(own)
			c.narrow(t)
			c.open(t)
		}
	}
	for _, part := range parts {
		c.passOn(part.candidate)
	}
	return nil
}

// passOn gives what is left of a candidate to triage.
func (c *Campaign) passOn(next *candidate) {
	c.dropOvertaken(next)
	next.signal, next.sliced, next.failed = c.signals.unclaimed(next.signal), true, true
	for i := range next.seen {
		if len(c.wantedOf(next, i)) == 0 {
			next.seen[i] = sight{}
		} else {
			next.call, next.failed = i, next.failed && next.outcomes[i] == job.Failed
		}
	}
	if len(next.signal) == 0 {
		return
	}
	c.weigh(next, next.prog.WithNeighbours(likelyFor(next.prog, next.call), slices.Repeat(prog.Mask{true}, next.call+1)))
	c.propose(c.backlog, next)
}

// weigh sets a candidate's effort to that of running some of its calls.
func (c *Campaign) weigh(next *candidate, kept prog.Mask) {
	var calls []*prog.Call
	for i, call := range next.prog.Calls {
		if kept.Has(i) {
			calls = append(calls, call)
		}
	}
	cost := c.engine.Load().CostOf(calls)
	next.effort, next.cheap = cost+leastEffort, cost < mutate.UsualCost*float64(len(calls))*cheapPart
}

// split takes the call with the most new signal out of a candidate in bulk, and puts the others back.
func (c *Campaign) split(whole *candidate) *candidate {
	one := *whole
	one.seen, one.signal = nil, nil
	for i := range whole.seen {
		if wanted := c.wantedOf(whole, i); len(wanted) > len(one.signal) {
			one.call, one.signal = i, wanted
		}
	}
	one.blocked, one.failed = one.outcomes[one.call] == job.Waited, one.outcomes[one.call] == job.Failed
	whole.signal = slices.DeleteFunc(whole.signal, func(s cover.Signal) bool { return slices.Contains(one.signal, s) })
	c.passOn(whole)
	return &one
}
