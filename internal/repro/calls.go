package repro

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/prog"
)

// position names a call of a case.
type position struct{ job, call int }

func (c Case) positions() []position {
	var all []position
	for i, j := range c.Jobs {
		for call := range j.Prog.Calls {
			all = append(all, position{i, call})
		}
	}
	return all
}

func (c Case) only(kept []position) Case {
	var jobs []*job.Job
	for i, j := range c.Jobs {
		mask := make(prog.Mask, len(j.Prog.Calls))
		for call := range mask {
			mask[call] = slices.Contains(kept, position{i, call})
		}
		if part := *j; slices.Contains(mask, true) {
			part.Prog = j.Prog.Only(mask)
			// Sequences and schedules count calls. A group's are what makes it crash.
			if j.Race != nil {
				part = *j.Only(mask)
			} else if slices.Contains(mask, false) {
				part.Sequences, part.Schedule = nil, nil
			}
			jobs = append(jobs, &part)
		}
	}
	c.Jobs = jobs
	return c
}

func (s *search) tryCalls(c Case) bool {
	return len(c.Jobs) > 0 && s.announce("minimizing calls") && s.try(c)
}

// shrinkCalls guesses from the call that crashed, and then tries to do without each that is left.
func (s *search) shrinkCalls() {
	if last := len(s.best.Jobs) - 1; s.culprit >= 0 && len(s.best.Jobs[last].Sequences) == 0 {
		p := s.best.Jobs[last].Prog
		needed := make(prog.Mask, len(p.Calls))
		needed[s.culprit] = true
		needed = p.WithSources(needed)
		before := slices.Repeat(prog.Mask{true}, s.culprit+1)
		for _, guess := range []prog.Mask{needed, p.WithNeighbours(needed, before), before} {
			if guess.Count(len(p.Calls)) < len(p.Calls) && s.tryCalls(s.best.with(last, p.Only(guess))) {
				break
			}
		}
	}
	base := s.best
	least.Of(base.positions(), func(kept []position) bool {
		return s.tryCalls(base.only(kept))
	})
	for _, at := range slices.Backward(s.best.positions()) {
		if p := bypass(s.best.Jobs[at.job].Prog, at.call); p != nil {
			s.tryCalls(s.best.with(at.job, p))
		}
	}
	for i := range s.best.Jobs {
		for more := len(s.best.Jobs[i].Sequences) == 0; more; {
			more = s.tryMerges(i)
		}
	}
}

// tryMerges reports whether job i can do with one resource where it had two.
func (s *search) tryMerges(i int) bool {
	p := s.best.Jobs[i].Prog
	for late, b := range p.Calls {
		for early, a := range p.Calls[:late] {
			if a.Ret == prog.NoVar || b.Ret == prog.NoVar || a.Desc != b.Desc {
				continue
			}
			for _, merged := range []*prog.Prog{replace(p, late, early), replace(p, early, late)} {
				if merged.Validate() == nil && s.tryCalls(s.best.with(i, merged)) {
					return true
				}
			}
		}
	}
	return false
}

// replace returns p with the result of the call kept in place of that of the call dropped. The calls that used it too
// soon for that go too: a descriptor that was closed and used again stood for the next one that was opened.
func replace(p *prog.Prog, dropped, kept int) *prog.Prog {
	p = p.Clone()
	stays := slices.Repeat(prog.Mask{true}, len(p.Calls))
	stays[dropped] = false
	for i, c := range p.Calls {
		c.Uses(func(a *prog.Res) {
			if a.Use == p.Calls[dropped].Ret {
				a.Use, stays[i] = p.Calls[kept].Ret, i > kept
			}
		})
	}
	return p.Only(stays)
}

// dropSpareCalls tries to do without each call once more, from the last, which frees those that only served it.
func (s *search) dropSpareCalls() {
	base := s.best
	kept := base.positions()
	for i := len(kept) - 1; i >= 0; i-- {
		if rest := slices.Concat(kept[:i], kept[i+1:]); s.tryCalls(base.only(rest)) {
			kept = rest
		}
	}
}

// bypass returns p without a call such as dup, whose result is replaced by a resource that it takes,
// or nil if call i is not of that kind.
func bypass(p *prog.Prog, i int) *prog.Prog {
	taken := prog.NoVar
	p.Calls[i].Uses(func(a *prog.Res) {
		if ret := p.Calls[i].Desc.Ret; taken == prog.NoVar && ret != nil && (ret.Resource.Is(a.Of.Resource) || a.Of.Resource.Is(ret.Resource)) {
			taken = a.Use
		}
	})
	if taken == prog.NoVar {
		return nil
	}
	made, p := p.Calls[i].Ret, p.Clone()
	for _, c := range p.Calls[i+1:] {
		c.Uses(func(a *prog.Res) {
			if a.Use == made {
				a.Use = taken
			}
		})
	}
	if p.Remove(i); p.Validate() != nil {
		return nil
	}
	return p
}

// join tries the programs as one, and else each in a process of its own, which is what C can do.
func (s *search) join() {
	if len(s.best.Jobs) == 1 {
		return
	}
	apart := s.best.clone()
	joined := &prog.Prog{Target: s.Target}
	for _, j := range apart.Jobs {
		j.Isolation = job.FreshWorker
		joined.Calls = append(joined.Calls, renumbered(j.Prog, joined.NextVar()).Calls...)
	}
	one := Case{Jobs: []*job.Job{{Prog: joined}}, Repeat: s.best.Repeat}
	if joined.Validate() == nil && s.tryCalls(one) || s.tryCalls(apart) {
		s.shrinkCalls()
	}
}

// renumbered returns a copy of p whose variables come after base.
func renumbered(p *prog.Prog, base prog.Var) *prog.Prog {
	p = p.Clone()
	shift := func(v *prog.Var) {
		if *v != prog.NoVar {
			*v += base
		}
	}
	for _, c := range p.Calls {
		shift(&c.Ret)
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if res, ok := a.(*prog.Res); ok {
				shift(&res.Use)
				shift(&res.Def)
			}
			return true
		})
	}
	return p
}
