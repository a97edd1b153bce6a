package fuzz

import (
	"context"
	"fmt"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// Hunt is a search in the verifier on real VMs.
type Hunt struct {
	*hunt.Hunt
	Pool *vm.Pool
}

// NewHunt is hunt.New on real VMs.
func NewHunt(ctx context.Context, cfg hunt.Config, machine vm.Config, st *Station) (*Hunt, error) {
	pool, err := vm.NewPool(ctx, machine)
	if err != nil {
		return nil, err
	}
	cfg.Runner, cfg.VMs = st.watched(pool), pool.Count()
	if cfg.Kernel, cfg.Machine, err = Identify(machine); err != nil {
		return nil, err
	}
	if cfg.Verifier, err = hunt.VerifierBlocks(machine.Kernel.Vmlinux); err != nil {
		cfg.Note(fmt.Sprintf("The whole kernel's coverage guides the search, and not the verifier's: %s: %v", machine.Kernel.Vmlinux, err))
	}
	debug.FreeOSMemory() // of the debug information
	if node := st.fleet(); node != nil {
		if cfg.Suspects = cluster.NewQueue[hunt.Job](node, "suspects", machineKey(cfg.Kernel, cfg.Machine)); st.Role == VerifierRole {
			cfg.Solvers = solverQueue(node).Name()
		}
	}
	h, err := hunt.New(cfg)
	return &Hunt{h, pool}, err
}

// Learn implements Search. A finding of the verifier comes with its reproducer.
func (Hunt) Learn(store.Finding) {}

func solverQueue(node *cluster.Node) *cluster.Queue[hunt.Job] {
	return cluster.NewQueue[hunt.Job](node, "trials", "all")
}

// Solver is a search in the verifier that has only the oracle.
type Solver struct{ *hunt.Solver }

// NewSolver needs a station in a cluster.
func NewSolver(cfg hunt.Config, st *Station) (Solver, error) {
	cfg.Kernel = st.kernel
	s, err := hunt.NewSolver(cfg, solverQueue(st.node))
	return Solver{s}, err
}

// Offer implements Search.
func (Solver) Offer(store.Travelling) {}

// Learn implements Search.
func (Solver) Learn(store.Finding) {}

// Loaded is what came of the C reproducer of a hunt's finding.
type Loaded struct {
	// Shows is set if the kernel has the bug, or crashed. If neither it nor Fixed is, the set-up failed.
	Shows, Fixed bool
	// Crash has a title if there was one.
	Crash finding.Report
	Log   []byte
}

// RunLoader runs such a reproducer in a fresh VM.
func RunLoader(ctx context.Context, machine vm.Config, source []byte) (Loaded, error) {
	machine.Count = 1
	pool, err := vm.NewPool(ctx, machine)
	if err != nil {
		return Loaded{}, err
	}
	ran, err := pool.RunStandalone(ctx, vm.Standalone{Source: source, Timeout: time.Minute})
	if err != nil {
		return Loaded{}, err
	}
	ended := func(status int) bool {
		return regexp.MustCompile(fmt.Sprintf(`quern-guest: the reproducer ended with status %d\b`, status)).Match(ran.Log)
	}
	l := Loaded{Shows: ended(writeup.StatusBuggy), Fixed: ended(writeup.StatusFixed), Log: ran.Log}
	if ran.Outage != nil {
		l.Crash, l.Shows = finding.OfOutage(ran.Outage)
		l.Fixed = false
	}
	return l, nil
}
