package main

import (
	"context"
	"fmt"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/syzlang"
)

// onBase is what became of a finding on the kernel that the user compares with.
type onBase struct {
	// Has is set only if that kernel crashed with the same title.
	Has    bool   `json:"has"`
	Reason string `json:"reason"`
}

// baseMachine returns the campaign's VM with the base kernel, or nil if there is none.
func (s *settings) baseMachine(ctx context.Context, out *output, tested vm.Config) (*vm.Config, error) {
	if s.Base == "" {
		return nil, nil
	}
	other := *s
	other.Kernel, other.VMs = s.Base, 1
	base, err := other.vmConfig(ctx, out)
	if err == nil && (store.Kernel{BuildID: base.Kernel.BuildID}).With(base.Modules).BuildID == (store.Kernel{BuildID: tested.Kernel.BuildID}).With(tested.Modules).BuildID {
		err = userinput.Errorf("--base %s is the very kernel that is fuzzed, so no finding could be new", s.Base)
	}
	return &base, err
}

// tryOnBase gives a failure as the reason, since a finding that could not be tried counts as new.
func tryOnBase(ctx context.Context, out *output, base vm.Config, db *store.Store, target *syzlang.Target, f store.Finding) onBase {
	sub := &subject{name: f.ID, target: target}
	err := sub.load(db, f.ID)
	if err == nil {
		err = sub.orHistory(out)
	}
	var pool *vm.Pool
	if err == nil {
		pool, err = vm.NewPool(ctx, base)
	}
	if err != nil {
		return onBase{Reason: "it was not tried: " + err.Error()}
	}
	o, err := sub.Crash(ctx, repro.VMs{Pool: pool}, target, sub.runs(), func(run int) {
		out.note(fmt.Sprintf("Finding %s on the base kernel: run %d of %d", f.ID, run, sub.runs()))
	})
	switch {
	case err != nil:
		return onBase{Reason: "it was not tried: " + err.Error()}
	case o == nil && !f.Reproduced:
		return onBase{Reason: "its history did not crash it, but there is no reproducer"}
	case o == nil:
		return onBase{Reason: "no crash in " + counted(sub.runs(), "run")}
	}
	if report, _ := finding.OfOutage(o); report.Title != f.Title {
		return onBase{Reason: "it crashed otherwise: " + report.Title}
	}
	return onBase{Has: true, Reason: "it crashed too"}
}

func (b onBase) String() string {
	if b.Has {
		return "has it too"
	}
	return "is not known to have it; " + b.Reason
}
