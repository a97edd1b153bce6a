package campaign

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// resume makes seeds of the stored inputs that can run, and returns how many can. The signal of
// the others is left unclaimed, so that the enabled calls can earn seeds of their own for it.
func (c *Campaign) resume(choice *calls.Choice) int {
	enabled := make([]bool, len(c.Target.Calls))
	for _, call := range choice.Enabled {
		enabled[call.ID] = true
	}
	// runnable returns p without the calls that are not enabled, or nil if that is most of them.
	runnable := func(p *prog.Prog) *prog.Prog {
		kept := make(prog.Mask, len(p.Calls))
		for i, call := range p.Calls {
			kept[i] = enabled[call.Desc.ID]
		}
		if 2*kept.Count(len(kept)) <= len(kept) {
			return nil
		}
		return p.Only(kept)
	}
	// add has triage try a program that is not stored as it is. It is kept if it has any signal to add.
	tried := map[string]bool{}
	add := func(p *prog.Prog, origin string) int {
		text := p.Text()
		if hash := prog.Hash(text); !c.corpus.has(hash) && !tried[hash] {
			tried[hash] = true
			c.rechecks.push(&candidate{origin: origin, stored: text})
			return 1
		}
		return 0
	}
	seeds := 0
	for _, p := range c.Seeds {
		if p = runnable(p); p != nil {
			seeds += add(p, "seed")
		}
	}
	var resumed, unchecked, unfit, disabled int
	for _, in := range c.corpus.unread {
		p, mends, err := prog.Salvage(c.Target, in.Hash, in.Text)
		switch {
		case err != nil || len(p.Calls) == 0:
			unfit++
		case slices.ContainsFunc(p.Calls, func(c *prog.Call) bool { return !enabled[c.Desc.ID] }):
			// An imported program often has one call that this kernel lacks.
			if p = runnable(p); p != nil && !in.Claimed {
				unchecked += add(p, in.Origin)
			} else {
				disabled++
			}
		case len(mends) > 0:
			unchecked += add(p, in.Origin)
		case in.Claimed && len(in.Signal) == 0:
			resumed++ // others have all that it has
		case in.Claimed:
			resumed++
			c.signals.claim(in.Signal)
			c.corpus.add(in.Hash, p, store.Claim{Cost: in.Cost})
			// Which had their turn is not stored. Doing it again uses only time that new inputs leave over.
			c.followUps.add(p, len(p.Calls)-1, false, &c.Config)
		default:
			unchecked++
			c.rechecks.push(&candidate{origin: in.Origin, stored: in.Text})
		}
	}
	c.corpus.unread = nil
	note := func(n int, what string) {
		if n > 0 {
			c.Listener.Note(fmt.Sprintf(what, n))
		}
	}
	note(resumed, "Resuming with %d stored inputs and their coverage")
	note(unchecked, "%d stored inputs have not run on this kernel with these descriptions, and go through triage first")
	note(unfit, "%d stored inputs do not fit the descriptions; they stay stored, and are not used")
	note(disabled, "%d stored inputs have calls that are not enabled; they stay stored, and are not used")
	note(seeds, "%d seeds that come with the descriptions go through triage first")
	c.Seeds = nil
	return resumed + unchecked + seeds
}
