package race

import (
	"cmp"
	"context"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/repro"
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
		k, err := c.knownOf(f)
		if err != nil {
			return err
		} else if k != nil {
			c.races[f.Title] = k
		}
	}
	return err
}

// knownOf returns nil for what is no race of this kernel.
func (c *Campaign) knownOf(f store.Finding) (*known, error) {
	if f.Kind != finding.Race {
		return nil, nil
	}
	seen, err := c.cfg.Store.Sightings(f.ID)
	if err != nil || seen[0].Kernel.BuildID != c.cfg.Kernel.BuildID {
		return nil, err
	}
	k := &known{id: f.ID, reduced: f.Reproduction.IsCurrent()}
	k.unfinished = f.Reproduction.State == store.Waiting && seen[0].Machine.Equal(c.cfg.Machine) && !c.cfg.Suppressions.Match(seen[0].Report)
	if f.Reproduction.State != store.Failed {
		k.worth = worthOf(f.Harm, true)
	}
	return k, nil
}

// file finds out the harm of a meeting, on the VM that has its state, and stores it.
func (c *Campaign) file(ctx context.Context, m *lab.Machine, meeting lab.Meeting) error {
	c.mu.Lock()
	f, _ := c.queue.familyOf(pair.Pair{First: pair.End{Spot: meeting.Held.Spot}, Second: pair.End{Spot: meeting.Met.Spot, Kind: meeting.Met.Kind}})
	wanted := !f.Confirmed && f.title != ""
	if wanted {
		f.confirm()
		f.unfiled = true
	}
	c.mu.Unlock()
	if !wanted {
		return nil
	}
	title, report := meeting.Title(c.cfg.Names), c.cfg.Names.Describe(meeting)
	if c.ledger.Suppresses(finding.Report{Title: title, Text: report.Text(title)}) {
		return nil
	}
	var err error
	if report.Harm, report.Evidence, err = c.lab.Harm(ctx, m, meeting); err != nil && ctx.Err() == nil {
		return err
	}
	isNew, postponed, err := c.keep(meeting, title, report)
	if err != nil {
		return err
	}
	c.mu.Lock()
	// An experiment that the end of the campaign cut short is for the next to make.
	f.Confirmed, f.unfiled = !postponed && ctx.Err() == nil, false
	c.mu.Unlock()
	c.ledger.Announce(finding.New(finding.Race, title), finding.Report{Title: title, Text: report.Text(title)}, isNew)
	return nil
}

// keep stores a meeting if it is the best of its title, and else counts it. One that cannot replace
// the old just now, because that is being reproduced, is postponed: it has to meet again.
func (c *Campaign) keep(meeting lab.Meeting, title string, report *finding.RaceReport) (isNew, postponed bool, err error) {
	// Under the lock, so that no finding is counted or reproduced before it is stored.
	c.mu.Lock()
	defer c.mu.Unlock()
	k, worth := c.races[title], worthOf(report.Harm, meeting.Held.Call != job.NoCall && meeting.Met.Call != job.NoCall)
	if k != nil && (k.worth >= worth || k.busy) {
		return false, k.worth < worth, c.cfg.Store.CountAgain(k.id, 1, time.Now())
	}
	seen, err := NewSighting(c.cfg.Descriptions, meeting, title, c.cfg.Kernel, c.cfg.Machine)
	if err != nil {
		return false, false, err
	}
	f, isNew, err := c.cfg.Store.AddRace(seen, report)
	if err == nil {
		c.races[title] = &known{id: f.ID, worth: worth, unfinished: true}
	}
	return isNew, false, err
}

// fileCrash stores what the kernel reports by itself, with or without a schedule.
func (c *Campaign) fileCrash(o *job.Outage) {
	if seen, crashed := c.ledger.Lost(o); crashed {
		c.ledger.Fail(c.ledger.File(seen))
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

	fleet := c.cfg.Fleet
	if fleet != nil && !fleet.Claim(next.id) {
		c.mu.Lock()
		defer c.mu.Unlock()
		next.busy, next.unfinished = false, false
		return true, nil
	}
	p, err := c.study.Step(ctx, next.id, repro.DefaultBoots)
	if fleet != nil && p.State != store.Waiting {
		fleet.Release(next.id)
	}
	report, failed := c.cfg.Store.Race(next.id)
	c.mu.Lock()
	defer c.mu.Unlock()
	// Its reduction has repeated the experiment.
	next.worth = max(next.worth, worthOf(report.Harm, false))
	if next.busy, next.reduced, next.unfinished = false, p.IsCurrent(), p.State == store.Waiting; p.State == store.Failed {
		next.worth = 0
	}
	return true, cmp.Or(err, failed)
}
