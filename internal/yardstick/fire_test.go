package yardstick

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
)

var logDir = flag.String("logs", "", "save each bug's console log in this directory")

var plantedKernel = sync.OnceValues(func() (*kernel.Kernel, error) {
	spec, err := Spec()
	if err != nil {
		return nil, err
	}
	return kernel.Build(context.Background(), spec, nil)
})

// vms bounds the VMs that run at once.
var vms = make(chan struct{}, 2)

// run boots with the bugs on, and runs each program in a fresh worker until the VM goes down.
func run(t *testing.T, on []Bug, programs []*prog.Prog) *job.Outage {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a VM")
	}
	t.Parallel()
	vms <- struct{}{}
	defer func() { <-vms }()

	cfg := vm.Config{Count: 1, IsReport: finding.IsReport, Cmdline: Cmdline(on...)}
	err := cfg.Complete()
	if err == nil {
		cfg.Kernel, err = plantedKernel()
	}
	if err != nil {
		t.Fatal(err)
	}
	// A trigger that is killed on a busy machine would pass for one that does not fire.
	cfg.ProgramTimeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	var outage *job.Outage
	err = job.Serve(ctx, pool, func(ctx context.Context, s *job.Session) error {
		for _, p := range programs {
			r, err := s.Execute(ctx, &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "test"})
			if err != nil {
				return err
			}
			if outages := s.Outages(); len(outages) > 0 {
				outage = outages[0]
				return nil
			}
			if r.Ending != job.Clean && r.Ending != job.Retired {
				t.Errorf("a job ended %s: %v", r.Ending, r.Err)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return outage
}

func TestEachBugFires(t *testing.T) {
	for _, b := range Bugs() {
		t.Run(b.Name, func(t *testing.T) {
			outage := run(t, []Bug{b}, parseTriggers(t, b))
			if outage == nil {
				t.Fatal("the kernel did not crash")
			}
			if *logDir != "" {
				if err := os.WriteFile(filepath.Join(*logDir, b.Name+".log"), outage.Log, 0o644); err != nil {
					t.Error(err)
				}
			}
			if f, _ := finding.FromOutage(outage); f.Title != b.Title {
				t.Errorf("got %q, want %q\n%s", f.Title, b.Title, outage.Log)
			}
		})
	}
}

func TestNoBugFiresWhenSwitchedOff(t *testing.T) {
	var programs []*prog.Prog
	for _, b := range Bugs() {
		programs = append(programs, parseTriggers(t, b)...)
	}
	if outage := run(t, nil, programs); outage != nil {
		t.Errorf("the VM went down: %s\n%s", outage.Detail, outage.Log)
	}
}

func TestNoBugFiresOnLessThanItsTriggers(t *testing.T) {
	var programs []*prog.Prog
	for _, b := range Bugs() {
		whole := parseTriggers(t, b)
		// What a whole program leaves behind stays for the boot, so the later ones go alone first.
		programs = append(programs, whole[1:]...)
		for i, p := range whole {
			for call := range p.Calls {
				variant := slices.Clone(whole)
				variant[i] = p.Clone()
				variant[i].Remove(call)
				programs = append(programs, variant...)
			}
		}
	}
	if outage := run(t, Bugs(), programs); outage != nil {
		t.Errorf("the VM went down: %s\n%s", outage.Detail, outage.Log)
	}
}
