// Package verifier measures the eBPF oracle and the campaign against the verifier.
package verifier

import (
	"context"
	"math/rand/v2"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// Options are those of every measurement.
type Options struct {
	VM vm.Config
	// Hunt needs no Runner, VMs, Store, Lease, Kernel, Machine or Found.
	Hunt hunt.Config
	// Workdir keeps the findings of a campaign, unless it is empty.
	Workdir string
}

// withJudge gives use a judge with a solver of its own.
func (o Options) withJudge(stream uint64, use func(*judge.Judge) error) error {
	solver, err := smt.Start(o.Hunt.Solver)
	if err != nil {
		return err
	}
	defer solver.Close()
	return use(&judge.Judge{Oracle: &oracle.Oracle{Solver: solver, Limits: oracle.Hasty, Rand: rand.New(rand.NewPCG(o.Hunt.Seed, stream))}})
}

// serve boots the VMs and calls use so many times at once.
func (o Options) serve(ctx context.Context, workers int, use func(context.Context, job.Executor, *judge.Judge) error) error {
	pool, err := vm.NewPool(ctx, o.VM)
	if err != nil {
		return err
	}
	return job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) error {
		if err := trial.Probe(ctx, session); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		for n := range workers {
			group.Go(func() error {
				return o.withJudge(uint64(n), func(j *judge.Judge) error { return use(ctx, session, j) })
			})
		}
		return group.Wait()
	})
}

// campaign hunts, and returns the findings as they are stored.
func (o Options) campaign(ctx context.Context, found func(*hunt.Hunt, finding.Finding)) (stats hunt.Stats, findings []store.Finding, err error) {
	if o.Workdir == "" {
		if o.Workdir, err = os.MkdirTemp("", "quern-bench-"); err != nil {
			return stats, nil, err
		}
		defer func() { _ = os.RemoveAll(o.Workdir) }() // it is temporary
	}
	cfg := o.Hunt
	if cfg.Store, err = store.Create(o.Workdir); err != nil {
		return stats, nil, err
	}
	defer cfg.Store.Close()
	if cfg.Lease, err = cfg.Store.Lease(store.BPF); err != nil {
		return stats, nil, err
	}
	defer cfg.Lease.Close()
	var h *fuzz.Hunt
	cfg.Found = func(f ledger.Found) {
		if f.First {
			found(h.Hunt, f.Finding)
		}
	}
	if h, err = fuzz.NewHunt(ctx, cfg, o.VM, nil); err == nil {
		err = h.Run(ctx)
	}
	if err != nil {
		return stats, nil, err
	}
	findings, err = cfg.Store.Findings()
	return h.Stats(), findings, err
}
