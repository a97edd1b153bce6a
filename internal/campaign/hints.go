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
	hintRanks   = 8
	maxPerRank  = 2048
	maxPerInput = 96
	// The first ranks go before the comparisons of the next input.
	urgentRanks = 2
)

// hints holds the guesses from comparisons. There are many times more than can be run, so the
// comparisons that nobody has answered go first.
type hints struct {
	mu    sync.Mutex
	ranks [hintRanks][]hinted
	// tried counts by kind of call, and under anyCall for all together.
	tried map[triedHint]uint8
}

type hinted struct {
	prog *prog.Prog
	// The hint is for call, which is the input's call number model or a marked copy of it.
	model, call int
	hint        mutate.Hint
}

type triedHint struct {
	call int
	at   cover.Block
	want uint64
	sure bool
}

const anyCall = -1

// add ranks the hints of each call of a job that collected comparisons.
func (h *hints) add(r *job.Result, from int) {
	p, taken := r.Job.Prog, 0
	for call := len(r.Calls) - 1; call >= from; call-- {
		var found []mutate.Hint
		if made := r.Calls[call].Comparisons; call == from {
			found = mutate.Hints(p.Calls[call], made)
		} else {
			found = mutate.MarkedHints(p.Calls[call], made, p.Calls[from], r.Calls[from].Comparisons)
		}
		h.mu.Lock()
		if h.tried == nil || len(h.tried) > maxHintsTried {
			h.tried = map[triedHint]uint8{}
		}
		for _, hint := range found {
			own := triedHint{p.Calls[call].Desc.ID, hint.At, hint.Want, hint.Sure}
			all := own
			all.call = anyCall
			rank := int(h.tried[all])
			if !hint.Sure {
				rank += urgentRanks + min(hint.Rivals/2, 2)
			}
			if rank >= hintRanks || h.tried[own] >= hintTries || taken >= maxPerInput && !hint.Sure || len(h.ranks[rank]) == maxPerRank {
				continue
			}
			taken++
			h.tried[own]++
			h.tried[all]++
			h.ranks[rank] = append(h.ranks[rank], hinted{p, from, call, hint})
		}
		h.mu.Unlock()
	}
}

// next returns a job for a hint of the first ranks, or nil.
func (h *hints) next(ranks int) *job.Job {
	for rank := range ranks {
		if work, ok := popFrom(&h.mu, &h.ranks[rank]); ok {
			// Of the marked copies, only the one with the hint stays, in place of the call that it copies.
			kept := append(slices.Repeat(prog.Mask{true}, work.model), make(prog.Mask, work.call+1-work.model)...)
			kept[work.call] = true
			p := work.prog.Only(kept)
			return &job.Job{Prog: work.hint.Apply(p, len(p.Calls)-1)}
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
		Prog: engine.Mark(r, work.prog, work.call), Collect: job.Comparisons, Origin: "compare",
		Done: func(r *job.Result) { c.hints.add(r, work.call) },
	}
}
