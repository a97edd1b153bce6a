package cover

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// Count is how much a block has been tested.
type Count struct {
	// Inputs are the distinct programs that have reached it, as far as their first call that did.
	Inputs uint64 `json:"inputs"`
	// Hits counts each time that it ran.
	Hits uint64 `json:"hits"`
}

// Compare orders counts from the rarest.
func (c Count) Compare(other Count) int {
	return cmp.Or(cmp.Compare(c.Inputs, other.Inputs), cmp.Compare(c.Hits, other.Hits))
}

// Inputs has the distinct inputs of each block.
type Inputs map[Block]Sketch

// Several times the blocks of a large kernel. Only garbage from a guest gets this far.
const maxCounted = 1 << 21

// Census has the count of every block that has run. Its size follows from their number alone. It is safe for concurrent use.
type Census struct {
	mu      sync.Mutex
	entries map[Block]*entry
}

type entry struct {
	Count
	// foreign is the part of the hits that other nodes have had.
	foreign uint64
	sketch  Sketch
	floor   uint8
}

// NewCensus goes on from earlier counts.
func NewCensus(hits Hits, inputs Inputs) *Census {
	c := &Census{entries: make(map[Block]*entry, len(hits))}
	c.AddHits(hits)
	for b, sketch := range inputs {
		e := c.entry(b)
		e.sketch, e.Inputs, e.floor = sketch, sketch.Count(), sketch.floor()
	}
	return c
}

func (c *Census) entry(b Block) *entry {
	e := c.entries[b]
	if e == nil {
		if e = new(entry); len(c.entries) < maxCounted {
			c.entries[b] = e
		}
	}
	return e
}

// AddHits adds those that a Recorder has taken.
func (c *Census) AddHits(hits Hits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b, n := range hits {
		c.entry(b).Hits += n
	}
}

// credit counts an input for some of a Recorder's blocks, and tells it their floors.
func (c *Census) credit(in Input, blocks []*counted) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range blocks {
		e := c.entry(b.Block)
		if e.sketch.Add(in) {
			e.Inputs, e.floor = e.sketch.Count(), e.sketch.floor()
		}
		b.floor = e.floor
	}
}

// Export returns copies of what NewCensus takes.
func (c *Census) Export() (Hits, Inputs) { return c.ExportSome(func(Block) bool { return true }) }

// ExportSome has only this node's own hits.
func (c *Census) ExportSome(wanted func(Block) bool) (Hits, Inputs) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hits, inputs := Hits{}, Inputs{}
	for b, e := range c.entries {
		if !wanted(b) {
			continue
		}
		if e.Hits > e.foreign {
			hits[b] = e.Hits - e.foreign
		}
		if e.Inputs > 0 {
			inputs[b] = e.sketch
		}
	}
	return hits, inputs
}

// Learn takes the counts of a whole fleet, in which this node has some of its own, for the blocks that have run here.
// Learning the same again changes nothing.
func (c *Census) Learn(all, own Hits, inputs Inputs) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b, hits := range all {
		if e := c.entries[b]; e != nil {
			sketch, foreign := inputs[b], max(hits-min(own[b], hits), e.foreign)
			e.sketch.Merge(&sketch)
			e.Count, e.foreign, e.floor = Count{e.sketch.Count(), e.Hits - e.foreign + foreign}, foreign, e.sketch.floor()
		}
	}
}

// Of returns the count of some blocks as one: the inputs that reached any, and the hits of the one that ran most.
func (c *Census) Of(blocks ...Block) (count Count) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all Sketch
	for _, b := range blocks {
		if e := c.entries[b]; e != nil {
			all.Merge(&e.sketch)
			count.Hits = max(count.Hits, e.Hits)
		}
	}
	count.Inputs = all.Count()
	return count
}

// Own returns the count of a block with only this node's hits.
func (c *Census) Own(b Block) Count {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[b]; e != nil {
		return Count{e.Inputs, e.Hits - e.foreign}
	}
	return Count{}
}

// LeastHits returns how often the rarest of some blocks has run.
func (c *Census) LeastHits(blocks []Block) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	least := uint64(math.MaxUint64)
	for _, b := range blocks {
		e := c.entries[b]
		if e == nil {
			return 0
		}
		least = min(least, e.Hits)
	}
	return least
}

// Ranked is a block with its count.
type Ranked struct {
	Block Block `json:"block"`
	Count
}

// Rank returns some blocks from the rarest on.
func (c *Census) Rank(blocks []Block) Ranking {
	ranking := make(Ranking, len(blocks))
	c.mu.Lock()
	for i, b := range blocks {
		if ranking[i].Block = b; c.entries[b] != nil {
			ranking[i].Count = c.entries[b].Count
		}
	}
	c.mu.Unlock()
	slices.SortFunc(ranking, func(a, b Ranked) int { return cmp.Or(a.Compare(b.Count), cmp.Compare(a.Block, b.Block)) })
	return ranking
}

// Ranking is blocks from the rarest on.
type Ranking []Ranked

// Bottom returns the rarest of the blocks, rounded up.
func (r Ranking) Bottom(percent float64) Ranking {
	return r[:min(int(math.Ceil(float64(len(r))*percent/100)), len(r))]
}

// At returns the count of the last block among so many percent of the rarest.
func (r Ranking) At(percent float64) Count {
	if len(r) == 0 {
		return Count{}
	}
	return r[max(len(r.Bottom(percent))-1, 0)].Count
}

// Percentile returns the percentage of the blocks that are rarer than a count.
func (r Ranking) Percentile(count Count) float64 {
	rarer, _ := slices.BinarySearchFunc(r, count, func(a Ranked, b Count) int { return a.Compare(b) })
	return 100 * float64(rarer) / float64(max(len(r), 1))
}

// Blocks returns them in their order.
func (r Ranking) Blocks() []Block {
	blocks := make([]Block, len(r))
	for i := range r {
		blocks[i] = r[i].Block
	}
	return blocks
}
