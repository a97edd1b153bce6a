package campaign

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

func TestFrontierFavoursRareBlocksForAWhile(t *testing.T) {
	s := cover.NewCensus(cover.Hits{1: 1 << 20, 2: 400, 3: 5}, nil)
	common, usual, rare, failed := &target{blocks: []cover.Block{1}}, &target{blocks: []cover.Block{1, 2}},
		&target{blocks: []cover.Block{1, 3}}, &target{blocks: []cover.Block{3}, failed: true}
	var f frontier
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(times int) {
		for range times {
			f.pick(r, scale{leastHits: s.LeastHits, programs: func(store.Cost) float64 { return 1 }})
		}
	}
	pick(1)
	f.add(common, usual, rare, failed)
	if pick(100); rare.picks < 70 || failed.picks > rare.picks/2 || usual.picks+common.picks > 5 {
		t.Errorf("at first: rare %d, failed %d, usual %d, common %d", rare.picks, failed.picks, usual.picks, common.picks)
	}
	if pick(900); usual.picks < 300 || common.picks > 5 {
		t.Errorf("later: usual %d, common %d", usual.picks, common.picks)
	}
}

func TestPriorityFollowsNewBlocksRarityAndCost(t *testing.T) {
	s := cover.NewCensus(cover.Hits{2: 1000}, nil)
	costing := func(n time.Duration) seed { return seed{cost: store.Cost{Elapsed: n}} }
	one, many := []cover.Block{1}, slices.Repeat([]cover.Block{1}, 100)
	plain, rich, common, dear := &target{seed: costing(1), blocks: one}, &target{seed: costing(1), blocks: many},
		&target{seed: costing(1), blocks: []cover.Block{2}}, &target{seed: costing(5), blocks: one}
	fruitful := &target{seed: costing(1), blocks: one}
	fruitful.fruitful.Add(1)
	var f frontier
	f.add(plain, rich, common, dear, fruitful)
	r := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		f.pick(r, scale{s.LeastHits, func(c store.Cost) float64 { return float64(c.Elapsed) }, (*target).brought})
	}
	if min(rich.picks, fruitful.picks) < 2*plain.picks || dear.picks == 0 || dear.picks > plain.picks/2 || common.picks > plain.picks/4 {
		t.Errorf("plain %d, rich %d, fruitful %d, common %d, dear %d", plain.picks, rich.picks, fruitful.picks, common.picks, dear.picks)
	}
}
