package campaign

import (
	"fmt"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// down deals with the end of one of the campaign's own VMs.
func (c *Campaign) down(vm int, o *job.Outage, stalled time.Duration) {
	seen, crashed := store.NewSighting(o, c.Kernel, c.Machine, c.Now())
	c.stats.reboot(crashed)
	if crashed {
		calls, culprit := c.suspects(seen.Report.Title, o)
		c.known.learn(seen.Report.Title, calls, culprit, stalled, seen.Seen)
		if err := c.file(seen); err != nil {
			c.fail(err)
		}
	} else if o.Cause != job.Planned {
		c.Listener.Note(fmt.Sprintf("VM %d is replaced: %s", vm, o.Detail))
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
func (c *Campaign) File(o *job.Outage) error {
	if seen, crashed := store.NewSighting(o, c.Kernel, c.Machine, c.Now()); crashed {
		return c.file(seen)
	}
	return nil
}

func (c *Campaign) file(seen store.Sighting) error {
	if c.Suppressions.Match(seen.Report) {
		c.stats.locked(func() { c.stats.Suppressed++ })
		return nil
	}
	f, isNew, err := c.Store.AddSighting(seen)
	if err != nil {
		return fmt.Errorf("cannot store the crash %q: %w", seen.Report.Title, err)
	}
	first, total := c.stats.found(f)
	c.Listener.Found(Found{Finding: f, Report: seen.Report, First: first, New: isNew})
	if total == c.Findings {
		c.stop()
	}
	return nil
}

// Borrow idles one VM until it is given back, so that another can have its CPU.
func (c *Campaign) Borrow() (giveBack func()) {
	c.borrowed.Add(1)
	return func() { c.borrowed.Add(-1) }
}
