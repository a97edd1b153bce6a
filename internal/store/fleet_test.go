package store

import (
	"math"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/prog"
)

func populateFleet(t *testing.T, dir string) {
	s := must(Open(dir))
	defer s.Close()
	check(t, s.AdoptInputs([]Travelling{{Kind: BPF, Text: first}}, "read", 7, noon))
	check(t, s.AddShared("log", "subject"))
	_, _, err := s.Adopt(Foreign{Node: "other", Kind: finding.Imprecise, Seen: Sighting{Seen: noon, Kernel: oldKernel, Report: finding.Report{Title: "foreign"}}}, "")
	check(t, err)
}

func verifyFleet(t *testing.T, dir string) {
	s := must(Open(dir))
	defer s.Close()
	position, _, err := s.Position("read")
	equal(t, must(position, err), 7)
	equal(t, must(s.Origins(BPF)), map[string]int{FromFleet: 1})
	equal(t, must(s.Shared("log")), map[string]bool{"subject": true})
	f := must(s.Standings(finding.New(finding.Imprecise, "foreign").ID))[0]
	equal(t, [2]int{f.Count, f.Own}, [2]int{1, 0})
}

func TestForeignEvidenceDoesNotDisplaceThatOfTheOwnKernel(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	adopt := func(node string, k Kernel) Standing {
		k.Dir = "/elsewhere"
		_, _, err := s.Adopt(Foreign{Node: node, Kind: finding.Crash, Seen: Sighting{Kernel: k, Report: report}}, newKernel.BuildID)
		check(t, err)
		return must(s.Standings(""))[0]
	}
	must(must(s.Lease(Fuzz)).Begin(newKernel, 1, noon))
	equal(t, adopt("a", oldKernel).BuildID, oldKernel.BuildID)
	equal(t, adopt("b", newKernel).BuildID, newKernel.BuildID)
	equal(t, adopt("a", oldKernel).BuildID, newKernel.BuildID)
	equal(t, must(s.Sightings(crash.ID))[0].Kernel.Dir, newKernel.Dir)
	add(t, s, Sighting{Kernel: newKernel, Report: report})
	check(t, s.SetTallies([]Tally{{"a", crash.ID, 5}, {"a", crash.ID, 3}, {"a", "unknown", 9}}, noon))
	f := adopt("b", newKernel)
	equal(t, [2]int{f.Count, f.Own}, [2]int{7, 1})
}

func TestDistillationKeepsEveryBlockOfTheLastKernels(t *testing.T) {
	s := must(Create(t.TempDir()))
	defer s.Close()
	lease := must(s.Lease(Fuzz))
	var c *Campaign
	on := func(build string) { c = must(lease.Begin(Kernel{BuildID: build}, 1, noon)) }
	claim := func(text string, millis int, blocks ...cover.Block) {
		must(c.AddClaim(Claim{Text: []byte(text), Cost: Cost{Elapsed: time.Duration(millis) * time.Millisecond}, Blocks: []cover.Set[cover.Block]{blocks}}, noon))
	}
	on("oldest")
	claim("only on the oldest", 1, 1)
	claim("never run again", 1, 2)
	on("second")
	claim("only on the second", 1, 1)
	on("third")
	on("last")
	must(s.Import(Fuzz, [][]byte{[]byte("imported")}, noon))
	claim("imported", 9, 1)
	claim("slow and spare", 5, 1, 2)
	claim("slow and needed", 6, 2, 3)
	claim("quick", 1, 1, 2)
	check(t, c.AddSpent("calls", prog.Hash([]byte("only on the oldest")), prog.Hash([]byte("only on the second"))))
	upTo := must(s.LastInput())
	claim("young", 9, 1)
	claim("newest", 9, 1)

	equal(t, must(s.Distil(Fuzz, math.MaxInt64, true)), Distilled{9, 6, 1})
	equal(t, must(s.Distil(Fuzz, upTo, false)), Distilled{9, 7, 1})
	corpus := must(c.Corpus())
	var texts []string
	for _, in := range corpus.Inputs {
		texts = append(texts, string(in.Text))
	}
	equal(t, texts, []string{"never run again", "only on the second", "imported", "slow and needed", "quick", "young", "newest"})
	equal(t, corpus.Blocks, cover.Set[cover.Block]{1, 2, 3})
	equal(t, len(must(s.Corpus(Fuzz, "oldest")).Blocks), 0)
	equal(t, must(s.Past(Fuzz)).Distillations, 1)
}
