package race

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// NewSighting returns what the store keeps of a meeting: its case, and the groups before it.
func NewSighting(descriptions *syzlang.Target, m lab.Meeting, title string, k store.Kernel, machine store.Machine) (store.Sighting, error) {
	history, err := job.NewHistory()
	if err != nil {
		return store.Sighting{}, err
	}
	for _, j := range append(lab.ParseHistory(descriptions, m.Before), m.Job) {
		history.Add(j)
	}
	return store.Sighting{
		Seen: time.Now(), Kernel: k, Machine: machine, Report: finding.Report{Title: title}, History: history.Finish(),
		Program: lab.Case{Title: title, BuildID: k.Vmlinux(), Cmdline: machine.Cmdline, Job: m.Job}.Text(),
	}, nil
}

// Study makes and measures the reproducers of stored races, on the kernel that they were seen on.
type Study struct {
	Lab          *lab.Lab
	Store        *store.Store
	Descriptions *syzlang.Target
}

// Whole returns the case of a race as it was seen, with all its history.
func Whole(db *store.Store, descriptions *syzlang.Target, id string) (lab.Case, error) {
	sightings, err := db.Sightings(id)
	if err != nil {
		return lab.Case{}, err
	}
	var text bytes.Buffer
	seen := sightings[0]
	if err := job.UnpackHistory(&text, seen.History); err != nil {
		return lab.Case{}, userinput.Errorf("the history of finding %s: %w", id, err)
	}
	c, err := lab.ParseCase(descriptions, "the stored history", text.Bytes())
	c.Title, c.BuildID, c.Cmdline = seen.Report.Title, seen.Kernel.Vmlinux(), seen.Machine.Cmdline
	return c, userinput.Bad(err)
}

// Step reduces a race that has no reproducer, or else replays it once. It is Done after some number of boots.
// It returns the state Running if another process has it.
func (s *Study) Step(ctx context.Context, id string, boots int) (store.Progress, error) {
	lock, err := s.Store.LockReproduction(id)
	if lock == nil {
		return store.Progress{State: store.Running}, err
	}
	defer lock.Close()
	r, err := s.Store.Reproduction(id)
	if err != nil || r.State != store.Waiting {
		return r.Progress, err
	}
	if !r.IsCurrent() {
		err = s.reduce(ctx, id, &r)
	} else {
		err = s.replay(ctx, &r)
	}
	if userinput.IsBad(err) {
		r.State, r.Detail, err = store.Failed, err.Error(), nil
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return r.Progress, err
	}
	if r.State == store.Waiting && r.Boots >= boots {
		r.State = store.Done
	}
	cancelled, err := s.Store.SetReproduction(id, r)
	if cancelled {
		r.State = store.Cancelled
	}
	return r.Progress, err
}

func (s *Study) reduce(ctx context.Context, id string, r *store.Reproduction) error {
	start := time.Now()
	whole, err := Whole(s.Store, s.Descriptions, id)
	if err != nil {
		return err
	}
	reduced, err := s.Lab.Reduce(ctx, whole)
	if r.Spend(time.Since(start)); err != nil {
		return err
	}
	if reduced == nil {
		r.State, r.Tries, r.Detail = store.Failed, r.Tries+1, fmt.Sprintf("it did not meet on a fresh kernel, even after the %d groups before it", len(whole.History))
		return nil
	}
	r.Program, r.Calls, r.Detail, r.Crashes, r.Boots = reduced.Text(), len(reduced.Job.Prog.Calls), "", 0, 0
	for _, j := range reduced.History {
		r.Calls += len(j.Prog.Calls)
	}
	// The report is to be that of the reproducer.
	if reduced.Report.Harm == finding.Untested {
		return nil
	}
	return s.Store.SetRace(id, reduced.Report)
}

func (s *Study) replay(ctx context.Context, r *store.Reproduction) error {
	c, err := lab.ParseCase(s.Descriptions, "the stored reproducer", r.Program)
	if err != nil {
		return userinput.Bad(err)
	}
	met, err := s.Lab.Replay(ctx, c, nil)
	if r.Boots++; met {
		r.Crashes++
	}
	return err
}

// Demand takes every step that is left, whatever the state. With again, or after a failure, it starts afresh.
func (s *Study) Demand(ctx context.Context, id string, boots int, again bool, changed func(store.Progress)) error {
	r, err := s.Store.Reproduction(id)
	if err == nil {
		err = s.Store.SetState(id, store.Waiting)
	}
	if err != nil {
		return err
	}
	if again || r.State == store.Failed {
		r.Detail = store.Superseded
	}
	r.State = store.Waiting
	p := r.Progress
	for _, err = s.Store.SetReproduction(id, r); err == nil && p.State == store.Waiting; changed(p) {
		p, err = s.Step(ctx, id, boots)
	}
	if p.State == store.Running {
		return userinput.Errorf("another process is reproducing finding %s", id)
	}
	return err
}
