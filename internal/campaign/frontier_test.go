package campaign

import (
	"math/rand/v2"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

func TestFrontierFavoursRareBlocksForAWhile(t *testing.T) {
	s := stats{hits: cover.Hits{1: 1 << 20, 2: 400, 3: 5}}
	common, usual, rare, failed := &target{blocks: []cover.Block{1}}, &target{blocks: []cover.Block{1, 2}},
		&target{blocks: []cover.Block{1, 3}}, &target{blocks: []cover.Block{3}, failed: true}
	var f frontier
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(times int) {
		for range times {
			f.pick(r, s.leastHits, func(store.Cost) float64 { return 1 })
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
