package campaign

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

const (
	// Most calls make the same comparisons, so each is answered only this often for a kind of call.
	hintTries = 2
	// Operands that are addresses never repeat, so the record of tries is started afresh at this size.
	maxHintsTried = 1 << 18
	// Hints wait in ranks by how much is to be said against them. Those beyond the last are dropped.
	hintRanks  = 8
	maxPerRank = 1024
	// One program follows several hints, each in a copy of the call, since its resources cost the most.
	hintsPerJob  = 16
	jobsPerInput = 4
	// The first ranks go before the comparisons of the next input.
	urgentRanks = 1
	unsureRank  = 2
)

// hints holds the guesses from comparisons. There are many times more than can be run, so the
// comparisons that nobody has answered go first.
type hints struct {
	mu    sync.Mutex
	ranks [hintRanks][]*prog.Prog
	// tried counts by kind of call, and under anyCall for all together.
	tried map[triedHint]uint8
}

type ranked struct {
	rank int
	call *prog.Call
	hint mutate.Hint
}

type triedHint struct {
	call int
	at   cover.Block
	want uint64
	sure bool
}

const anyCall = -1

// add makes programs of the hints of a job that mutate.Mark made for call number model.
func (h *hints) add(r *job.Result, model int) {
	p, usual := r.Job.Prog, r.Calls[model].Comparisons
	var all []ranked
	for i := model; i < len(p.Calls); i++ {
		var found []mutate.Hint
		if i == model {
			found = mutate.Hints(p.Calls[i], usual)
		} else {
			found = mutate.MarkedHints(p.Calls[i], r.Calls[i].Comparisons, p.Calls[model], usual)
		}
		for _, hint := range found {
			all = append(all, ranked{call: p.Calls[i], hint: hint})
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for batch := range slices.Chunk(h.choose(all), hintsPerJob) {
		if queue := &h.ranks[batch[0].rank]; len(*queue) < maxPerRank {
			hinted := p.Only(slices.Repeat(prog.Mask{true}, model))
			for _, one := range batch[:min(len(batch), prog.MaxCalls-model)] {
				hinted.Calls = append(hinted.Calls, one.hint.Apply(one.call))
			}
			*queue = append(*queue, hinted)
		}
	}
}

// choose returns the best of some hints, the best first, and counts them as tried.
func (h *hints) choose(all []ranked) (chosen []ranked) {
	if h.tried == nil || len(h.tried) > maxHintsTried {
		h.tried = map[triedHint]uint8{}
	}
	key := func(call int, hint mutate.Hint) triedHint { return triedHint{call, hint.At, hint.Want, hint.Sure} }
	for i, one := range all {
		if all[i].rank = int(h.tried[key(anyCall, one.hint)]); !one.hint.Sure {
			all[i].rank += unsureRank + min(one.hint.Rivals/2, 2)
		}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return a.rank - b.rank })
	for _, one := range all {
		if own := key(one.call.Desc.ID, one.hint); one.rank < hintRanks && h.tried[own] < hintTries && len(chosen) < hintsPerJob*jobsPerInput {
			h.tried[own]++
			h.tried[key(anyCall, one.hint)]++
			chosen = append(chosen, one)
		}
	}
	return chosen
}

// next returns a job of the first ranks, or nil.
func (h *hints) next(ranks int) *job.Job {
	for rank := range ranks {
		if p, ok := popFrom(&h.mu, &h.ranks[rank]); ok {
			return &job.Job{Prog: p}
		}
	}
	return nil
}

// hint follows a good hint if there is one, and else collects an input's comparisons to get more.
func (c *Campaign) hint(engine *mutate.Engine, r *rand.Rand, has job.Features) *job.Job {
	if j := c.hints.next(urgentRanks); j != nil || !has.Comparisons {
		return j
	}
	work, ok := popFrom(&c.followUps.mu, &c.followUps.compares)
	if !ok {
		return c.hints.next(hintRanks)
	}
	return &job.Job{
		Prog: engine.Mark(r, work.Prog, work.call), Collect: job.Comparisons, Origin: "compare",
		Done: func(r *job.Result) { c.hints.add(r, work.call) },
	}
}
