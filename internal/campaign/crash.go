package campaign

import (
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// down deals with the end of one of the campaign's own VMs.
func (c *Campaign) down(o *job.Outage, stalled time.Duration) {
	if seen, crashed := c.ledger.Lost(o); crashed {
		calls, culprit := c.suspects(seen.Report.Title, o)
		c.known.learn(seen.Report.Title, calls, culprit, stalled, seen.Seen)
		c.ledger.Fail(c.ledger.File(seen))
	}
}

// suspects returns the calls that led to a crash, and the one in which it came, or else -1. Deferred
// work crashes under a bystander, so a reproducer that lacks the call is believed instead.
func (c *Campaign) suspects(title string, o *job.Outage) (calls []*prog.Call, culprit int) {
	if o.Running == nil {
		return nil, -1
	}
	calls, culprit = o.Running.Prog.Calls, o.Culprit()
	// There is none for a crash that is new or suppressed.
	stored, _ := c.Store.Reproduction(finding.New(finding.Crash, title).ID)
	entries, _ := job.SplitHistory("", stored.Program)
	if len(entries) == 0 {
		return calls, culprit
	}
	last, err := entries[len(entries)-1].Parse(c.Target)
	if err != nil || culprit >= 0 && slices.ContainsFunc(last.Prog.Calls, func(c *prog.Call) bool { return c.Desc.Base == calls[culprit].Desc.Base }) {
		return calls, culprit
	}
	return last.Prog.Calls, -1
}

// File stores a crash of the same kernel that happened outside the campaign's own VMs.
func (c *Campaign) File(o *job.Outage) error { return c.ledger.FileApart(o) }

// Borrow idles one VM until it is given back, so that another can have its CPU.
func (c *Campaign) Borrow() (giveBack func()) {
	c.borrowed.Add(1)
	return func() { c.borrowed.Add(-1) }
}
