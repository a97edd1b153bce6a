package store

import (
	"os"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

var (
	someStatus = status.Status{
		Search: string(Fuzz), Release: oldKernel.Release, Sample: status.Sample{Started: noon.UTC(), Time: noon.UTC(), Figures: status.Figures{Seconds: 5, Programs: 100}},
		VMs: []status.VM{{State: status.Idle, Restarts: 1, Last: status.Reason{Text: crash.Title, Finding: crash.ID}}},
	}
	someDetails = status.Details{Calls: []status.Call{{Name: "close", Made: 3, Errors: []status.Error{{Name: "EBADF", Count: 3}}}}, Focus: &focus.Report{Inputs: 2}}
	someListing = finding.Listing{PC: 1, Lines: []finding.Instruction{{Text: "exit", Verifier: []string{"r0=1"}}}}
	raceCounts  = Counts{cover.Hits{16: 7}, cover.Inputs{}, map[cover.Signal]uint64{}}
)

func populateStatus(t *testing.T, dir string) {
	s := must(Open(dir))
	defer s.Close()
	check(t, s.SetStatus(&someStatus))
	check(t, s.SetDetails(Fuzz, &someDetails))
	check(t, s.SetListing(crash.ID, &someListing))
	check(t, s.SetMark(crash.ID, Known))
	check(t, s.SetCounts(Race, oldKernel, raceCounts))
}

func verifyStatus(t *testing.T, dir string) {
	s := must(Open(dir))
	defer s.Close()
	equal(t, must(s.Status(Fuzz)), &someStatus)
	equal(t, must(s.Status(BPF)), nil)
	equal(t, must(s.Samples(Fuzz)), []status.Sample{someStatus.Sample})
	equal(t, must(s.Calls(Fuzz)), someDetails.Calls)
	equal(t, must(s.Focus(Fuzz)), someDetails.Focus)
	equal(t, must(s.Evidence(crash.ID)).Listing, &someListing)
	equal(t, must(s.Finding(crash.ID)).Mark, Known)
	equal(t, must(s.Counts(Race, oldKernel.BuildID)), raceCounts)
	equal(t, must(s.Counts(Fuzz, oldKernel.BuildID)), someCounts)
}

func TestAFixedFindingThatIsSeenOnAnotherBuildHasReturned(t *testing.T) {
	dir := t.TempDir()
	populate(t, dir)
	s := must(Open(dir))
	defer s.Close()
	for mark, after := range map[Mark]Mark{Unmarked: Unmarked, Known: Known, Fixed: Returned} {
		check(t, s.SetMark(crash.ID, mark))
		add(t, s, Sighting{Kernel: oldKernel, Report: report})
		equal(t, must(s.Finding(crash.ID)).Mark, mark)
		add(t, s, Sighting{Kernel: Kernel{BuildID: string(mark)}, Report: report})
		equal(t, must(s.Finding(crash.ID)).Mark, after)
	}
	if err := s.SetMark(crash.ID, Returned); !userinput.IsBad(err) {
		t.Errorf("got %v", err)
	}
}

func TestSamplesThinOutWithAge(t *testing.T) {
	// In memory, since each is a write.
	dir := must(os.MkdirTemp("/dev/shm", "quern-test"))
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	s := must(Create(dir))
	defer s.Close()
	const all = 8 * denseSamples
	now := someStatus
	for n := range all {
		now.Seconds = float64(n + 1)
		check(t, s.SetStatus(&now))
	}
	kept, last := must(s.Samples(Fuzz)), 0.0
	equal(t, len(kept), denseSamples+3*denseSamples/2)
	for _, sample := range kept {
		if gap, age := sample.Seconds-last, all-last; gap > max(1, 2*age/denseSamples) {
			t.Fatalf("a gap of %v at the age of %v", gap, age)
		}
		last = sample.Seconds
	}
}

func TestBrowsing(t *testing.T) {
	dir := t.TempDir()
	populate(t, dir)
	s := must(Open(dir))
	defer s.Close()
	one, two := Entry{1, prog.Hash(first), "generate", noon, string(first)}, Entry{2, prog.Hash(second), "hints", noon, string(second)}
	for q, want := range map[Query][]Entry{
		{Limit: 9}: {two, one}, {Limit: 1}: {two}, {Before: 2, Limit: 9}: {one}, {After: 1, Limit: 9}: {two}, {Origin: "generate", Limit: 9}: {one}, {Hash: two.Hash[:4], Limit: 9}: {two},
		{Has: "close(", Limit: 9}: {two}, {Has: "%", Limit: 9}: {}, {Has: "' OR 1 --", Limit: 9}: {},
	} {
		equal(t, must(s.Browse(Fuzz, q)), want)
	}
	equal(t, must(s.Browse(Race, Query{Limit: 9})), []Entry{})
	equal(t, must(s.Origins(Fuzz)), map[string]int{"generate": 1, "hints": 1})
}
