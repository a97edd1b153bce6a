package lab

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

// repeats is how often each arm runs. Only what is the same every time is compared.
const repeats = 3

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
		return finding.Untested, "The experiment was cut short.", err
	}
	if a, title := firstCrash(serial); a != nil {
		return finding.Untested, fmt.Sprintf("The kernel crashes with no order forced: %s.", title), nil
	}
	if a, title := firstCrash(forced); a != nil {
		return finding.Corruption, fmt.Sprintf("With %s, the kernel crashed: %s. It does not with one call after the other.", a.name, title), nil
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
		peerFirst := append(slices.Clone(after), job.Order{First: p.Peer.Call, Second: p.Hold.Call})
		if p.Hold.Call > ownFirst {
			peerFirst = append(peerFirst, job.Order{First: p.Hold.Call - 1, Second: p.Gate})
		}
		serial = []*arm{
			variant("the held call first", job.Observe, append(slices.Clone(after), job.Order{First: p.Hold.Call, Second: p.Gate})...),
			variant("the other call first", job.Observe, peerFirst...),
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

// steady returns the one value of all repeats, if there is one.
func steady[T comparable](values []T) (one T, ok bool) {
	if len(values) < repeats || slices.ContainsFunc(values, func(v T) bool { return v != values[0] }) {
		return one, false
	}
	return values[0], true
}

// steadyIn returns that of each arm, if every arm has one.
func steadyIn[T comparable](all []*arm, of func(*arm) []T) (each []T, ok bool) {
	for _, a := range all {
		one, ok := steady(of(a))
		if !ok {
			return nil, false
		}
		each = append(each, one)
	}
	return each, true
}

func compareFinals(serial, forced []*arm) string {
	// Where an object lies changes by itself.
	const pointers, smallNegatives = 0xffff800000000000, 0xffffffffffff0000
	finals := func(a *arm) (values []uint64) {
		for _, t := range a.trials {
			if v := t.Accesses.Final; v != nil && (*v < pointers || *v >= smallNegatives) {
				values = append(values, *v)
			}
		}
		return values
	}
	// With one serial order, the other may be just what was forced.
	if len(serial) < 2 {
		return ""
	}
	all := slices.Concat(serial, forced)
	how := "is left as"
	values, ok := steadyIn(all, finals)
	if !ok {
		how = "grows by"
		values, _ = steadyIn(all, func(a *arm) []uint64 { return a.changes[:min(len(a.changes), len(finals(a)))] })
	}
	for i := len(serial); i < len(values); i++ {
		if !slices.Contains(values[:len(serial)], values[i]) {
			return fmt.Sprintf("With %s, the memory %s %d. With one call after the other, that is %d or %d.",
				all[i].name, how, int64(values[i]), int64(values[0]), int64(values[1]))
		}
	}
	return ""
}

// A fact is one thing that a call gave back: its result, or a word of its output.
type fact struct{ call, buffer, word int }

const theResult = -1

func factsOf(t Trial) (order []fact, values map[fact]string) {
	values = map[fact]string{}
	add := func(f fact, value string) { order, values[f] = append(order, f), value }
	for i, c := range t.Calls {
		if add(fact{i, theResult, 0}, fmt.Sprint(int64(c.Value))); c.Errno != 0 {
			values[fact{i, theResult, 0}] = fmt.Sprintf("%q", c.Errno)
		}
		for n, output := range c.Output {
			word := 0
			for chunk := range slices.Chunk(output, 4) {
				add(fact{i, n, word}, fmt.Sprint(binary.LittleEndian.Uint32(append(chunk, 0, 0, 0))))
				word++
			}
		}
	}
	return order, values
}

// compareResults looks for an order whose results, taken together, are those of no serial one.
func compareResults(serial, forced []*arm) string {
	all := slices.Concat(serial, forced)
	var order []fact
	seen := map[*arm][]map[fact]string{}
	for _, a := range all {
		for _, t := range a.trials {
			some, values := factsOf(t)
			if seen[a] = append(seen[a], values); len(some) > len(order) {
				order = some
			}
		}
	}
	// With no second serial order, only the two forced ones can be compared.
	if len(serial) < 2 {
		all, serial = forced, forced[:1]
	}
	for i := len(serial); i < len(all); i++ {
		var unlike []string
		for s := range serial {
			for _, f := range order {
				values, ok := steadyIn(all, func(a *arm) (values []string) {
					for _, one := range seen[a] {
						values = append(values, cmp.Or(one[f], "nothing"))
					}
					return values
				})
				if ok && values[i] != values[s] {
					unlike = append(unlike, fmt.Sprintf("%s %s, where with %s that is %s", f.describe(all[i].job), values[i], serial[s].name, values[s]))
					break
				}
			}
		}
		if len(unlike) == len(serial) {
			return fmt.Sprintf("With %s, %s.", all[i].name, strings.Join(unlike, "; and "))
		}
	}
	return ""
}

func (f fact) describe(j *job.Job) string {
	name := j.Prog.Calls[f.call].Desc.Name
	if f.buffer == theResult {
		return name + " returns"
	}
	return fmt.Sprintf("the output of %s has, at byte %d,", name, 4*f.word)
}

// compareCoverage looks for code that the two calls always run in one forced order, and never otherwise.
func (l *Lab) compareCoverage(serial, forced []*arm) string {
	blocksOf := func(t Trial) (blocks []cover.Block) {
		for _, call := range []int{t.Job.Race.Hold.Call, t.Job.Race.Peer.Call} {
			if call != job.NoCall {
				blocks = append(blocks, t.Calls[call].Trace...)
			}
		}
		return blocks
	}
	if len(forced) < 2 {
		return ""
	}
	for _, a := range forced {
		times := map[cover.Block]int{}
		for _, other := range slices.Concat(serial, forced) {
			for _, t := range other.trials {
				for _, b := range cover.NewSet(blocksOf(t)) {
					if other == a {
						times[b]++
					} else {
						times[b] -= repeats
					}
				}
			}
		}
		for _, b := range blocksOf(a.trials[0]) {
			if times[b] == repeats {
				return fmt.Sprintf("With %s, the results are the same, but code runs that no other order reaches: %v.", a.name, l.Names.own(job.Site(b.PC())))
			}
		}
	}
	return ""
}

func describeValues(forced []*arm) string {
	const same = "Results, coverage and the memory's final value are as with no order forced."
	if len(forced) < 2 {
		return "Only one order could be forced. " + same
	}
	read, ok := steadyIn(forced, func(a *arm) (values []uint64) {
		for _, t := range a.trials {
			if m, _ := t.meeting(); !m.Held.Kind.Has(job.Write) {
				values = append(values, m.Held.Value)
			} else if !m.Met.Kind.Has(job.Write) {
				values = append(values, m.Met.Value)
			}
		}
		return values
	})
	if ok && read[0] != read[1] {
		return fmt.Sprintf("The read sees %#x in one order and %#x in the other. %s", read[0], read[1], same)
	}
	return same
}
