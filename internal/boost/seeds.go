package boost

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// A seed is one call of an input.
type seed struct {
	mutate.Input
	call int
}

// seedMap has the first few seeds that reach each block, no two of the same input.
type seedMap map[cover.Block][]*seed

func (m seedMap) add(s *seed, blocks cover.Set[cover.Block]) {
	for _, b := range blocks {
		have := m[b]
		if len(have) < campaign.SeedsPerBlock && !slices.ContainsFunc(have, func(other *seed) bool { return other.Prog == s.Prog }) {
			m[b] = append(have, s)
		}
	}
}

// invert returns, for each seed of some blocks, those of them that it reaches.
func (m seedMap) invert(blocks []cover.Block) map[*seed][]cover.Block {
	reached := map[*seed][]cover.Block{}
	for _, b := range blocks {
		for _, s := range m[b] {
			reached[s] = append(reached[s], b)
		}
	}
	return reached
}
