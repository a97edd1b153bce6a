package store

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

var writeFixture = flag.String("write-fixture", "", "write a work directory of the current format to this `directory`")

var (
	noon       = time.Unix(1_800_000_000, 0)
	oldKernel  = Kernel{BuildID: "aa11", Release: "6.12.1", Dir: "/kernels/old"}
	newKernel  = Kernel{BuildID: "bb22", Release: "6.12.2", Dir: "/kernels/new", Config: "CONFIG_KCOV=y\n"}
	crash      = finding.New(finding.Crash, "kernel panic: f'; DROP TABLE findings; --")
	first      = []byte("getpid()\n")
	second     = []byte("r0 = eventfd(0x0)\nclose(r0)\n")
	report     = finding.Report{Title: crash.Title, Text: "WARNING: at f\n", Function: "f", Frames: []string{"f+0x1/0x2"}, Key: "at f"}
	machine    = Machine{CPUs: 2, MemoryMB: 512, Cmdline: "quiet"}
	symbolized = explain.Explanation{Report: "WARNING: at f fs/f.c:3\n", File: "fs/f.c", Line: 3, Lists: []string{"list@example.org"}}
	reproduced = Reproduction{Progress{Done, "", 1, 2, true, 3.5, 9, 10}, append([]byte("# Title: "+crash.Title+"\n"), second...), []byte("int main(void) {}\n")}
	someCounts = Counts{cover.Hits{16: 3, 1 << 31: 1 << 40}, cover.Inputs{}, map[cover.Signal]uint64{9: 2}}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func begin(t *testing.T, dir string, k Kernel) *Campaign {
	s := must(Create(dir))
	c := must(must(s.Lease(Fuzz)).Begin(k, 1<<63+5, noon))
	t.Cleanup(func() { end(t, c) })
	return c
}

func end(t *testing.T, c *Campaign) {
	check(t, c.Close())
	check(t, c.store.Close())
}

func add(t *testing.T, s *Store, seen Sighting) (finding.Finding, bool) {
	t.Helper()
	f, isNew, err := s.AddSighting(seen)
	check(t, err)
	return f, isNew
}

// populate stores one of everything.
func populate(t *testing.T, dir string) {
	c := begin(t, dir, oldKernel)
	must(c.AddClaim(Claim{first, "generate", Cost{time.Millisecond, false}, []cover.Set[cover.Block]{{1, 2}}, cover.Set[cover.Signal]{7}, nil}, noon))
	claim := Claim{second, "hints", Cost{2 * time.Millisecond, true}, []cover.Set[cover.Block]{{2, 1 << 31}, nil}, cover.Set[cover.Signal]{8}, nil}
	must(c.AddClaim(claim, noon))
	claim.Signal, claim.Origin = cover.Set[cover.Signal]{1<<32 - 1}, "smash"
	must(c.AddClaim(claim, noon))
	for i, size := range []int{5, 2, 9, 4, 7} {
		add(t, c.store, Sighting{noon.Add(time.Duration(i) * time.Minute), oldKernel, machine, report, second, []byte("log \xff\x00"), make([]byte, size)})
	}
	check(t, c.store.SetExplanation(crash.ID, oldKernel.BuildID, symbolized))
	must(c.store.SetReproduction(crash.ID, reproduced))
	check(t, c.Checkpoint(Counts{}, Effort{1, 1, 1}))
	check(t, c.Checkpoint(someCounts, Effort{100, 900, 1.5}))
	end(t, c)
}

// verify finds everything that populate stores.
func verify(t *testing.T, dir string) {
	s := must(Open(dir))
	defer s.Close()
	equal(t, must(s.Past(Fuzz)), Past{1, Effort{100, 900, 1.5}, oldKernel, noon, Effort{100, 900, 1.5}, 0})
	findings := must(s.Findings())[:1] // verifyRaces has the other
	findings[0].Mark = ""              // verifyStatus has it
	findings[0].Rarity = nil           // verifyCensus has it
	equal(t, findings, []Finding{{crash, 5, noon, noon.Add(4 * time.Minute), false, true, reproduced.Progress, nil, "", ""}})
	equal(t, must(s.Sightings(crash.ID))[0], Sighting{noon.Add(time.Minute), oldKernel, machine, report, second, []byte("log \xff\x00"), make([]byte, 2)})
	equal(t, must(s.Reproduction(crash.ID)), reproduced)
	explanation, _, err := s.Explanation(crash.ID, oldKernel.BuildID)
	check(t, err)
	equal(t, explanation, symbolized)

	c := begin(t, dir, oldKernel)
	equal(t, must(c.Counts()), someCounts)
	equal(t, must(c.Observed()), map[string]Observed{
		prog.Hash(first):  {Opened: map[int]cover.Set[cover.Block]{0: {1, 2}}},
		prog.Hash(second): {Opened: map[int]cover.Set[cover.Block]{0: {1 << 31}}},
	})
	equal(t, must(c.Corpus()), &Corpus{
		Inputs: []Input{
			{prog.Hash(first), first, "generate", true, Cost{time.Millisecond, false}, cover.Set[cover.Signal]{7}},
			{prog.Hash(second), second, "hints", true, Cost{2 * time.Millisecond, true}, cover.Set[cover.Signal]{8, 1<<32 - 1}},
		},
		Blocks: cover.Set[cover.Block]{1, 2, 1 << 31},
	})
}

func TestWhatIsStoredComesBack(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#%20 name", "work")
	populate(t, dir)
	verify(t, dir)
	if *writeFixture != "" {
		populate(t, *writeFixture)
		populateModules(t, *writeFixture)
		populateLearning(t, *writeFixture)
		populateCensus(t, *writeFixture)
		populateRaces(t, *writeFixture)
		populateStatus(t, *writeFixture)
		populateFleet(t, *writeFixture)
	}
}

func TestEveryFormatOpens(t *testing.T) {
	steps := must(migrations.ReadDir("migrations"))
	for version := 1; version <= len(steps); version++ {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(fmt.Sprintf("testdata/v%d", version))))
		verify(t, dir)
		if version < 2 {
			populateModules(t, dir)
		}
		verifyModules(t, dir)
		if version < 3 {
			populateLearning(t, dir)
		}
		verifyLearning(t, dir)
		if version < 4 {
			populateCensus(t, dir)
		}
		verifyCensus(t, dir)
		if version < 5 {
			populateRaces(t, dir)
		}
		verifyRaces(t, dir)
		if version < 6 {
			populateStatus(t, dir)
		}
		verifyStatus(t, dir)
		if version < 7 {
			populateFleet(t, dir)
		}
		verifyFleet(t, dir)
	}
}

func TestCoverageBelongsToItsKernel(t *testing.T) {
	dir := t.TempDir()
	populate(t, dir)
	c := begin(t, dir, newKernel)
	corpus, counts := must(c.Corpus()), must(c.Counts())
	if len(corpus.Inputs) != 2 || corpus.Inputs[0].Claimed || len(corpus.Blocks)+len(corpus.Inputs[0].Signal)+len(counts.Hits)+len(counts.Flaky) != 0 {
		t.Errorf("another kernel has %+v and %+v", corpus, counts)
	}
	add(t, c.store, Sighting{Kernel: newKernel, Report: report, History: make([]byte, 100)})
	equal(t, must(c.store.Sightings(crash.ID))[0].Kernel.Dir, newKernel.Dir)
	equal(t, must(c.store.Sightings(crash.ID))[0].Kernel.Config, newKernel.Config)
	var sightings int
	check(t, c.store.db.QueryRow("SELECT count(*) FROM sightings").Scan(&sightings))
	equal(t, sightings, keptSightings+1)
}

func TestEachKindHasItsOwnCorpus(t *testing.T) {
	dir := t.TempDir()
	populate(t, dir)
	s := must(Open(dir))
	c := must(must(s.Lease("other")).Begin(oldKernel, 1, noon))
	must(c.AddClaim(Claim{Text: first, Blocks: []cover.Set[cover.Block]{{99}}, Signal: cover.Set[cover.Signal]{99}}, noon))
	equal(t, must(c.Corpus()), &Corpus{[]Input{{prog.Hash(first), first, "", true, Cost{}, cover.Set[cover.Signal]{99}}}, cover.Set[cover.Block]{99}})
	end(t, c)
	verify(t, dir)
}

func TestOneCampaignOfAKind(t *testing.T) {
	dir := t.TempDir()
	c := begin(t, dir, oldKernel)
	reader := must(Open(dir))
	defer reader.Close()
	if _, err := reader.Lease(Fuzz); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("a second lease gave %v", err)
	}
	check(t, must(reader.Lease("other")).Close())
	add(t, c.store, Sighting{Kernel: oldKernel, Report: report})
	equal(t, must(reader.Finding(crash.ID[:3])).Title, crash.Title)
	end(t, c)
	check(t, must(reader.Lease(Fuzz)).Close())
}

func TestFullDiskLosesNothing(t *testing.T) {
	dir := t.TempDir()
	populate(t, dir)
	s := must(Open(dir))
	c := &Campaign{Lease: &Lease{store: s, kind: Fuzz}, kernel: oldKernel.BuildID}
	must(s.db.Exec("PRAGMA max_page_count = 1"))
	_, claimErr := c.AddClaim(Claim{Text: bytes.Repeat(first, 1<<14)}, noon)
	_, _, sightingErr := s.AddSighting(Sighting{Kernel: oldKernel, Report: report, Log: make([]byte, 1<<17)})
	for _, err := range []error{claimErr, sightingErr} {
		if err == nil || userinput.IsBad(err) || !strings.Contains(err.Error(), "disk full") || !strings.Contains(err.Error(), dir) {
			t.Errorf("got %v", err)
		}
	}
	check(t, s.Close())
	verify(t, dir)
}

func TestBadDirectories(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	populate(t, at("newer"))
	s := must(Open(at("newer")))
	must(s.db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, 1)"))
	check(t, s.Close())
	check(t, os.Mkdir(at("text"), 0o755))
	check(t, os.WriteFile(at("text/"+File), bytes.Repeat([]byte("not a database\n"), 100), 0o644))
	for name, want := range map[string]string{
		"missing": "no work directory", ".": "not a work directory", "newer": "format version 999",
		"text": "not a database", "text/" + File: "not a directory",
	} {
		if _, err := Open(at(name)); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), at(name)) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if _, err := os.Stat(at("missing")); err == nil {
		t.Error("reading made a directory")
	}
	if _, err := Create(at("text/" + File)); !userinput.IsBad(err) {
		t.Errorf("a file as a work directory gave %v", err)
	}
}

func TestEncodingsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tally := rapid.MapOf(rapid.Uint32(), rapid.Uint64()).Draw(t, "tally")
		keys := cover.Set[uint32](slices.Sorted(maps.Keys(tally)))
		back, u := map[uint32]uint64{}, union[uint32]{}
		if addTally(back, packTally(tally), 0) != nil || u.add(packSet(keys), 0) != nil || !maps.Equal(back, tally) || !slices.Equal(u.set(), keys) {
			t.Fatalf("got %v and %v", back, u.set())
		}
	})
}

func FuzzEncodings(f *testing.F) {
	f.Add(packSet(cover.Set[uint32]{1, 2, 1 << 20}))
	f.Add(packTally(someCounts.Hits))
	f.Add(packInputs(someInputs()))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if inputs, back := (cover.Inputs{}), (cover.Inputs{}); unpackInputs(inputs, packed) == nil && (unpackInputs(back, packInputs(inputs)) != nil || !maps.Equal(inputs, back)) {
			t.Error("sketches do not round-trip")
		}
		var u union[uint32]
		if u.add(packed, 0) == nil && u.all.GetCardinality() < 1<<20 && !slices.IsSorted(u.set()) {
			t.Error("a set is out of order")
		}
		tally, again := map[uint32]uint64{}, map[uint32]uint64{}
		if addTally(tally, packed, 0) == nil && (addTally(again, packTally(tally), 0) != nil || !maps.Equal(tally, again)) {
			t.Error("a tally does not round-trip")
		}
	})
}

func TestASightingWithoutHistoryDisplacesNone(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	var id string
	for _, history := range []string{"", "long one", "", "", "short"} {
		f, _, err := s.AddSighting(Sighting{Kernel: oldKernel, Report: report, History: []byte(history)})
		check(t, err)
		id = f.ID
	}
	if seen := must(s.Sightings(id)); len(seen) != keptSightings || string(seen[0].History) != "short" || string(seen[1].History) != "long one" {
		t.Errorf("got %+v", seen)
	}
}
