package race

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/race/pair"
)

const (
	// batchSize groups keep a VM busy while the host reads the first.
	batchSize = 24
	// One group in so many is new.
	newEvery = 8
	// A seed is the best of so many.
	contestants = 3
)

// A seed is a group that has shown a new pair, a new stack or new code.
type seed struct {
	group    *job.Job
	families []*family
	// pairs are a few of its own, for a language model.
	pairs   []pair.Pair
	uses    int
	elapsed time.Duration
}

// score favours a seed whose pairs have been seen with few stacks, and that is quick and has not been used much.
func (s *seed) score() float64 {
	const halfLife = 32
	sum := 0.5
	for _, f := range s.families {
		if !f.Confirmed {
			sum += 1 / float64(1+len(f.Stacks)+f.Failures)
		}
	}
	return thrift(s.elapsed) * sum / (1 + float64(s.uses)/halfLife)
}

func (c *Campaign) loadSeeds() error {
	corpus, err := c.ledger.Record.Corpus()
	if err != nil {
		return err
	}
	unfit := 0
	for _, in := range corpus.Inputs {
		if group, err := lab.ParseGroup(c.cfg.Descriptions, string(in.Text)); err != nil {
			unfit++
		} else if c.canRun(group) {
			c.stored = append(c.stored, group)
		}
	}
	if unfit > 0 {
		c.cfg.Note(fmt.Sprintf("%d stored groups do not fit the descriptions. They are kept, and not run", unfit))
	}
	return nil
}

// pickSeed returns nil if it finds none of a subject. It needs the lock.
func (w *worker) pickSeed(s *breed.Subject) (best *seed) {
	for tries, seen := 0, 0; len(w.seeds) > 0 && seen < contestants && tries < 8*len(w.cfg.Subjects); tries++ {
		one := w.seeds[w.IntN(len(w.seeds))]
		if one.group.Origin != s.Name {
			continue
		}
		if seen++; best == nil || one.score() > best.score() {
			best = one
		}
	}
	return best
}

// A provenance says where a group is from.
type provenance uint8

const (
	bred provenance = iota
	earlierCampaign
	otherNode
)

func (w *worker) nextGroup() (group *job.Job, from provenance) {
	s := w.cfg.Subjects[w.IntN(len(w.cfg.Subjects))]
	var parents breed.Seed
	w.mu.Lock()
	if len(w.stored) > 0 {
		defer w.mu.Unlock()
		group, w.stored = w.stored[0], w.stored[1:]
		return group, earlierCampaign
	}
	if len(w.arrived) > 0 {
		defer w.mu.Unlock()
		group, w.arrived = w.arrived[0], w.arrived[1:]
		return group, otherNode
	}
	picked := w.pickSeed(s)
	if picked != nil && w.IntN(newEvery) > 0 {
		picked.uses++
		parents.Group = picked.group
	}
	if donor := w.pickSeed(s); donor != nil {
		parents.Donor = donor.group
	}
	w.mu.Unlock()
	if m := w.cfg.Model; m != nil {
		if picked != nil && m.IsIdle() {
			m.Ask(w.question(s, picked))
		}
		if group = m.Take(); group != nil {
			return group, bred
		}
	}
	if w.cfg.Off[Rules] {
		return s.AtRandom(w.Rand, parents), bred
	}
	return s.ByRules(w.Rand, parents), bred
}

func (w *worker) question(s *breed.Subject, about *seed) model.Question {
	q := model.Question{Subject: s, Group: about.group, Scope: breed.Scope(w.IntN(int(breed.Scopes))), Seed: w.Uint64()}
	for _, p := range about.pairs {
		var ends [2]model.Access
		for i, e := range []pair.End{p.First, p.Second} {
			ends[i] = model.Access{Call: e.Call, Writes: e.Kind.Has(job.Write), Function: w.cfg.Names.Outer(e.Site).Function}
		}
		q.Pairs = append(q.Pairs, ends)
	}
	return q
}

func (w *worker) makeInputs(ctx context.Context) (bool, error) {
	groups, from := make([]*job.Job, batchSize), make([]provenance, batchSize)
	for i := range groups {
		groups[i], from[i] = w.nextGroup()
	}
	trials, err := w.machine.Run(ctx, groups...)
	for i, t := range trials {
		if t.Ending == job.Invalid || t.Ending == job.Lost {
			continue
		}
		w.subjectOf(groups[i]).Learn(t.Result)
		timeline, pairs := pair.Extract(t.Result)
		w.observe(t, timeline, pairs, from[i])
		if w.cfg.Off[Decoupling] {
			if err := w.scheduleAtOnce(ctx, &task{group: groups[i], timeline: timeline}, pairs); err != nil {
				return true, err
			}
		}
	}
	return true, err
}

// observe keeps a group of the input stage if it has added anything.
func (w *worker) observe(t lab.Trial, timeline pair.Timeline, pairs []pair.Pair, from provenance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	group := lab.Group(t.Job)
	if w.stats.Groups++; w.cfg.Ran != nil {
		w.cfg.Ran(group)
	}
	n, near := w.collect(t, timeline, pairs)
	for _, call := range t.Calls {
		for _, b := range call.Trace {
			if !w.covered[b] {
				w.covered[b], n.isNew = true, true
			}
		}
	}
	if !n.isNew && from != earlierCampaign {
		return
	}
	w.seeds = append(w.seeds, &seed{group: group, elapsed: t.Elapsed, families: n.families, pairs: slices.Clone(near[:min(len(near), model.MaxPairs)])})
	if from == bred {
		w.unsaved = append(w.unsaved, group)
	}
}

// collect queues the new pairs of any run, and returns those within the threshold. It needs the lock.
func (w *worker) collect(t lab.Trial, timeline pair.Timeline, pairs []pair.Pair) (novelty, []pair.Pair) {
	w.count(t)
	near := slices.DeleteFunc(slices.Clone(pairs), func(p pair.Pair) bool { return p.Gap > w.widestGap() })
	n := w.queue.offer(w.Rand, &task{group: lab.Group(t.Job), timeline: timeline, history: t.Before, elapsed: t.Elapsed}, near)
	if w.cfg.Off[Decoupling] {
		w.queue.clear()
	}
	return n, near
}
