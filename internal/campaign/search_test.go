package campaign_test

import (
	"maps"
	"testing"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

func TestASearchGetsTheStoredSeedsAndItsShare(t *testing.T) {
	b := newBench(t)
	b.run(b.config(&simulated{patched: true}, enough, "pause"))
	before := must(boost.ReadSurvey(b.db, store.Fuzz))

	k, search := &simulated{patched: true, vms: 2}, boost.New(boost.Config{Percent: 10})
	cfg := b.config(k, 3000, "pause")
	cfg.Searches = []campaign.Search{search}
	stats, _ := b.run(cfg)
	if n := stats.Origins["boost"].Programs; n < 200 || n > 1600 || search.Stats().Mutants.Reached < n/2 {
		t.Errorf("%d of its programs ran: %+v", n, search.Stats())
	}
	if rarest := before.Ranking[0]; must(boost.ReadSurvey(b.db, store.Fuzz)).Census.Of(rarest.Block).Hits < rarest.Hits+50 {
		t.Errorf("the rarest block was not pressed: %+v", rarest)
	}
}

func TestCountsSurviveAndAreRebuilt(t *testing.T) {
	b := newBench(t)
	visit := func(k *simulated, programs uint64) store.Counts {
		cfg := b.config(k, programs, "pause")
		b.run(cfg)
		return must(b.record(cfg).Counts())
	}
	first := visit(&simulated{patched: true}, enough)
	again := visit(&simulated{patched: true}, 1)
	for block, sketch := range first.Inputs {
		if after := again.Inputs[block]; after.Count() < sketch.Count() || again.Hits[block] < first.Hits[block] {
			t.Errorf("block %d went from %d inputs to %d", block, sketch.Count(), after.Count())
		}
	}

	// As a work directory of format 3 has them.
	if err := b.record(b.config(&simulated{}, 1)).Checkpoint(store.Counts{Hits: maps.Clone(first.Hits)}, store.Effort{}); err != nil {
		t.Fatal(err)
	}
	for _, k := range []*simulated{{patched: true}, {patched: true, shift: 1000}} {
		counts := visit(k, 5000)
		if open := counts.Inputs[blockDialed+1+k.shift]; k.count(from("recheck")) == 0 || open.Count() == 0 {
			t.Errorf("with the shift %d, %d inputs were replayed", k.shift, k.count(from("recheck")))
		}
		if _, stale := counts.Inputs[cover.Block(1)]; stale && k.shift > 0 {
			t.Error("the counts of another kernel are kept")
		}
	}
}
