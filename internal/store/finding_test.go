package store

import (
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
)

func TestOneBugIsOneFinding(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	for i, c := range []struct {
		kernel           Kernel
		title, key, want string
		isNew            bool
	}{
		{oldKernel, "freed in f", "f+1", "freed in f", true},
		{oldKernel, "beyond in f", "f+1", "freed in f", false},
		{oldKernel, "freed in f", "f+2", "freed in f", false},
		{oldKernel, "wild in f", "f+2", "freed in f", false},
		{oldKernel, "in g", "", "in g", true},
		{oldKernel, "in h", "", "in h", true},
		// In another build, the same offset is another instruction.
		{newKernel, "beyond in f", "f+1", "beyond in f", true},
	} {
		// Later ones have shorter histories, and still are not the best evidence under another title.
		f, isNew := add(t, s, Sighting{Kernel: c.kernel, Report: finding.Report{Title: c.title, Key: c.key}, History: make([]byte, 9-i)})
		if f != finding.New(finding.Crash, c.want) || isNew != c.isNew || must(s.Sightings(f.ID))[0].Report.Title != c.want {
			t.Errorf("%+v: got %v, %v", c, f, isNew)
		}
	}
}

func TestWholeReportReplacesGarbledOnes(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	garbled := Sighting{Kernel: oldKernel, Report: finding.Report{Title: crash.Title, Garbled: "it is cut off"}}
	add(t, s, garbled)
	equal(t, must(s.Finding("")).Garbled, true)
	add(t, s, Sighting{Kernel: oldKernel, Report: report, History: make([]byte, 99)})
	for range keptSightings {
		add(t, s, garbled)
	}
	equal(t, must(s.Finding("")).Garbled, false)
	equal(t, must(s.Sightings(crash.ID))[0].Report, report)
}

func TestReproductionStates(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	add(t, s, Sighting{Kernel: oldKernel, Report: report})
	state := func() State { return must(s.Finding("")).Reproduction.State }
	equal(t, state(), Waiting)

	lock := must(s.LockReproduction(crash.ID))
	running := Reproduction{Progress: Progress{State: Running, Calls: 2}, Program: second}
	equal(t, must(s.SetReproduction(crash.ID, running)), false)
	if must(s.LockReproduction(crash.ID)) != nil || state() != Running {
		t.Errorf("while it is held, it can be taken, or is %s", state())
	}
	check(t, lock.Close())
	equal(t, state(), Waiting)

	check(t, s.SetState(crash.ID, Cancelled))
	running.Calls = 1
	equal(t, must(s.SetReproduction(crash.ID, running)), true)
	equal(t, must(s.Finding("")).Reproduction, Progress{State: Cancelled, Calls: 1})
}
