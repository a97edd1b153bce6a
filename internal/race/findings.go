package race

import (
	"context"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/store"
)

// known is a stored race of this kernel.
type known struct {
	id string
	// worth is that of its evidence, which a later family of the same functions may better.
	worth int
	// unfinished is set while its reproduction has a step to go, and busy while a worker takes one.
	unfinished, reduced, busy bool
}

// worthOf puts harm first. Two calls meet more surely than a call and a kernel thread.
func worthOf(harm finding.Harm, ofCalls bool) int {
	if ofCalls {
		return 2*harm.Rank() + 2
	}
	return 2*harm.Rank() + 1
}

func (c *Campaign) loadFindings() error {
	all, err := c.cfg.Store.Findings()
	for _, f := range all {
		if f.Kind != finding.Race {
			continue
		}
		seen, err := c.cfg.Store.Sightings(f.ID)
		if err != nil {
			return err
		}
		if seen[0].Kernel.BuildID != c.cfg.Kernel.BuildID {
			continue
		}
		k := &known{id: f.ID, reduced: f.Reproduced, unfinished: f.Reproduction.State == store.Waiting && seen[0].Machine.Equal(c.cfg.Machine)}
		if c.races[f.Title] = k; f.Reproduction.State != store.Failed {
			k.worth = worthOf(f.Harm, true)
		}
	}
	return err
}

// file finds out the harm of a meeting, on the VM that has its state, and stores it.
func (c *Campaign) file(ctx context.Context, m *lab.Machine, meeting lab.Meeting) error {
	c.mu.Lock()
	f, _ := c.queue.familyOf(pair.Pair{First: pair.End{Spot: meeting.Held.Spot}, Second: pair.End{Spot: meeting.Met.Spot, Kind: meeting.Met.Kind}})
	wanted := !f.Confirmed && f.title != ""
	if wanted {
		f.confirm()
	}
	c.mu.Unlock()
	if !wanted {
		return nil
	}
	title, report := meeting.Title(c.cfg.Names), c.cfg.Names.Describe(meeting)
	if c.cfg.Suppressions.Match(finding.Report{Title: title, Text: report.Text(title)}) {
		c.mu.Lock()
		defer c.mu.Unlock()
		f.suppressed = true
		return nil
	}
	var err error
	if report.Harm, report.Evidence, err = c.lab.Harm(ctx, m, meeting); err != nil && ctx.Err() == nil {
		return err
	}
	worth := worthOf(report.Harm, meeting.Held.Call != job.NoCall && meeting.Met.Call != job.NoCall)

	c.mu.Lock()
	id, better := finding.New(finding.Race, title).ID, false
	if k := c.races[title]; k == nil || k.worth < worth && !k.busy {
		c.races[title], better = &known{id: id, worth: worth, busy: true}, true
	}
	k := c.races[title]
	c.mu.Unlock()
	stored, isNew := finding.New(finding.Race, title), false
	if better {
		seen, err := NewSighting(c.cfg.Descriptions, meeting, title, c.cfg.Kernel, c.cfg.Machine)
		if err == nil {
			_, isNew, err = c.cfg.Store.AddRace(seen, report)
		}
		if err != nil {
			return err
		}
		c.mu.Lock()
		k.busy, k.unfinished = false, true
		c.mu.Unlock()
	} else if err := c.cfg.Store.CountAgain(id, 1, time.Now()); err != nil {
		return err
	}
	c.announce(stored, finding.Report{Title: title, Text: report.Text(title)}, isNew)
	return nil
}

func (c *Campaign) announce(f finding.Finding, report finding.Report, isNew bool) {
	c.mu.Lock()
	first := !slices.ContainsFunc(c.stats.Findings, func(o Found) bool { return o.Finding == f })
	if first {
		c.stats.Findings = append(c.stats.Findings, Found{f, c.elapsed().Seconds()})
	}
	if c.cfg.Findings > 0 && len(c.stats.Findings) >= c.cfg.Findings {
		c.stop()
	}
	c.mu.Unlock()
	if first {
		c.cfg.Found(f, report, isNew)
	}
}

// fileCrash stores what the kernel reports by itself, with or without a schedule.
func (c *Campaign) fileCrash(o *job.Outage) {
	seen, crashed := store.NewSighting(o, c.cfg.Kernel, c.cfg.Machine, time.Now())
	if !crashed {
		c.cfg.Note("A VM went down: " + o.Detail)
	}
	if !crashed || c.cfg.Suppressions.Match(seen.Report) {
		return
	}
	f, isNew, err := c.cfg.Store.AddSighting(seen)
	if c.fail(err); err == nil {
		c.announce(f, seen.Report, isNew)
	}
}

// reproduce takes one step for one finding. All get a reproducer before any gets its rate, the most harmful first.
func (c *Campaign) reproduce(ctx context.Context) (worked bool, err error) {
	c.mu.Lock()
	var next *known
	for _, k := range c.races {
		if k.unfinished && !k.busy && (next == nil || next.reduced && !k.reduced || next.reduced == k.reduced && k.worth > next.worth) {
			next = k
		}
	}
	if next == nil {
		c.mu.Unlock()
		return false, nil
	}
	next.busy = true
	c.mu.Unlock()

	p, err := c.study.Step(ctx, next.id, DefaultBoots)
	c.mu.Lock()
	defer c.mu.Unlock()
	if next.busy, next.reduced, next.unfinished = false, p.Calls > 0, p.State == store.Waiting; p.State == store.Failed {
		next.worth = 0
	}
	return true, err
}
