package lab

import (
	"context"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/pair"
)

// Meeting is a confirmed race: one access came while the other was held.
type Meeting struct {
	// Job makes them meet.
	Job       *job.Job
	Held, Met job.Side
	// Before and Crash are those of the Trial.
	Before []string
	Crash  *job.Outage
}

// Family returns that of the two accesses.
func (m Meeting) Family() pair.Family { return pair.FamilyOf(m.Held.Site, m.Met.Site) }

// Title returns that of its finding.
func (m Meeting) Title(n *Names) string {
	return n.Title(m.Held.Site, m.Met.Site, m.Met.Kind.Has(job.Free))
}

// Meetings returns all that a trial shows, whichever peer its plan had awaited.
func (t Trial) Meetings() (all []Meeting) {
	for _, met := range t.Accesses.Met {
		j, plan := *t.Job, *t.Job.Race
		j.Done, j.Isolation, j.Race, plan.Peer = nil, job.AnyWorker, &plan, job.Spot{Site: met.Site, Call: met.Call}
		if met.Call == job.NoCall || t.Calls[met.Call].Status.Has(job.Blocked) {
			plan.Grace = max(plan.Grace, pair.Grace)
		}
		if met.Call == job.NoCall || j.SequenceOf(met.Call) >= 0 {
			all = append(all, Meeting{Job: &j, Held: *t.Accesses.Held, Met: met, Before: t.Before, Crash: t.Crash})
		}
	}
	return all
}

// meeting returns the one that its plan had awaited.
func (t Trial) meeting() (Meeting, bool) {
	for _, m := range t.Meetings() {
		if m.Met.Site == t.Job.Race.Peer.Site {
			return m, true
		}
	}
	return Meeting{}, false
}

// Match is how the held access was found again.
type Match string

// The matches: at the same occurrence, within maxDrift of it, or only by its site and stack.
const (
	Exact Match = "exact"
	Drift Match = "drift"
	Stack Match = "stack"
)

const maxDrift = 2

// Verdict is what came of a candidate.
type Verdict struct {
	// Match is set if it met.
	Match Match
	// Seen is set if its two accesses were made at all, to the same memory.
	Seen     bool
	Attempts int
}

// Attempts tries to make the pairs of one run meet.
type Attempts struct {
	Group    *job.Job
	Timeline pair.Timeline
	Pairs    []pair.Pair
	// AnyOccurrence holds the first access with the right site and stack, and looks no further.
	AnyOccurrence bool
	// Each, if set, sees every run, with its pairs.
	Each func(Trial, pair.Timeline, []pair.Pair)
}

type attempt struct {
	job   *job.Job
	match Match
}

// Run returns a verdict for each pair, and a meeting for each family that met, asked for or not.
func (a Attempts) Run(ctx context.Context, m *Machine) ([]Verdict, []Meeting, error) {
	verdicts, untried := make([]Verdict, len(a.Pairs)), make([][]attempt, len(a.Pairs))
	for i, p := range a.Pairs {
		for _, j := range pair.Schedules(a.Group, a.Timeline, p) {
			if a.AnyOccurrence {
				j.Race.Hold.Occurrence = 0
			}
			untried[i] = append(untried[i], attempt{j, Exact})
		}
	}
	var meetings []Meeting
	hasMet := func(f pair.Family) bool {
		return slices.ContainsFunc(meetings, func(m Meeting) bool { return m.Family() == f })
	}
	for {
		// A round has an attempt for each of some pairs: enough to keep the VM busy, and few enough to spare those that others confirm.
		const round = 8
		var jobs []*job.Job
		var owners []int
		for i, p := range a.Pairs {
			if len(untried[i]) > 0 && len(jobs) < round && !hasMet(p.Family()) {
				jobs, owners = append(jobs, untried[i][0].job), append(owners, i)
			}
		}
		trials, err := m.Run(ctx, jobs...)
		if err != nil || len(jobs) == 0 {
			return verdicts, meetings, err
		}
		for n, t := range trials {
			i := owners[n]
			untried[i] = append(a.judge(t, a.Pairs[i], untried[i][0], &verdicts[i]), untried[i][1:]...)
			for _, meeting := range t.Meetings() {
				if !hasMet(meeting.Family()) {
					meetings = append(meetings, meeting)
				}
			}
		}
	}
}

// judge notes what an attempt shows of its pair. It returns another if the access has moved to another occurrence.
func (a Attempts) judge(t Trial, p pair.Pair, made attempt, v *Verdict) []attempt {
	timeline, pairs := pair.Extract(t.Result)
	if a.Each != nil {
		a.Each(t, timeline, pairs)
	}
	v.Attempts++
	if _, met := t.meeting(); met {
		v.Match, v.Seen = made.match, true
		return nil
	}
	hold, now := made.job.Race.Hold, -1
	isHolder := func(s job.Spot) bool { return s.Site == hold.Site && s.Stack == hold.Stack && s.Call == hold.Call }
	for _, access := range t.Accesses.Accesses {
		if t.Accesses.Held == nil && isHolder(access.Spot) {
			now = access.Occurrence
		}
	}
	for _, again := range pairs {
		if again.Identity() != p.Identity() {
			continue
		}
		v.Seen = true
		for _, e := range []pair.End{again.First, again.Second} {
			if isHolder(e.Spot) {
				now = e.Occurrence
			}
		}
	}
	// A peer that waits for the holder's lock is no sign of missing state.
	v.Seen = v.Seen || t.Accesses.Excluded
	if now < 0 || now == hold.Occurrence || made.match != Exact || a.AnyOccurrence {
		return nil
	}
	moved := attempt{withPlan(made.job, func(p *job.Plan) { p.Hold.Occurrence = now }), Stack}
	if max(now-hold.Occurrence, hold.Occurrence-now) <= maxDrift {
		moved.match = Drift
	}
	return []attempt{moved}
}

// withPlan returns a copy of a job with a change to its plan.
func withPlan(j *job.Job, change func(*job.Plan)) *job.Job {
	changed, plan := *j, *j.Race
	changed.Race = &plan
	change(&plan)
	return &changed
}
