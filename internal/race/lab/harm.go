package lab

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

// repeats is how often each arm runs. Only what is the same every time is compared.
const repeats = 3

const cutShort = "The experiment was cut short."

// An arm is one way to run a race's group.
type arm struct {
	name   string
	job    *job.Job
	trials []Trial
	// changes has how much each trial added to the final value, where the memory outlives the group.
	changes []uint64
}

// Harm forces both orders of a meeting, and compares them with the two calls run one after the other. A
// difference that one of those gives too is none: either call may come first in any case.
func (l *Lab) Harm(ctx context.Context, m *Machine, meeting Meeting) (finding.Harm, string, error) {
	if meeting.Met.Kind.Has(job.Free) {
		return finding.Corruption, fmt.Sprintf("The object of %d bytes was freed while the access, %d bytes into it, was pending.",
			meeting.Met.Size, meeting.Held.Addr-meeting.Met.Addr), nil
	}
	serial, forced := arms(meeting.Job)
	if err := runArms(ctx, m, slices.Concat(serial, forced)); err != nil {
		return finding.Untested, cutShort, err
	}
	if a, title := firstCrash(slices.Concat(serial, forced)); a != nil {
		return blameCrash(ctx, m, serial, a, title)
	}
	forced = slices.DeleteFunc(forced, func(a *arm) bool {
		return slices.ContainsFunc(a.trials, func(t Trial) bool { _, met := t.meeting(); return !met })
	})
	if len(forced) == 0 {
		return finding.Untested, "The accesses did not meet in every run of the experiment.", nil
	}
	if evidence := compareFinals(serial, forced); evidence != "" {
		return finding.DamagedState, evidence, nil
	}
	if evidence := cmp.Or(compareResults(serial, forced), l.compareCoverage(serial, forced)); evidence != "" {
		return finding.ChangedBehaviour, evidence, nil
	}
	return finding.NoDifference, describeValues(forced), nil
}

// arms also orders the calls after the pair, so that nothing but the pair differs.
func arms(j *job.Job) (serial, forced []*arm) {
	p := j.Race
	variant := func(name string, mode job.Mode, orders ...job.Order) *arm {
		v := withPlan(j, func(p *job.Plan) {
			if p.Mode = mode; mode == job.Observe {
				p.Gate = job.NoCall
			}
		})
		v.KeepOutput, v.Schedule = true, slices.Concat(j.Schedule, orders)
		return &arm{name: name, job: v}
	}
	own, theirs := j.SequenceOf(p.Hold.Call), j.SequenceOf(p.Peer.Call)
	isAwaited := slices.ContainsFunc(j.Schedule, func(o job.Order) bool { return o.First == p.Hold.Call })
	var after []job.Order
	if own < 0 || theirs < 0 || own == theirs || j.SequenceOf(p.Gate) != theirs || p.Gate > p.Peer.Call || isAwaited {
		serial = []*arm{variant("nothing held", job.Observe)}
	} else {
		ownFirst, ownEnd := j.Span(own)
		if p.Hold.Call+1 < ownEnd {
			after = append(after, job.Order{First: p.Peer.Call, Second: p.Hold.Call + 1})
		}
		if _, end := j.Span(theirs); p.Peer.Call+1 < end {
			after = append(after, job.Order{First: ownEnd - 1, Second: p.Peer.Call + 1})
		}
		// The held call may come before, between or after the calls that ran during its hold.
		for next := p.Gate; next <= p.Peer.Call+1; next++ {
			name, orders := "the held call first", slices.Clone(after)
			if next > p.Gate {
				name, orders = "the other call first", append(orders, job.Order{First: next - 1, Second: p.Hold.Call})
			}
			if next > p.Gate && p.Hold.Call > ownFirst {
				orders = append(orders, job.Order{First: p.Hold.Call - 1, Second: p.Gate})
			}
			if next <= p.Peer.Call {
				orders = append(orders, job.Order{First: p.Hold.Call, Second: next})
			}
			serial = append(serial, variant(name, job.Observe, orders...))
		}
	}
	return serial, []*arm{variant("the held access second", job.PeerFirst, after...), variant("the held access first", job.HolderFirst, after...)}
}

// runArms takes turns, so that whatever drifts with time differs within each arm. It stops at a crash.
func runArms(ctx context.Context, m *Machine, all []*arm) error {
	var last *job.AccessLog
	// The first round only warms up, and gives the value that the next starts from.
	for round := range repeats + 1 {
		var jobs []*job.Job
		// In a fixed order, what depends on the run before would seem to belong to the arm.
		order := slices.Clone(all)
		if round%2 == 0 && round > 0 {
			slices.Reverse(order)
		}
		for _, a := range order {
			jobs = append(jobs, a.job)
		}
		trials, err := m.Run(ctx, jobs...)
		if err != nil {
			return err
		}
		for i, t := range trials {
			a, log := order[i], t.Accesses
			if round > 0 || t.Crash != nil {
				a.trials = append(a.trials, t)
			}
			if round > 0 && log.Final != nil && last.Final != nil && log.Held.Addr == last.Held.Addr {
				a.changes = append(a.changes, *log.Final-*last.Final)
			}
			last = log
		}
		if a, _ := firstCrash(all); a != nil {
			break
		}
	}
	return nil
}

// blameCrash lays a crash to the race only if it comes again, on the new kernel, as the accesses meet and not otherwise.
func blameCrash(ctx context.Context, m *Machine, serial []*arm, crashed *arm, title string) (finding.Harm, string, error) {
	for _, a := range append(slices.Repeat(serial, repeats), slices.Repeat([]*arm{crashed}, repeats)...) {
		trials, err := m.Run(ctx, a.job)
		if err != nil {
			return finding.Untested, cutShort, err
		}
		_, met := trials[0].meeting()
		switch _, again := firstCrash([]*arm{{trials: trials}}); {
		case again != "" && !met:
			return finding.Untested, fmt.Sprintf("The kernel crashes without the race: %s.", again), nil
		case again == title:
			return finding.Corruption, fmt.Sprintf("With %s, the kernel crashes: %s. It does not with no order forced.", a.name, title), nil
		}
	}
	return finding.Untested, fmt.Sprintf("With %s, the kernel crashed once, and not again: %s.", crashed.name, title), nil
}

func firstCrash(among []*arm) (*arm, string) {
	for _, a := range among {
		for _, t := range a.trials {
			if t.Crash == nil {
				continue
			}
			if report, crashed := finding.OfOutage(t.Crash); crashed {
				return a, report.Title
			}
		}
	}
	return nil, ""
}
