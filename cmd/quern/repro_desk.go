package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// A reproDesk files what a reproduction comes across. It has no ledger, since a campaign may hold the work directory.
type reproDesk struct {
	*fuzz.Desk
	kernel       store.Kernel
	machine      store.Machine
	suppressions finding.Suppressions

	mu     sync.Mutex
	result *reproResult
}

func (r *reproCommand) openDesk(cfg vm.Config, db *store.Store, suppressions finding.Suppressions, result *reproResult) (d *reproDesk, err error) {
	d = &reproDesk{Desk: &fuzz.Desk{Store: db, Kernel: cfg.Kernel, Modules: cfg.Modules, Hook: r.hook(r.out), Note: r.out.note}, suppressions: suppressions, result: result}
	d.kernel, d.machine, err = fuzz.Identify(cfg)
	return d, err
}

// fileApart is for a caller that can take no error.
func (d *reproDesk) fileApart(o *job.Outage) {
	if err := d.file(o); err != nil {
		d.Note(fmt.Sprintf("A crash cannot be stored: %v", err))
	}
}

func (d *reproDesk) file(o *job.Outage) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	seen, crashed := store.NewSighting(o, d.kernel, d.machine, time.Now())
	if !crashed {
		return nil
	} else if d.suppressions.Match(seen.Report) {
		d.Note("Suppressed: " + seen.Report.Title)
		return nil
	}
	f, isNew, err := d.Store.AddSighting(seen)
	if err == nil && d.result.add(f) {
		d.Note(announcementOf(ledger.Found{Finding: f, Report: seen.Report}))
		d.Take(f, seen.Report, isNew)
	}
	return err
}
