package campaign

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// resumption sorts the seeds and the stored inputs by what they need.
type resumption struct {
	*Campaign
	enabled  []bool
	observed map[string]store.Observed
	// tried has the programs that have added nothing before, or are among the unchecked.
	tried     map[string]bool
	unchecked []*candidate
	// claimed has the inputs that go on as they were.
	claimed map[string]mutate.Input

	resumed, uncounted, unfit, disabled int
}

// resume makes seeds of the stored inputs that can run, and returns the programs to recheck. The signal of
// the others is left unclaimed, so that the enabled calls can earn seeds of their own for it.
func (c *Campaign) resume(choice *calls.Choice) (*resumption, error) {
	r := &resumption{Campaign: c, enabled: make([]bool, len(c.Target.Calls)), claimed: map[string]mutate.Input{}}
	var names []byte
	for _, call := range choice.Enabled {
		r.enabled[call.ID], names = true, fmt.Appendln(names, call.Name)
	}
	// What adds nothing to one kind of signal may add to another. Format 2 knew only edges.
	if c.Signal != cover.Edges {
		names = fmt.Appendln(names, c.Signal)
	}
	c.callsHash = prog.Hash(names)
	var err error
	if r.tried, err = c.ledger.Record.Spent(c.callsHash); err != nil {
		return nil, err
	}
	if r.observed, err = c.ledger.Record.Observed(); err != nil {
		return nil, err
	}
	for _, p := range c.Seeds {
		if p = r.runnable(p); p != nil {
			r.derive(p, "seed")
		}
	}
	seeds := len(r.unchecked)
	for _, in := range c.corpus.unread {
		r.take(in)
	}
	if err := r.tellReaches(); err != nil {
		return nil, err
	}
	c.Seeds, c.corpus.unread, r.observed, r.claimed = nil, nil, nil, nil
	note := func(n int, what string) {
		if n > 0 {
			c.Note(fmt.Sprintf(what, n))
		}
	}
	note(r.resumed, "Resuming with %d stored inputs and their coverage")
	note(r.uncounted, "%d of them have blocks without counts, and are replayed first")
	note(len(r.unchecked)-seeds-r.uncounted, "%d stored inputs have not run on this kernel with these descriptions, and go through triage first")
	note(r.unfit, "%d stored inputs do not fit the descriptions; they stay stored, and are not used")
	note(r.disabled, "%d stored inputs have calls that are not enabled; they stay stored, and only their other parts are used")
	note(seeds, "%d seeds that come with the descriptions go through triage first")
	return r, nil
}

func (r *resumption) take(in store.Input) {
	p, mends, err := prog.Salvage(r.Target, in.Hash, in.Text)
	switch {
	case err != nil || len(p.Calls) == 0:
		r.unfit++
	case slices.ContainsFunc(p.Calls, func(c *prog.Call) bool { return !r.enabled[c.Desc.ID] }):
		// An imported program often has one call that this kernel lacks.
		if in.Claimed {
			r.disabled++
			p = r.enabledSlices(p, r.observed[in.Hash])
		} else if p = r.runnable(p); p == nil {
			r.disabled++
		}
		if p != nil {
			r.derive(p, in.Origin)
		}
	case len(mends) > 0:
		r.derive(p, in.Origin)
	case in.Claimed:
		r.resumed++
		r.signals.claim(in.Signal)
		seen := r.observed[in.Hash]
		whole := seed{mutate.Input{Prog: p, Outcomes: seen.Outcomes}, in.Cost}
		r.corpus.add(in.Hash, p, store.Claim{Cost: in.Cost, Outcomes: seen.Outcomes})
		r.restore(whole, seen)
		if r.claimed[in.Hash] = whole.Input; r.lacksCounts(seen) {
			r.uncounted++
			r.unchecked = append(r.unchecked, &candidate{stored: in.Text, claimed: true})
		}
		// Which had their turn is not stored. Doing it again uses only time that new inputs leave over.
		r.followUps.add(whole.Input, len(p.Calls)-1, false, &r.Config)
	default:
		// Its blocks are known if it has run here with another kind of signal, and its recheck will open none.
		if seen, ok := r.observed[in.Hash]; ok {
			r.restore(seed{Input: mutate.Input{Prog: p, Outcomes: seen.Outcomes}}, seen)
		}
		r.check(in.Text, in.Origin)
	}
}

// lacksCounts is true of an input from an earlier format, or from just before a kill.
func (r *resumption) lacksCounts(seen store.Observed) bool {
	for _, blocks := range seen.Opened {
		if len(blocks) > 0 && r.census.Of(blocks...).Inputs == 0 {
			return true
		}
	}
	return false
}

func (r *resumption) tellReaches() error {
	if len(r.Searches) == 0 {
		return nil
	}
	reaches, err := r.ledger.Record.Reaches(SeedsPerBlock)
	for _, reach := range reaches {
		if in, ok := r.claimed[reach.Hash]; ok && reach.Call < len(in.Prog.Calls) {
			r.tellSearches(in, reach.Call, reach.Blocks)
		}
	}
	return err
}

// restore gives the calls of a stored input that reached new blocks their places again.
func (r *resumption) restore(whole seed, seen store.Observed) {
	calls := seen.Openers(len(whole.Prog.Calls))
	r.engine.Load().Add(whole.Input, calls)
	for _, call := range calls {
		t := &target{seed: whole, call: call, blocks: seen.Opened[call], sought: true}
		t.failed = call < len(whole.Outcomes) && whole.Outcomes[call] == job.Failed
		if len(calls) > 1 {
			r.narrow(t)
		}
		r.aim(t)
	}
}

// enabledSlices returns the calls of an input that reached new blocks and need only enabled calls, with those; or nil.
// An input may hold what several programs found.
func (r *resumption) enabledSlices(p *prog.Prog, seen store.Observed) *prog.Prog {
	kept := make(prog.Mask, len(p.Calls))
	for _, call := range seen.Openers(len(p.Calls)) {
		slice := p.WithSources(likelyFor(p, call))
		kept[call] = !slices.ContainsFunc(p.Only(slice).Calls, func(c *prog.Call) bool { return !r.enabled[c.Desc.ID] })
	}
	if !slices.Contains(kept, true) {
		return nil
	}
	return p.Only(p.WithSources(kept))
}

// runnable returns p without the calls that are not enabled, or nil if that is half of them.
func (r *resumption) runnable(p *prog.Prog) *prog.Prog {
	kept := make(prog.Mask, len(p.Calls))
	for i, call := range p.Calls {
		kept[i] = r.enabled[call.Desc.ID]
	}
	if 2*kept.Count(len(kept)) <= len(kept) {
		return nil
	}
	return p.Only(kept)
}

// derive checks a program that is not stored as it is. It will be, if it has any signal to add.
func (r *resumption) derive(p *prog.Prog, origin string) {
	// The fleet has only what it was derived from.
	if origin == store.FromFleet {
		origin = "derived"
	}
	if text := p.Text(); !r.corpus.has(prog.Hash(text)) {
		r.check(text, origin)
	}
}

func (r *resumption) check(text []byte, origin string) {
	if hash := prog.Hash(text); !r.tried[hash] {
		r.tried[hash], r.unchecked = true, append(r.unchecked, &candidate{origin: origin, stored: text})
	}
}
