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
	maxTasks = 24
	// Checking a seed and learning what it needs pay off only over many mutants.
	mutantsPerTask = 80
	// A mutant that costs more than so many average calls counts as several.
	fairCost = 16
	// A round in which a block had mutants lessens its need as much as so many inputs do.
	roundWorth = 8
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
	// size and cost are those of its last mutant, which lacks the calls that have proved spare.
	size int
	cost float64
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
	left float64
	// urge is the sum of its blocks' needs.
	urge float64
	// failed is set if no part of the seed got there.
	failed bool
}

// input returns a new copy of the calls that are being tried, and the number of the one that reaches the block.
func (p *past) input() (mutate.Input, int) {
	kept := p.cuts[p.cut]
	return p.seed.Only(kept), kept.Count(p.seed.call)
}

func (p *past) cutTo(cut int) {
	p.cut, p.needs, p.size, p.cost = cut, nil, p.cuts[cut].Count(len(p.seed.Prog.Calls)), 0
}

// targets returns the blocks from the neediest on, and the need of each.
func (d *Delegator) targets() ([]cover.Block, map[cover.Block]float64) {
	var ranking cover.Ranking
	if d.Aim != nil {
		ranking = d.host.Census.Rank(d.Aim(slices.Sorted(maps.Keys(d.seeds))))
	} else {
		ranking = d.host.Census.Rank(slices.Collect(maps.Keys(d.seeds))).Bottom(d.Percent)
	}
	ranking = slices.DeleteFunc(ranking, func(b cover.Ranked) bool { return d.deny.has(b.Block) })
	needs := make(map[cover.Block]float64, len(ranking))
	for _, b := range ranking {
		// Without its rounds, a block that only one prefix reaches would be first in all of them.
		had := float64(max(b.Inputs, 1) + d.rounds[b.Block]*roundWorth)
		needs[b.Block] = 1 / had
	}
	blocks := ranking.Blocks()
	slices.SortStableFunc(blocks, func(a, b cover.Block) int { return cmp.Compare(needs[b], needs[a]) })
	return blocks, needs
}

// tasksFor covers the targets: the neediest block leads a task, which takes all the other targets of its seed.
func (d *Delegator) tasksFor(targets []cover.Block, needs map[cover.Block]float64) (tasks []*task) {
	bySeed, taken := d.seeds.invert(targets), map[cover.Block]bool{}
	for _, lead := range targets {
		if taken[lead] {
			continue
		}
		t := &task{past: d.pastOf(lead, bySeed), lead: lead, left: mutantsPerTask}
		t.blocks = cover.NewSet(slices.DeleteFunc(slices.Clone(bySeed[t.seed]), func(b cover.Block) bool { return taken[b] }))
		for _, b := range t.blocks {
			taken[b], t.urge = true, t.urge+needs[b]
		}
		tasks = append(tasks, t)
	}
	return tasks
}

// begin starts a round with the most urgent tasks.
func (d *Delegator) begin() {
	if d.deny.review(); len(d.pasts) > maxPasts {
		clear(d.pasts)
	}
	tasks := d.tasksFor(d.targets())
	slices.SortStableFunc(tasks, func(a, b *task) int { return cmp.Compare(b.urge, a.urge) })
	d.tasks = tasks[:min(len(tasks), maxTasks)]
	for _, t := range d.tasks {
		if t.sure {
			d.ready = append(d.ready, t)
		} else {
			d.unchecked = append(d.unchecked, t)
		}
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
	p.cutTo(0)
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
