package campaign

import (
	"math/rand/v2"
	"sync"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// corpus mirrors the store's inputs.
type corpus struct {
	mu sync.Mutex
	// inputs has every stored hash, and whether it is among the seeds.
	inputs map[string]bool
	seeds  []seed
	blocks map[cover.Block]struct{}
	// unread has the stored inputs until it is known which calls the kernel has.
	unread []store.Input
}

type seed struct {
	prog *prog.Prog
	cost store.Cost
}

func newCorpus(stored *store.Corpus) *corpus {
	c := &corpus{inputs: map[string]bool{}, blocks: map[cover.Block]struct{}{}, unread: stored.Inputs}
	for _, in := range stored.Inputs {
		c.inputs[in.Hash] = false
	}
	for _, b := range stored.Blocks {
		c.blocks[b] = struct{}{}
	}
	return c
}

func (c *corpus) has(hash string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.inputs[hash]
	return ok
}

func (c *corpus) add(hash string, p *prog.Prog, claim store.Claim) (isNew bool, newBlocks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.blocks)
	for _, blocks := range claim.Blocks {
		for _, b := range blocks {
			c.blocks[b] = struct{}{}
		}
	}
	isSeed, known := c.inputs[hash]
	if !isSeed {
		c.inputs[hash], c.seeds = true, append(c.seeds, seed{p, claim.Cost})
	}
	return !known, len(c.blocks) - before
}

// pick returns a seed, or nil if there is none. Each gets about the same time, not the same number of mutants.
func (c *corpus) pick(r *rand.Rand, programs func(store.Cost) float64) *prog.Prog {
	c.mu.Lock()
	seeds := c.seeds
	c.mu.Unlock()
	// A seed is a small part of a typical program. Those that are cheaper still are all alike.
	const fairCost = 0.3
	for draws := 1; len(seeds) > 0; draws++ {
		if s := seeds[r.IntN(len(seeds))]; draws == maxDraws || r.Float64()*programs(s.cost) < fairCost {
			return s.prog
		}
	}
	return nil
}

func (c *corpus) size() (inputs, blocks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.inputs), len(c.blocks)
}
