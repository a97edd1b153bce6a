package campaign

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Early in a campaign, most calls of most programs are new. Shrinking each takes several runs, and what
// waits for that is not built on. So while triage is behind, such a program is confirmed whole, in one run.
const (
	minBulkCalls = 2
	busyBacklog  = 2 * triageTasks
)

// A sight is what one call did in one run.
type sight struct {
	blocks cover.Set[cover.Block]
	signal cover.Set[cover.Signal]
}

// inBulk joins the candidates of one result.
func (c *Campaign) inBulk(r *job.Result, parts []*candidate) *candidate {
	whole := &candidate{
		prog: r.Job.Prog, origin: originOf(r.Job), outcomes: r.Outcomes(), call: parts[len(parts)-1].call,
		leadsTo: map[cover.Signal]cover.Block{}, seen: make([]sight, len(r.Calls)), cost: costOf(r),
	}
	var signal []cover.Signal
	for _, part := range parts {
		maps.Copy(whole.leadsTo, part.leadsTo)
		signal = append(signal, part.signal...)
		trace := r.Calls[part.call].Trace
		// The copies are as small as the sets.
		whole.seen[part.call] = sight{slices.Clone(cover.Blocks(trace)), slices.Clone(c.Signal.Signals(trace))}
	}
	whole.signal = cover.NewSet(signal)
	return whole
}

// confirm keeps what a fresh worker repeats of a candidate in bulk.
func (c *Campaign) confirm(ctx context.Context, next *candidate) error {
	if len(c.signals.unclaimed(next.signal)) == 0 {
		return nil
	}
	fresh, err := c.trial(ctx, &c.backlog.jobs, next, slices.Repeat(prog.Mask{true}, next.call+1), job.FreshWorker)
	if err != nil {
		return err
	}
	p := fresh.Job.Prog
	claim := store.Claim{Text: p.Text(), Origin: next.origin, Cost: next.cost, Outcomes: fresh.Outcomes()}
	var signal []cover.Signal
	for i, call := range fresh.Calls {
		claim.Blocks = append(claim.Blocks, next.seen[i].blocks.Intersect(cover.Blocks(call.Trace)))
		signal = append(signal, c.Signal.Found(c.signals.unclaimed(next.seen[i].signal), call.Trace)...)
	}
	if claim.Signal = cover.NewSet(signal); !ranWell(fresh) || len(claim.Signal.Intersect(next.signal)) == 0 {
		return errFlaky
	}
	targets, err := c.admit(p, claim)
	for _, t := range targets {
		t.failed, t.sought = fresh.Calls[t.call].Errno != 0, true
		t.stateful = next.sliced
		c.narrow(t)
		c.open(t)
	}
	return err
}

// open makes a seed of a target that has been cut out of an input.
func (c *Campaign) open(t *target) {
	c.corpus.addSeed(t.seed)
	c.aim(t)
	c.followUps.add(t.Input, t.call, true, &c.Config)
}

// narrow leaves of the target's program the calls that are likely to matter, without trying that.
func (c *Campaign) narrow(t *target) {
	t.cut(t.Prog.WithNeighbours(c.likelyFor(t.Input, t.call), slices.Repeat(prog.Mask{true}, t.call+1)))
}

func (t *target) cut(kept prog.Mask) {
	p := t.Prog
	t.Input, t.call = t.Only(kept), kept.Count(t.call)
	t.cost.Elapsed = t.cost.Elapsed * time.Duration(len(t.Prog.Calls)) / time.Duration(len(p.Calls))
}
