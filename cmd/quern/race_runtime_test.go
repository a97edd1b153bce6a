package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// Each sequence has a pipe of its own, so that they share only what is planted.
const twoQueries = `# job 0 pipe sequence=1@0 sequence=1@1 race=trace
pipe2(&AUTO={<r0=>0x0, 0x0}, 0x0)
pipe2(&AUTO={<r1=>0x0, 0x0}, 0x0)
ioctl$FIONREAD_pipe(r0, AUTO, &AUTO)
ioctl$FIONREAD_pipe(r1, AUTO, &AUTO)
`

// A campaign would never ask for these holds, since their accesses make no pair.
func TestTheRuntimeLetsNothingGuardedMeet(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.CPUs, cfg.Cmdline = 2, yardstick.Cmdline(yardstick.Guarded, plantedRace("tally").Bug)
	var err error
	if cfg.Kernel, err = kernel.Open(raceKernel(t)); err != nil {
		t.Fatal(err)
	}
	target, err := loadTarget(nil)
	if err != nil {
		t.Fatal(err)
	}
	group, err := lab.ParseGroup(target, twoQueries)
	if err != nil {
		t.Fatal(err)
	}
	l, _, err := fuzz.NewLab(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	if err := l.With(t.Context(), func(ctx context.Context, m *lab.Machine) error {
		traced, err := m.Run(ctx, group)
		if err != nil {
			return err
		}
		for _, a := range traced[0].Accesses.Accesses {
			name := l.Names.Outer(a.Site).Function
			if a.Call != 2 || !a.Kind.Has(job.Write) || !strings.HasPrefix(name, "planted_") {
				continue
			}
			held := *group
			held.Race = &job.Plan{Mode: job.PeerFirst, Hold: a.Spot, Peer: job.Spot{Site: a.Site, Call: 3}, Gate: 3, Limit: 2 * time.Second}
			trials, err := m.Run(ctx, &held)
			if err != nil {
				return err
			}
			switch log := trials[0].Accesses; {
			case log.Held == nil:
			case len(log.Met) > 0:
				got = append(got, name+" meets")
			case log.Excluded:
				got = append(got, name+" excludes")
			default:
				got = append(got, name+" is passed")
			}
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	// What data_race() covers is not even logged.
	if want := []string{"planted_tally meets", "planted_under_spinlock excludes", "planted_under_mutex excludes", "planted_marked is passed"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
