package verifier

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// Planted is how soon the planted bugs are found.
type Planted struct {
	// Ratio is the share of the campaigns that found theirs.
	Ratio float64  `json:"ratio"`
	Runs  []Sought `json:"runs"`
}

// Sought is one campaign with one bug.
type Sought struct {
	Bug  string `json:"bug"`
	Seed uint64 `json:"seed"`
	// Title is empty if it was not found. Seconds include the minimization.
	Title    string  `json:"title"`
	Seconds  float64 `json:"seconds"`
	Programs uint64  `json:"programs"`
}

// RunPlanted hunts for each bug alone, from an empty corpus. A finding counts if it is a crash or of soundness,
// and its C reproducer shows it in a fresh VM with the bug, and not in one without.
func RunPlanted(ctx context.Context, o Options, bugs []yardstick.Bug, seeds []uint) (*Planted, error) {
	r := &Planted{}
	for _, bug := range bugs {
		for _, seed := range seeds {
			run, err := o.seek(ctx, bug, uint64(seed))
			if err != nil {
				return nil, err
			}
			if r.Runs = append(r.Runs, run); run.Title != "" {
				r.Ratio += 1 / float64(len(bugs)*len(seeds))
			}
			o.Hunt.Note(fmt.Sprintf("%s, seed %d: %q after %.0f s and %d programs", run.Bug, seed, run.Title, run.Seconds, run.Programs))
		}
	}
	return r, nil
}

func (o Options) seek(ctx context.Context, bug yardstick.Bug, seed uint64) (Sought, error) {
	clean, run := o.VM, Sought{Bug: bug.Name, Seed: seed}
	o.VM.Cmdline, o.Hunt.Seed = strings.TrimSpace(o.VM.Cmdline+" "+yardstick.Cmdline(bug)), seed
	if o.Workdir != "" {
		o.Workdir = filepath.Join(o.Workdir, fmt.Sprintf("%s-%d", bug.Name, seed))
	}
	hunting, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	var failure error
	stats, _, err := o.campaign(hunting, func(h *hunt.Hunt, f finding.Finding) {
		at := h.Stats()
		mu.Lock()
		defer mu.Unlock()
		if f.Kind == finding.Imprecise || hunting.Err() != nil {
			return
		}
		var owed bool
		if owed, failure = isOwedTo(ctx, h.Store, f, o.VM, clean); owed {
			run.Title, run.Seconds, run.Programs = f.Title, at.Seconds, at.Programs
		}
		if owed || failure != nil {
			stop()
		}
	})
	if run.Title == "" {
		run.Seconds, run.Programs = stats.Seconds, stats.Programs
	}
	return run, cmp.Or(err, failure, ctx.Err())
}

func isOwedTo(ctx context.Context, db *store.Store, f finding.Finding, planted, clean vm.Config) (bool, error) {
	reproducer, err := db.Reproduction(f.ID)
	if err != nil {
		return false, err
	}
	if without, err := fuzz.RunLoader(ctx, clean, reproducer.C); err != nil || without.Shows {
		return false, err
	}
	with, err := fuzz.RunLoader(ctx, planted, reproducer.C)
	return with.Shows, err
}
