package boost

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

const (
	maxTasks = 256
	// A round with few tasks gives each more.
	mutantsPerTask, mutantsPerRound = 4, 64
	// Ranking all blocks takes about as long as this many programs do under KVM, so rounds are no closer.
	turnsPerRound = 32
	// What has been learned of more tasks than this is forgotten.
	maxPasts = 8192
)

// A past is what is known of the way to a block.
type past struct {
	// tries counts the seeds that have failed, and cut is the number of the first part of this one that has not.
	tries, cut int
	seed       *seed
	cuts       []prog.Mask
	// needs is nil until a check has passed.
	needs *mutate.Needs
	// sure is set if the block was reached in its last round, which is as good as a check.
	sure bool
}

// A task is one seed in one round.
type task struct {
	*past
	// lead is the rarest of the blocks, which the mutants are made for.
	lead   cover.Block
	blocks cover.Set[cover.Block]
	// reached is by the number of the block. It is nil until there is a result to go by.
	reached []bool
	// left counts the mutants that are still to be made.
	left int
	// failed is set if no part of the seed got there.
	failed bool
}

// input returns a new copy of the calls that are being tried, and the number of the one that reaches the block.
func (p *past) input() (mutate.Input, int) {
	kept := p.cuts[p.cut]
	return p.seed.Only(kept), kept.Count(p.seed.call)
}

func (p *past) calls() int { return p.cuts[p.cut].Count(len(p.seed.Prog.Calls)) }

// targets returns the blocks from the neediest on.
func (d *Delegator) targets() []cover.Block {
	var ranking cover.Ranking
	if d.Aim != nil {
		ranking = d.host.Census.Rank(d.Aim(slices.Sorted(maps.Keys(d.seeds))))
	} else {
		ranking = d.host.Census.Rank(slices.Collect(maps.Keys(d.seeds))).Bottom(d.Percent)
	}
	ranking = slices.DeleteFunc(ranking, func(b cover.Ranked) bool { return d.deny.has(b.Block) })
	// Otherwise a block that only one prefix reaches would be first in every round.
	slices.SortStableFunc(ranking, func(a, b cover.Ranked) int {
		return cmp.Compare(a.Inputs+d.rounds[a.Block], b.Inputs+d.rounds[b.Block])
	})
	return ranking.Blocks()
}

// begin makes the tasks of a round: the neediest block leads one, which takes all the other targets of its seed.
func (d *Delegator) begin() {
	if d.deny.review(); len(d.pasts) > maxPasts {
		clear(d.pasts)
	}
	targets := d.targets()
	bySeed, taken := d.seeds.invert(targets), map[cover.Block]bool{}
	for _, lead := range targets {
		if taken[lead] || len(d.tasks) == maxTasks {
			continue
		}
		t := &task{past: d.pastOf(lead, bySeed), lead: lead}
		t.blocks = cover.NewSet(slices.DeleteFunc(slices.Clone(bySeed[t.seed]), func(b cover.Block) bool { return taken[b] }))
		for _, b := range t.blocks {
			taken[b] = true
		}
		if d.tasks = append(d.tasks, t); t.sure {
			d.ready = append(d.ready, t)
		} else {
			d.unchecked = append(d.unchecked, t)
		}
	}
	for _, t := range d.tasks {
		t.left = max(mutantsPerTask, mutantsPerRound/len(d.tasks))
	}
	if d.rest = turnsPerRound; len(d.tasks) > 0 {
		d.stats.Rounds++
	}
}

// pastOf chooses a seed if there is none: the one with the most targets, and after a failure the next.
func (d *Delegator) pastOf(lead cover.Block, bySeed map[*seed][]cover.Block) *past {
	p := d.pasts[lead]
	if p == nil {
		p = &past{}
		d.pasts[lead] = p
	}
	if p.seed != nil {
		return p
	}
	seeds := slices.Clone(d.seeds[lead])
	slices.SortStableFunc(seeds, func(a, b *seed) int { return len(bySeed[b]) - len(bySeed[a]) })
	p.seed = seeds[p.tries%len(seeds)]
	p.cuts = d.host.Cuts(p.seed.Input, p.seed.call)
	// A whole input takes a job to itself, so once each has failed, a round tries only one of the smaller parts.
	if p.tries >= len(seeds) {
		p.cuts = p.cuts[p.tries/len(seeds)%min(len(p.cuts), 2):][:1]
	}
	return p
}

// end draws the lessons of a round.
func (d *Delegator) end() {
	for _, t := range d.tasks {
		for i, b := range t.blocks {
			had := d.rounds[b]
			if !t.failed {
				had++
			}
			d.rounds[b] = had
			if t.reached != nil {
				d.deny.ended(b, t.reached[i])
			}
		}
		lead, _ := slices.BinarySearch(t.blocks, t.lead)
		if t.sure = t.reached != nil && t.reached[lead]; t.failed {
			*t.past = past{tries: t.tries + 1}
		}
	}
	d.tasks = nil
}
