package hunt

import (
	"context"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
)

const (
	// minimizeLimit is how long a finding is made shorter.
	minimizeLimit = time.Minute
	// After so many cases of a title have turned out to be of others, the next keeps it.
	maxRegroups = 20
)

// takeUp reports whether no worker has had a finding yet, and else counts it.
func (h *Hunt) takeUp(f finding.Finding) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	times, taken := h.repeats[f]
	if taken {
		times++
	}
	h.repeats[f] = times
	return !taken
}

// file stores the first case of each title in its shortest form, and counts the others.
func (w *worker) file(ctx context.Context, c writeup.Case) error {
	f := finding.New(c.Kind(), c.Title)
	if w.isSuppressed(c) || !w.takeUp(f) {
		return nil
	}
	start := time.Now()
	if seen, err := w.Store.Sightings(f.ID); err == nil && seen[0].On(w.Kernel, w.Machine) {
		w.takeUp(f)
		w.ledger.Announce(f, seen[0].Report, false)
		return nil
	}
	// The cause of a rejection is a guess, which the shortest program that is rejected alike may overturn.
	same := func(t Test) bool { return t.Title == c.Title }
	if c.Outcome == judge.RejectedSafe && w.mayRegroup(f) {
		complaint := judge.Wording(c.Program, c.Reply)
		same = func(t Test) bool { return judge.Wording(t.Program, t.Reply) == complaint }
	}
	short := w.minimize(ctx, c, same)
	if short.Title != c.Title {
		w.putDown(f)
		if w.isSuppressed(short) || !w.takeUp(finding.New(f.Kind, short.Title)) {
			return nil
		}
	}
	return w.keep(short, store.Sighting{Seen: start, Kernel: w.Kernel, Machine: w.Machine, Log: []byte(short.Reply.Log),
		Report: finding.Report{Title: short.Title, Text: short.Report()}}, time.Since(start))
}

func (h *Hunt) isSuppressed(c writeup.Case) bool {
	return h.ledger.Suppresses(finding.Report{Title: c.Title, Text: c.Detail})
}

// putDown leaves a finding for the next case of it.
func (h *Hunt) putDown(f finding.Finding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.repeats, f)
	h.regrouped[f]++
}

func (h *Hunt) mayRegroup(f finding.Finding) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.regrouped[f] < maxRegroups
}

// minimize returns what it has if it is stopped.
func (w *worker) minimize(ctx context.Context, c writeup.Case, same func(Test) bool) writeup.Case {
	ctx, cancel := context.WithTimeout(ctx, minimizeLimit)
	defer cancel()
	defer func(sampling bool) { w.judge.Sampling = sampling }(w.judge.Sampling)
	w.judge.Sampling = false
	if c.Outcome != judge.WrongResult {
		c.Scene = nil
	}
	judge.Minimize(c.Program, func(p *isa.Program) bool {
		t := Test{Trial: c.Trial}
		t.Program = p
		if t.Scene != nil && !judge.Comparable(interp.Run(p, interp.Options{Scene: *t.Scene, Steps: longRun})) {
			return false
		}
		// A concrete run is a hundred times as quick as a load.
		if c.Outcome == judge.RejectedSafe && w.judge.Try(p, oracle.Anywhere).Answer == oracle.Unsafe {
			return false
		}
		if ctx.Err() != nil || w.runsLong(p, interp.Outcome{}) || w.test(ctx, &t) != nil || t.Outcome != c.Outcome || !same(t) {
			return false
		}
		c = writeup.Case{Trial: t.Trial, Reply: t.Reply, Judgement: t.Judgement}
		return true
	})
	return c
}

// fileCrashes stores those during a trial, or between trials if it has no program. They are not minimized, since
// each step would take a boot.
func (h *Hunt) fileCrashes(outages []*job.Outage, t trial.Trial) error {
	for _, o := range outages {
		seen, crashed := h.ledger.Lost(o)
		if !crashed || h.ledger.Suppresses(seen.Report) {
			continue
		}
		// No description but the trial's own can read the history.
		seen.History = nil
		if err := h.keep(writeup.Case{Trial: t, Judgement: judge.Judgement{Title: seen.Report.Title}}, seen, 0); err != nil {
			return err
		}
	}
	return nil
}

func (h *Hunt) keep(c writeup.Case, seen store.Sighting, took time.Duration) error {
	made := store.Reproduction{Progress: store.Progress{State: store.Failed, Detail: "it came between two eBPF programs"}}
	if c.Program != nil {
		seen.Program = []byte(c.Program.Text())
		made = store.Reproduction{Program: seen.Program, C: c.C(h.Kernel.Release, h.Machine.Cmdline),
			Progress: store.Progress{State: store.Done, Calls: 1, Seconds: took.Seconds()}}
	}
	f, isNew, err := h.Store.AddSightingOf(c.Kind(), seen)
	if err != nil {
		return err
	}
	if c.Reply != nil {
		if err := h.Store.SetListing(f.ID, c.Listing()); err != nil {
			return err
		}
	}
	// A crash may have a reproducer from another search.
	old, err := h.Store.Reproduction(f.ID)
	if err == nil && (f.Kind != finding.Crash || isNew || old.Calls == 0 && made.Calls > 0) {
		_, err = h.Store.SetReproduction(f.ID, made)
	}
	if err == nil {
		h.ledger.Announce(f, seen.Report, isNew)
	}
	return err
}
