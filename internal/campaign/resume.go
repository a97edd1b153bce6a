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
	var resumed, unchecked, unfit, disabled int
	for _, in := range c.corpus.unread {
		p, mends, err := prog.Repair(c.Target, in.Hash, in.Text)
		switch {
		case err != nil || len(p.Calls) == 0:
			unfit++
		case slices.ContainsFunc(p.Calls, func(c *prog.Call) bool { return !enabled[c.Desc.ID] }):
			disabled++
		case len(mends) > 0:
			// It is another program now, and is stored beside the old one if it has any signal to add.
			if text := p.Text(); !c.corpus.has(prog.Hash(text)) {
				unchecked++
				c.backlog.push(&candidate{prog: p, origin: in.Origin, stored: text})
			}
		case in.Claimed:
			resumed++
			c.signals.claim(in.Signal)
			c.corpus.add(in.Hash, p, store.Claim{Cost: in.Cost})
			// Which had their turn is not stored. Doing it again uses only time that new inputs leave over.
			c.followUps.add(p, len(p.Calls)-1, false, &c.Config)
		default:
			unchecked++
			c.backlog.push(&candidate{prog: p, origin: in.Origin, stored: in.Text})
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
	return resumed + unchecked
}
