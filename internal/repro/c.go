package repro

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/csource"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/internal/vm"
)

func standalone(source []byte, title string) vm.Standalone {
	return vm.Standalone{Source: source, Linger: lingerFor(title)}
}

// InC returns a case for the C writer, with all the set-up that the executor has.
func (c Case) InC(release string) csource.Reproducer {
	r := csource.Reproducer{
		Title: c.Title, Kernel: release, Cmdline: c.Machine.Cmdline, CPUs: c.Machine.CPUs, Sandbox: c.Machine.Sandbox,
		Repeat: c.Repeat, Setup: csource.FullSetup,
	}
	for _, j := range c.Jobs {
		r.Steps = append(r.Steps, csource.Step{Prog: j.Prog, Credentials: j.Credentials})
	}
	return r
}

func (s *search) inC() csource.Reproducer {
	r := s.best.InC(s.Release)
	for i := range r.Steps {
		r.Steps[i].Blocked = s.blocked[i]
	}
	return r
}

// runC reports whether a C program gives the crash in a VM that boots for it.
func (s *search) runC(source []byte) bool {
	o, err := s.Lab.RunC(s.ctx, standalone(source, s.title))
	if o != nil && err == nil && len(s.best.Jobs) > 0 {
		// If it is another crash, these are the programs to start from.
		var history *job.History
		if history, err = job.NewHistory(); err == nil {
			for _, j := range s.best.Jobs {
				history.Add(j)
				o.Running = j
			}
			o.History = history.Finish()
		}
	}
	return s.judge(o, err) != nil
}

// tryC makes r the C reproducer if it gives the crash.
func (s *search) tryC(r csource.Reproducer) bool {
	source, err := s.best.WriteC(r)
	if err != nil && s.err == nil {
		s.err = err
	}
	for range s.runs {
		if s.isLate() || !s.announce("trying C in a VM") {
			break
		}
		start := s.Now()
		crashed := s.runC(source)
		if s.stored.Spend(s.Now().Sub(start)); crashed {
			s.stored.C, s.stored.HasC = source, true
			return true
		}
	}
	return false
}

// writeC finds the least set-up with which the best case crashes as C.
func (s *search) writeC() {
	for _, r := range guesses(s.inC()) {
		if s.tryC(r) {
			s.within(setupLimit, func() { s.shrinkSetup(r) })
			return
		}
	}
}

// guesses returns the ways to write a reproducer that has the full set-up, the plainest first.
func guesses(full csource.Reproducer) []csource.Reproducer {
	plain := full
	plain.Setup = csource.Likely(full.Steps)
	all := []csource.Reproducer{plain, full}
	// A new process has page faults, which allocate too, in other places than a worker has.
	for _, by := range []int{1, 2, -1, 3} {
		if shifted, changed := shiftFaults(plain, by); changed {
			all = append(all, shifted)
		}
	}
	if !full.Repeat {
		plain.Repeat, full.Repeat = true, true
		all = append(all, plain, full)
	}
	return all
}

func shiftFaults(r csource.Reproducer, by int) (_ csource.Reproducer, changed bool) {
	r.Steps = slices.Clone(r.Steps)
	for i := range r.Steps {
		r.Steps[i].Prog = r.Steps[i].Prog.Clone()
		for _, c := range r.Steps[i].Prog.Calls {
			if c.Props.FailNth > 0 && c.Props.FailNth+by > 0 {
				c.Props.FailNth, changed = c.Props.FailNth+by, true
			}
		}
	}
	return r, changed
}

func (s *search) shrinkSetup(r csource.Reproducer) {
	least.Of(r.Setup.Parts(), func(parts []csource.Setup) bool {
		r.Setup = 0
		for _, part := range parts {
			r.Setup |= part
		}
		return s.tryC(r)
	})
}

// measure runs the reproducer on fresh boots, going on from those that are stored.
func (s *search) measure() {
	for r := &s.stored; r.Boots < s.Boots && s.announce("measuring the rate, boot %d of %d", r.Boots+1, s.Boots); {
		var crashed bool
		if r.HasC {
			crashed = s.runC(r.C)
		} else {
			crashed = s.run(Trial{Jobs: s.best.feed(), Boot: true}) != nil
		}
		if s.err != nil {
			return
		}
		if r.Boots++; crashed {
			r.Crashes++
		}
	}
}

// insist tries the C in a loop if it has missed too often, and keeps the better of the two.
func (s *search) insist() {
	first := s.stored
	if s.err != nil || !first.HasC || first.Crashes*10 >= first.Boots*9 || s.best.Repeat || s.blocked == nil {
		return
	}
	r := s.inC()
	r.Repeat, r.Setup = true, csource.FullSetup
	if !s.tryC(r) {
		return
	}
	s.stored.Crashes, s.stored.Boots = 0, 0
	if s.measure(); s.err != nil || s.stored.Crashes <= first.Crashes {
		s.stored.C, s.stored.Crashes, s.stored.Boots = first.C, first.Crashes, first.Boots
	}
}
