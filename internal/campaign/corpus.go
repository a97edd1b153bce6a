package campaign

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// corpus mirrors the store's inputs.
type corpus struct {
	mu sync.Mutex
	// inputs has every stored hash, and whether it is among the seeds.
	inputs map[string]bool
	seeds  []seed
	// targets has those of all the seeds, to be picked by priority.
	targets frontier
	blocks  *roaring.Bitmap
	// unread has the stored inputs until it is known which calls the kernel has.
	unread []store.Input
}

type seed struct {
	mutate.Input
	cost store.Cost
}

func newCorpus(stored *store.Corpus) *corpus {
	c := &corpus{inputs: map[string]bool{}, blocks: roaring.New(), unread: stored.Inputs}
	for _, in := range stored.Inputs {
		c.inputs[in.Hash] = false
	}
	for _, b := range stored.Blocks {
		c.blocks.Add(uint32(b))
	}
	return c
}

func (c *corpus) has(hash string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.inputs[hash]
	return ok
}

// note takes the hash of an input that has been stored without a claim, and reports whether it is new.
func (c *corpus) note(hash string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	isSeed, known := c.inputs[hash]
	c.inputs[hash] = isSeed
	return !known
}

func (c *corpus) reaches(b cover.Block) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.blocks.Contains(uint32(b))
}

// add returns a target for each call that has new blocks.
func (c *corpus) add(hash string, p *prog.Prog, claim store.Claim) (isNew bool, targets []*target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	whole := seed{mutate.Input{Prog: p, Outcomes: claim.Outcomes}, claim.Cost}
	for call, blocks := range claim.Blocks {
		fresh := slices.DeleteFunc(slices.Clone(blocks), func(b cover.Block) bool { return !c.blocks.CheckedAdd(uint32(b)) })
		if len(fresh) > 0 {
			targets = append(targets, &target{seed: whole, call: call, blocks: slices.Clone(fresh)})
		}
	}
	isSeed, known := c.inputs[hash]
	if !isSeed {
		c.inputs[hash], c.seeds = true, append(c.seeds, whole)
	}
	return !known, targets
}

// addSeed adds a part of an input.
func (c *corpus) addSeed(s seed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seeds = append(c.seeds, s)
}

// pick returns a seed, which has no program if there is none. Each gets about the same time, not the same number of mutants.
func (c *corpus) pick(r *rand.Rand, programs func(store.Cost) float64) mutate.Input {
	c.mu.Lock()
	seeds := c.seeds
	c.mu.Unlock()
	// A seed is a small part of a typical program. Those that are cheaper still are all alike.
	const fairCost = 0.3
	for draws := 1; len(seeds) > 0; draws++ {
		if s := seeds[r.IntN(len(seeds))]; draws == maxDraws || r.Float64()*programs(s.cost) < fairCost {
			return s.Input
		}
	}
	return mutate.Input{}
}

func (c *corpus) covered() (blocks cover.Set[cover.Block]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b := range roaring.Values(c.blocks) {
		blocks = append(blocks, cover.Block(b))
	}
	return blocks
}

func (c *corpus) size() (inputs, blocks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.inputs), int(c.blocks.GetCardinality())
}
