package store

import (
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

var (
	aRace      = finding.New(finding.Race, "data race in f / g")
	raceReport = finding.RaceReport{Target: "xfs", Harm: finding.DamagedState, Evidence: "One is lost.", Accesses: [2]finding.RaceAccess{
		{What: "write", Size: 4, By: "close", Stack: []finding.Place{{Function: "f", File: "fs/f.c", Line: 3}}, Locks: []finding.HeldLock{{Name: "&f->lock", Shared: true}}},
		{What: "marked read", Size: 4, By: "an interrupt"},
	}}
	withVolume = Machine{CPUs: 2, Volumes: []job.Volume{{Type: "xfs", SizeMB: 320, Mkfs: []string{"-q"}}}}
	aGroup     = "# job 0 xfs sequence=1@0 sequence=1@1 volume=xfs race=trace\ngetpid()\ngetpid()\n\n"
	aQueue     = `{"threshold":{"gap":2500000}}`
)

func beginRace(t *testing.T, dir string) *Campaign {
	c := must(must(must(Create(dir)).Lease(Race)).Begin(oldKernel, 1, noon))
	t.Cleanup(func() { end(t, c) })
	return c
}

func addRace(t *testing.T, s *Store, title string, harm finding.Harm, history string) bool {
	t.Helper()
	r := raceReport
	r.Harm = harm
	_, isNew, err := s.AddRace(Sighting{Seen: noon, Kernel: oldKernel, Machine: withVolume, Report: finding.Report{Title: title}, History: []byte(history)}, &r)
	check(t, err)
	return isNew
}

func populateRaces(t *testing.T, dir string) {
	c := beginRace(t, dir)
	addRace(t, c.store, aRace.Title, raceReport.Harm, "history")
	check(t, c.AddInputs([]string{aGroup, aGroup}, []string{"xfs", "xfs"}, noon))
	check(t, c.SetRaceQueue([]byte("older")))
	check(t, c.SetRaceQueue([]byte(aQueue)))
	end(t, c)
}

func verifyRaces(t *testing.T, dir string) {
	c := beginRace(t, dir)
	equal(t, must(c.store.Finding(aRace.ID)).Harm, finding.DamagedState)
	equal(t, must(c.store.Race(aRace.ID)), &raceReport)
	seen := must(c.store.Sightings(aRace.ID))[0]
	equal(t, seen.Machine, withVolume)
	equal(t, seen.Report.Text, raceReport.Text(aRace.Title))
	inputs := must(c.Corpus()).Inputs
	if len(inputs) != 1 || string(inputs[0].Text) != aGroup {
		t.Errorf("got %+v", inputs)
	}
	var queue string
	check(t, c.RaceQueue(func(text []byte) error { queue = string(text); return nil }))
	equal(t, queue, aQueue)
}

func TestBetterEvidenceOfARaceReplacesTheOld(t *testing.T) {
	s := beginRace(t, t.TempDir()).store
	addRace(t, s, "data race in a / b", finding.ChangedBehaviour, "")
	if !addRace(t, s, aRace.Title, finding.NoDifference, "x") {
		t.Error("it is not new")
	}
	must(s.SetReproduction(aRace.ID, reproduced))
	if addRace(t, s, aRace.Title, finding.Corruption, "a longer history") {
		t.Error("it is new again")
	}
	if f := must(s.Findings())[0]; f.Finding != aRace || f.Count != 2 || f.Harm != finding.Corruption || f.Reproduction.IsCurrent() || !f.Reproduced || f.Reproduction.State != Waiting {
		t.Errorf("the first is %+v", f)
	}
	if all := must(s.Sightings(aRace.ID)); len(all) != 1 || string(all[0].History) != "a longer history" {
		t.Errorf("got %+v", all)
	}
	addRace(t, s, aRace.Title, finding.Untested, "")
	equal(t, must(s.Race(aRace.ID)).Harm, finding.Corruption)
}
