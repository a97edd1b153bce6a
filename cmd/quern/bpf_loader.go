package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// stillWrong is verify's answer where nothing crashes.
const stillWrong = "still wrong"

// isLoader reports whether a subject is the C of 'quern bpf fuzz', whose status tells whether the bug is there.
func (sub *subject) isLoader() bool { return writeup.KindOf(sub.C) != "" }

// describeWithSource is describeReproduction for one whose C may be a loader.
func describeWithSource(p store.Progress, c string) string {
	switch {
	case writeup.KindOf([]byte(c)) == "":
		return describeReproduction(p)
	case p.Boots == 0:
		return "an eBPF program, and C that loads it; 'quern repro' runs that on fresh boots"
	}
	return "an eBPF program, and C that showed the bug in " + p.Rate()
}

func (v *verdict) judgeLoader(ctx context.Context, cfg vm.Config, sub *subject) error {
	l, err := fuzz.RunLoader(ctx, cfg, sub.C)
	switch v.Runs, v.Function = 1, ""; {
	case l.Crash.Title != "":
		v.Verdict, v.Title, v.Reason, v.Report = stillCrashes, l.Crash.Title, l.Crash.Title, l.Crash.Text
	case l.Shows:
		v.Verdict, v.Title, v.Reason = stillWrong, v.Expected, v.Expected
	case l.Fixed:
		v.Verdict, v.Reason = fixed, "the kernel no longer treats the program as it did"
	default:
		v.Verdict, v.Reason, v.Report = untestable, "the reproducer cannot make its maps or load its program", vm.Printable(string(l.Log))
	}
	return err
}

// measureLoader stores how often a finding's C shows it. It is as short as it gets already.
func (r *reproCommand) measureLoader(ctx context.Context, sub *subject, db *store.Store) error {
	cfg, err := r.vmFor(ctx, sub)
	if err != nil {
		return err
	}
	measured := sub.stored.Repro
	measured.Crashes, measured.Boots = 0, 0
	for range cmp.Or(r.boots, 1) {
		l, err := fuzz.RunLoader(ctx, cfg, sub.C)
		if err != nil {
			return err
		}
		if measured.Boots++; l.Shows {
			measured.Crashes++
		}
		r.out.note(fmt.Sprintf("It shows in %s", measured.Rate()))
	}
	_, err = db.SetReproduction(sub.stored.ID, measured)
	return err
}
