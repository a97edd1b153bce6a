package ledger

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
)

// Found is one sighting of a finding.
type Found struct {
	finding.Finding
	// Seconds is how long the search had run.
	Seconds float64        `json:"seconds"`
	Report  finding.Report `json:"-"`
	// First is set for the first in this search, and New for the first in the work directory.
	First, New bool `json:"-"`
}

// Has reports whether the search has seen a finding.
func (t Totals) Has(f finding.Finding) bool {
	return slices.ContainsFunc(t.Findings, func(seen Found) bool { return seen.Finding == f })
}

// Enough reports whether the findings have reached the limit.
func (t Totals) Enough(l Limits) bool {
	grave := 0
	for _, f := range t.Findings {
		if f.Kind != finding.Imprecise {
			grave++
		}
	}
	return l.Findings > 0 && grave >= l.Findings
}

// Lost counts the end of one of the search's VMs. It returns the crash if there was one, and else tells the user why.
func (l *Ledger) Lost(o *job.Outage) (seen store.Sighting, crashed bool) {
	seen, crashed = l.sighting(o)
	l.locked(func() {
		if l.totals.Reboots++; crashed {
			l.totals.Crashes++
		}
	})
	if !crashed && o.Cause != job.Planned {
		l.terms.Note("A VM is replaced: " + finding.Excuse(o))
	}
	return seen, crashed
}

func (l *Ledger) sighting(o *job.Outage) (store.Sighting, bool) {
	return store.NewSighting(o, l.terms.Kernel, l.terms.Machine, l.terms.Now())
}

// FileApart stores a crash of the same kernel in a VM that is not the search's own.
func (l *Ledger) FileApart(o *job.Outage) error {
	if seen, crashed := l.sighting(o); crashed {
		return l.File(seen)
	}
	return nil
}

// File stores and announces a crash, unless it is suppressed.
func (l *Ledger) File(seen store.Sighting) error {
	if l.Suppresses(seen.Report) {
		return nil
	}
	f, isNew, err := l.terms.Store.AddSighting(seen)
	if err != nil {
		return fmt.Errorf("cannot store the crash %q: %w", seen.Report.Title, err)
	}
	l.Announce(f, seen.Report, isNew)
	return nil
}

// Suppresses also counts those that it does.
func (l *Ledger) Suppresses(r finding.Report) bool {
	matches := l.terms.Suppressions.Match(r)
	if matches {
		l.locked(func() { l.totals.Suppressed++ })
	}
	return matches
}

// Announce tells of a sighting that has been stored.
func (l *Ledger) Announce(f finding.Finding, report finding.Report, isNew bool) {
	found := Found{Finding: f, New: isNew}
	var enough bool
	l.locked(func() {
		if found.Seconds, found.First = l.elapsed().Seconds(), !l.totals.Has(f); found.First {
			l.totals.Findings = append(l.totals.Findings, found)
		}
		enough = l.totals.Enough(l.terms.Limits)
	})
	if found.Report = report; l.terms.Found != nil {
		l.terms.Found(found)
	}
	// Only now, so that whoever reproduces it has heard of it.
	if enough {
		l.End()
	}
}
