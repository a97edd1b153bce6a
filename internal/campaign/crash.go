package campaign

import (
	"fmt"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
)

// down deals with the end of one of the campaign's own VMs.
func (c *Campaign) down(vm int, o *job.Outage) {
	seen, crashed := store.NewSighting(o, c.Kernel, c.Machine, c.Now())
	c.stats.reboot(crashed)
	if crashed {
		c.known.learn(seen.Report.Title, o, seen.Seen)
		if err := c.file(seen); err != nil {
			c.fail(err)
		}
	} else if o.Cause != job.Planned {
		c.Listener.Note(fmt.Sprintf("VM %d is replaced: %s", vm, o.Detail))
	}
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
