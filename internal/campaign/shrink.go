package campaign

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// How many runs go to dropping calls, after the guesses from dependencies.
const removalBudget = 10

// shrinker looks for a small part of a candidate that has its signal.
type shrinker struct {
	*candidate
	run    func(kept prog.Mask) (*job.Result, error)
	kind   cover.Kind
	wanted cover.Set[cover.Signal]
	// unfinished is set if calls were left for want of runs.
	unfinished bool
}

// A trial is one run of some of the candidate's calls.
type trial struct {
	kept   prog.Mask
	call   int
	result *job.Result
	found  cover.Set[cover.Signal]
}

func (s *shrinker) try(kept prog.Mask) (trial, error) {
	t := trial{kept: kept, call: kept.Count(s.call)}
	var err error
	if t.result, err = s.run(kept); err == nil && ranWell(t.result) {
		t.found = s.kind.Found(s.wanted, t.result.Calls[t.call].Trace)
	}
	return t, err
}

// likelyFor marks a call, and those before it that bring an image: its file system lies under every later path.
func likelyFor(p *prog.Prog, call int) prog.Mask {
	likely := make(prog.Mask, len(p.Calls))
	for i, c := range p.Calls[:call+1] {
		likely[i] = i == call || c.Desc.Attrs.NoGenerate
	}
	return likely
}

// shrink returns errFlaky if none of the signal comes back.
func (s *shrinker) shrink(minimize bool) (trial, error) {
	n := len(s.prog.Calls)
	all := slices.Repeat(prog.Mask{true}, n)
	needed, likely := make(prog.Mask, n), likelyFor(s.prog, s.call)
	needed[s.call] = true
	for i := range s.prog.Calls {
		needed[i] = needed[i] || !minimize
		likely[i] = likely[i] || !minimize
		all[i] = needed[i] || i < s.call || s.blocked
	}
	needed = s.prog.WithSources(needed)
	all = s.prog.WithSources(all)

	// From the least to the most, stopping at the first that has everything. Most often that is the first.
	var best trial
	for _, kept := range slices.CompactFunc([]prog.Mask{s.prog.WithSources(likely), s.prog.WithNeighbours(likely, all), all}, slices.Equal) {
		t, err := s.try(kept)
		if err != nil {
			return t, err
		}
		if len(t.found) > len(best.found) {
			best = t
		}
		if len(best.found) == len(s.wanted) {
			break
		}
	}
	if len(best.found) == 0 {
		return best, errFlaky
	}
	s.wanted = best.found
	return s.dropCalls(best, needed)
}

// lesson sorts the calls before the candidate's that give it no resource: those that the best trial needed, and the rest.
func (s *shrinker) lesson(best trial) (needed, spare []*syzlang.Call) {
	sources := s.prog.WithSources(likelyFor(s.prog, s.call))
	for i, c := range s.prog.Calls[:s.call] {
		switch {
		case sources[i]:
		case !best.kept[i]:
			spare = append(spare, c.Desc)
		case !s.unfinished && best.result.Calls[best.kept.Count(i)].Outcome() != job.Failed:
			needed = append(needed, c.Desc)
		}
	}
	return needed, spare
}

// dropCalls tries to do without the calls that are not needed for certain, many at a time.
func (s *shrinker) dropCalls(best trial, needed prog.Mask) (_ trial, err error) {
	var spare []int
	for i := range needed {
		if best.kept[i] && !needed[i] {
			spare = append(spare, i)
		}
	}
	budget := removalBudget
	least.Of(spare, func(some []int) bool {
		kept := slices.Clone(needed)
		for _, i := range some {
			kept[i] = true
		}
		kept = s.prog.WithSources(kept)
		// Without any was the first guess.
		if len(some) == 0 || err != nil || slices.Equal(kept, best.kept) {
			return false
		}
		if s.unfinished = budget == 0; s.unfinished {
			return false
		}
		budget--
		var t trial
		if t, err = s.try(kept); err != nil || len(t.found) < len(s.wanted) {
			return false
		}
		best = t
		return true
	})
	return best, err
}
