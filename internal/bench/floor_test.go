package bench

import (
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

func TestCompareTakesMedians(t *testing.T) {
	run := func(program string, side Side, programs uint64) Run {
		return Run{Program: program, Side: side, Programs: programs, PCs: 10 * programs, Seconds: 2, CPUSeconds: 1}
	}
	got := compare([]Run{
		run(plain, Quern, 9000), run(plain, Quern, 100), run(plain, Quern, 200),
		run(plain, Bare, 300), run(plain, Bare, 500), run(blocking, Bare, 1),
	}, plain)
	if got.Ratio != 0.5 || got.Quern != (Medians{Rate: 100, PCs: 10, CPUMicros: 5000}) {
		t.Errorf("got %+v", got)
	}
}

func TestARunThatDidLessIsRefused(t *testing.T) {
	programs, err := loadPrograms()
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range programs {
		calls := make([]job.Call, len(p.prog.Calls))
		if len(calls) != 10 || len(p.outcomes) != 10 || p.check(&job.Result{Calls: calls}) == nil {
			t.Errorf("%s has %d calls and %d outcomes, or passes with none made", p.name, len(calls), len(p.outcomes))
		}
	}
}

// The ratio means something only if both sides have the kernel do the same.
func TestBothSidesDoTheSameWork(t *testing.T) {
	result, err := Floor(t.Context(), vmtest.Config(t), FloorOptions{Rounds: 1, Duration: time.Second / 2, Note: func(string) {}})
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]Comparison{plain: result.Plain, blocking: result.Blocking} {
		if share := c.Quern.PCs / c.Floor.PCs; !(share > 0.85 && share < 1.15) {
			t.Errorf("%s: %.0f PCs a program through Quern, and %.0f in the bare loop", name, c.Quern.PCs, c.Floor.PCs)
		}
	}
}
