package boost

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

const (
	// A seed is a few calls, and starting a program costs as much. So a job takes parts until it has this many.
	jobCalls = 64
	// A longer seed may need all the state that it was seen in, and so no other before it.
	longSeed = 24
	// So many variations of the target follow it, where they find its resources made.
	copies = 2
	// Of the jobs with mutants, and of those of a Delegator that is aimed.
	prefixPercent, nearPercent = 15, 35
)

// A mode is a way to make a program of a task.
type mode uint8

const (
	// check runs the seed as it is.
	check mode = iota
	// loosen changes all but what the target is known to need.
	loosen
	// prefix changes only what comes after the target.
	prefix
	// near makes other calls like the target, and others on its resources, to get from its block to the next.
	near
)

// A part is one program of a job.
type part struct {
	*task
	mode mode
	// These are set when the program is made.
	prog  *prog.Prog
	trial *mutate.Trial
	first int
}

func (d *Delegator) modeOf(r *rand.Rand) mode {
	switch n := r.IntN(100); {
	case d.Aim != nil && n >= 100-nearPercent:
		return near
	case !d.host.Has(campaign.Needs) || d.host.Has(campaign.Prefix) && n < prefixPercent:
		return prefix
	}
	return loosen
}

// take returns the parts of a job, which is then counted as running.
func (d *Delegator) take(r *rand.Rand) (parts []*part) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rest--; len(d.unchecked)+len(d.ready)+d.running == 0 && d.rest <= 0 && d.host.Warm() {
		d.begin()
	}
	how, from := check, &d.unchecked
	if len(d.unchecked) == 0 {
		how, from = d.modeOf(r), &d.ready
	}
	for calls := 0; len(*from) > 0 && calls < jobCalls; {
		t := (*from)[0]
		if calls > 0 && (how >= prefix || t.size > longSeed) {
			break
		}
		*from, parts, calls = (*from)[1:], append(parts, &part{task: t, mode: how}), calls+t.size
		if t.changesAll() {
			break
		}
	}
	for _, p := range parts {
		if how == check {
			continue
		}
		if p.left -= max(p.cost/fairCost, 1); p.left > 0 {
			d.ready = append(d.ready, p.task)
		}
	}
	if len(parts) > 0 {
		d.running++
	}
	return parts
}

func (p *past) changesAll() bool {
	for i, c := range p.seed.Prog.Calls {
		if p.cuts[p.cut].Has(i) && mutate.ChangesAll(c) {
			return true
		}
	}
	return false
}

// jobOf needs no lock: a task's past changes only while nothing else of it is being made or run. It returns nil if all is held back.
func (d *Delegator) jobOf(r *rand.Rand, parts []*part) *job.Job {
	j, room := &job.Job{}, prog.MaxCalls
	parts = slices.DeleteFunc(parts, func(p *part) bool {
		// A mutant may be far longer than its task's last.
		if p.make(r, d.host.Engine); len(p.prog.Calls) > room || d.host.HoldsBack(p.prog) {
			return true
		}
		room -= len(p.prog.Calls)
		return false
	})
	if j.Done = func(result *job.Result) { d.done(parts, result) }; len(parts) == 0 {
		j.Done(nil)
		return nil
	}
	j.Prog = &prog.Prog{Target: parts[0].prog.Target}
	for _, p := range parts {
		p.first, j.Joins = len(j.Prog.Calls), append(j.Joins, len(j.Prog.Calls))
		mutate.Join(j.Prog, p.prog)
	}
	return j
}

func (p *part) make(r *rand.Rand, engine *mutate.Engine) {
	in, call := p.input()
	switch p.mode {
	case check:
		p.prog = in.Prog
	case loosen:
		p.trial = engine.Loosen(r, in, p.needs, copies)
		p.prog = p.trial.Prog
	case prefix:
		p.prog = engine.Continue(r, in, call).Prog
	case near:
		if r.IntN(3) == 0 {
			p.prog = engine.Around(r, in.Prog.Calls[call].Desc).Prog
		}
		if p.prog == nil {
			p.prog = engine.Extend(r, in, call).Prog
		}
	}
}

// observe returns which calls of a part reached the lead, and which of the blocks any did.
func (p *part) observe(calls []job.Call) (byCall prog.Mask, byBlock []bool) {
	byCall, byBlock = make(prog.Mask, len(calls)), make([]bool, len(p.blocks))
	low, high := p.blocks[0], p.blocks[len(p.blocks)-1]
	for i := range calls {
		for _, b := range calls[i].Trace {
			if b < low || b > high {
				continue
			}
			if at, found := slices.BinarySearch(p.blocks, b); found {
				byBlock[at], byCall[i] = true, byCall[i] || b == p.lead
			}
		}
	}
	return byCall, byBlock
}

func (d *Delegator) done(parts []*part, r *job.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range parts {
		// Nothing can be told of a part that another has kept from running.
		if r.Ending == job.Lost || r.Ending == job.Invalid || !r.Calls[p.first].Status.Has(job.Started) {
			continue
		}
		byCall, byBlock := p.observe(r.Calls[p.first:][:len(p.prog.Calls)])
		if hit := slices.Contains(byCall, true); p.mode == check {
			d.checked(p.task, hit, byBlock)
		} else {
			d.stats.Mutants.add(hit)
			p.tried(byCall, byBlock)
		}
		if p.mode == loosen {
			p.size, p.cost = len(p.prog.Calls), d.host.Engine.CostOf(p.prog.Calls)
		}
	}
	if d.running--; len(d.unchecked)+len(d.ready)+d.running == 0 {
		d.end()
	}
}

func (d *Delegator) checked(t *task, hit bool, byBlock []bool) {
	switch d.stats.Checks.add(hit); {
	case hit:
		// The others may need more of the seed, and will lead tasks of their own.
		var blocks cover.Set[cover.Block]
		for i, b := range t.blocks {
			if byBlock[i] {
				blocks = append(blocks, b)
			}
		}
		if t.blocks, d.ready = blocks, append(d.ready, t); t.needs == nil {
			in, call := t.input()
			if t.needs = mutate.NewNeeds(in.Prog, call); d.Aim != nil {
				d.host.FollowUp(in, call)
			}
		}
	case t.cut+1 < len(t.cuts):
		t.cutTo(t.cut + 1)
		d.unchecked = append(d.unchecked, t)
	default:
		t.failed, t.reached = true, byBlock
	}
}

func (p *part) tried(byCall prog.Mask, byBlock []bool) {
	if p.trial != nil {
		p.trial.Learn(byCall)
	}
	for i, reached := range p.reached {
		byBlock[i] = byBlock[i] || reached
	}
	p.reached = byBlock
}
