package lab

import (
	"context"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/least"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/prog"
)

const (
	// Tries is how often a replay runs its group. Under emulation, the first run is spent on translating the code.
	Tries = 5
	// A replay is in no hurry.
	patientHold, patientGrace = 200 * time.Millisecond, 10 * time.Millisecond
)

func patient(j *job.Job) *job.Job {
	return withPlan(j, func(p *job.Plan) {
		if p.Limit = max(p.Limit, patientHold); p.Grace > 0 {
			p.Grace = max(p.Grace, patientGrace)
		}
	})
}

// meet runs a job until its accesses meet, and returns how many runs that took, or zero.
func meet(ctx context.Context, m *Machine, j *job.Job, tries int) (Meeting, int, error) {
	for n := 1; n <= tries; n++ {
		trials, err := m.Run(ctx, j)
		if err != nil {
			return Meeting{}, 0, err
		}
		if trials[0].Ending == job.Invalid {
			return Meeting{}, 0, trials[0].Err
		}
		if meeting, met := trials[0].meeting(); met {
			return meeting, n, nil
		}
	}
	return Meeting{}, 0, nil
}

// Replay runs a case on a fresh kernel. If the accesses meet, it then calls more, unless that is nil.
func (l *Lab) Replay(ctx context.Context, c Case, more func(context.Context, *Machine, Meeting) error) (met bool, err error) {
	err = l.With(ctx, func(ctx context.Context, m *Machine) error {
		if _, err := m.Run(ctx, c.History...); err != nil {
			return err
		}
		meeting, runs, err := meet(ctx, m, c.Job, Tries)
		if met = runs > 0; !met || more == nil {
			return err
		}
		return more(ctx, m, meeting)
	})
	return met, err
}

// Reduced is a case that has met on a fresh kernel, with what is known of it there.
type Reduced struct {
	Case
	Report *finding.RaceReport
}

// Reduce returns the least of a case that still meets on a fresh kernel, and does as much harm. It returns nil if even the whole does not meet.
func (l *Lab) Reduce(ctx context.Context, c Case) (r *Reduced, err error) {
	c.Job = patient(c.Job)
	history := c.History
	shrink := func(ctx context.Context, m *Machine, meeting Meeting) (err error) {
		r = &Reduced{Case: c}
		r.Job, r.Report, err = l.shrink(ctx, m, c, meeting)
		return err
	}
	c.History = nil
	met, err := l.Replay(ctx, c, shrink)
	if err == nil && !met && len(history) > 0 {
		if c.History, err = l.leastHistory(ctx, c, history); c.History != nil {
			_, err = l.Replay(ctx, c, shrink)
		}
	}
	if err != nil || r == nil {
		return nil, err
	}
	// A call may have seemed needless only because its earlier runs had left something behind.
	if len(r.Job.Prog.Calls) < len(c.Job.Prog.Calls) {
		if met, err = l.Replay(ctx, r.Case, nil); !met {
			r.Case = c
		}
	}
	return r, err
}

// leastHistory returns nil if all of it is not enough.
func (l *Lab) leastHistory(ctx context.Context, c Case, history []*job.Job) (_ []*job.Job, err error) {
	// Each question is a boot.
	boots := 48
	enough := func(some []*job.Job) (met bool) {
		if boots--; err == nil && len(some) > 0 && boots >= 0 {
			c.History = some
			met, err = l.Replay(ctx, c, nil)
		}
		return met
	}
	if !enough(history) {
		return nil, err
	}
	history = slices.Clone(least.Of(history, enough))
	for i, group := range history {
		calls := make([]int, len(group.Prog.Calls))
		for n := range calls {
			calls[n] = n
		}
		least.Of(calls, func(some []int) bool {
			mask, tried := make(prog.Mask, len(calls)), slices.Clone(history)
			for _, n := range some {
				mask[n] = true
			}
			if tried[i] = group.Only(group.Prog.WithSources(mask)); len(some) == 0 || !enough(tried) {
				return false
			}
			history[i] = tried[i]
			return true
		})
	}
	return history, err
}

// shrink takes calls out of a group that has met on a machine.
func (l *Lab) shrink(ctx context.Context, m *Machine, c Case, whole Meeting) (*job.Job, *finding.RaceReport, error) {
	var err error
	// try returns nil unless the accesses meet. A kernel that they have wrecked is replaced, and needs the history again.
	try := func(j *job.Job) *Meeting {
		if err == nil && m.isFresh() {
			_, err = m.Run(ctx, c.History...)
		}
		if err != nil {
			return nil
		}
		meeting, runs, failed := meet(ctx, m, j, 2)
		if err = failed; runs == 0 {
			return nil
		}
		return &meeting
	}
	judge := func(meeting Meeting) *finding.RaceReport {
		report := l.Names.Describe(meeting)
		if err == nil && m.isFresh() && !meeting.Met.Kind.Has(job.Free) {
			_, err = m.Run(ctx, c.History...)
		}
		if err == nil {
			report.Harm, report.Evidence, err = l.Harm(ctx, m, meeting)
		}
		return report
	}
	reduce := func(good func(Meeting) bool) Meeting {
		best := whole
		least.Of(optionalCalls(c.Job), func(some []int) bool {
			meeting := try(only(c.Job, some))
			if meeting == nil || !good(*meeting) {
				return false
			}
			best = *meeting
			return true
		})
		return best
	}
	before := judge(whole)
	small := reduce(func(Meeting) bool { return true })
	report := judge(small)
	if report.Harm.Rank() < before.Harm.Rank() {
		report = before
		small = reduce(func(meeting Meeting) bool {
			tried := judge(meeting)
			if tried.Harm.Rank() < before.Harm.Rank() {
				return false
			}
			report = tried
			return true
		})
	}
	return small.Job, report, err
}

// optionalCalls are all but those of the two accesses, and those that make their resources.
func optionalCalls(j *job.Job) (calls []int) {
	for i, needed := range j.Prog.WithSources(ofAccesses(j)) {
		if !needed {
			calls = append(calls, i)
		}
	}
	return calls
}

func ofAccesses(j *job.Job) prog.Mask {
	mask := make(prog.Mask, len(j.Prog.Calls))
	for i := range mask {
		mask[i] = i == j.Race.Hold.Call || i == j.Race.Peer.Call
	}
	return mask
}

func only(j *job.Job, optional []int) *job.Job {
	mask := ofAccesses(j)
	for _, i := range optional {
		mask[i] = true
	}
	return j.Only(j.Prog.WithSources(mask))
}

// Sought is what a kernel makes of a case.
type Sought struct {
	// Meeting is nil if the race is gone.
	Meeting *Meeting
	// Missing are those of its two functions that did not run.
	Missing []string
	// Crash is the first, if the kernel did not survive.
	Crash *job.Outage
}

// Seek looks for a case's race on a kernel whose addresses may be others. It finds the pairs of the two functions anew.
func (l *Lab) Seek(ctx context.Context, c Case, sameBuild bool) (s Sought, err error) {
	s.Missing = Functions(c.Title)
	watched := *l
	watched.Crashed = func(o *job.Outage) {
		if _, crashed := finding.OfOutage(o); crashed && s.Crash == nil {
			s.Crash = o
		}
	}
	err = watched.With(ctx, func(ctx context.Context, m *Machine) error {
		if _, err := m.Run(ctx, c.History...); err != nil {
			return err
		}
		if sameBuild {
			if meeting, runs, err := meet(ctx, m, c.Job, Tries); err != nil || runs > 0 {
				s.Meeting = &meeting
				return err
			}
		}
		serial, _ := arms(c.Job)
		for round := range 2 * Tries {
			probe := Group(c.Job)
			if i := round % (len(serial) + 1); i < len(serial) {
				probe.Schedule = serial[i].job.Schedule
			}
			if err := l.seekIn(ctx, m, c.Title, probe, &s); err != nil || s.Meeting != nil {
				return err
			}
		}
		return nil
	})
	return s, err
}

func (l *Lab) seekIn(ctx context.Context, m *Machine, title string, probe *job.Job, s *Sought) error {
	trials, err := m.Run(ctx, probe)
	if err != nil {
		return err
	}
	if trials[0].Ending == job.Invalid {
		return trials[0].Err
	}
	l.crossOff(trials[0], s)
	timeline, pairs := pair.Extract(trials[0].Result)
	pairs = slices.DeleteFunc(pairs, func(p pair.Pair) bool { return !l.Names.mayBe(title, p.First.Site, p.Second.Site) })
	each := func(t Trial, _ pair.Timeline, _ []pair.Pair) { l.crossOff(t, s) }
	_, meetings, err := Attempts{Group: probe, Timeline: timeline, Pairs: pairs, Each: each}.Run(ctx, m)
	for _, meeting := range meetings {
		if l.Names.mayBe(title, meeting.Held.Site, meeting.Met.Site) {
			s.Meeting = &meeting
		}
	}
	return err
}

// crossOff takes the functions that ran, inlined or not, off the missing ones. KCOV does not see kernel threads.
func (l *Lab) crossOff(t Trial, s *Sought) {
	see := func(site job.Site) {
		for _, p := range l.Names.places(site) {
			s.Missing = slices.DeleteFunc(s.Missing, func(name string) bool { return name == p.Function })
		}
	}
	for _, a := range t.Accesses.Accesses {
		see(a.Site)
	}
	for _, c := range t.Calls {
		for _, b := range c.Trace {
			see(job.Site(b.PC()))
		}
	}
}
