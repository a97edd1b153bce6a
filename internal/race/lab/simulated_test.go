package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// scripted is a VM whose kernel is a function. Its boot has a list of the calls that were made.
type scripted func(r *job.Result, boot []string)

func (s scripted) Run(ctx context.Context, connect func(int) job.Client) error {
	var boot []string
	for c := connect(0); ctx.Err() == nil; {
		j := c.Next()
		if j == nil {
			time.Sleep(50 * time.Microsecond)
			continue
		}
		r := &job.Result{Job: j, Calls: make([]job.Call, len(j.Prog.Calls)), Accesses: &job.AccessLog{}}
		for _, call := range j.Prog.Calls {
			boot = append(boot, call.Desc.Name)
		}
		s(r, boot)
		if r.Ending == job.Lost {
			c.Down(&job.Outage{Cause: job.Reset, Running: j})
		}
		c.Deliver(r)
	}
	return nil
}

func labOf(s scripted) *Lab {
	frames := func(pc uint64) []symbols.Frame {
		return []symbols.Frame{{Function: fmt.Sprintf("f%x.isra.0", uint8(pc+1))}}
	}
	return &Lab{NewVM: func() job.Runner { return s }, Names: NewNames(frames, "")}
}

func theCase(t *testing.T) Case {
	c, err := ParseCase(builtin(), "x", []byte(aCase))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// reach makes the plan's access happen, and its peer come if it is held.
func reach(r *job.Result) {
	p := r.Job.Race
	if p.Mode != job.Trace {
		r.Accesses.Held = &job.Side{Access: job.Access{Spot: p.Hold, Addr: 100, Kind: job.Write}}
	}
	if p.Mode >= job.PeerFirst {
		r.Accesses.Met = []job.Side{{Access: job.Access{Spot: p.Peer}, Value: uint64(p.Mode)}}
	}
}

func TestHarmIsWhatNoSerialOrderDoes(t *testing.T) {
	peerIsFirst := func(j *job.Job) bool {
		return j.Race.Mode == job.PeerFirst || slices.Contains(j.Schedule, job.Order{First: j.Race.Peer.Call, Second: j.Race.Hold.Call})
	}
	choose := func(condition bool, a, b uint64) uint64 { return map[bool]uint64{true: a, false: b}[condition] }
	var total uint64
	var crashed bool
	for want, c := range map[string]struct {
		harm   finding.Harm
		kernel func(r *job.Result, forced bool)
	}{
		"The read sees 0x2 in one order and 0x3": {finding.NoDifference, func(r *job.Result, _ bool) {
			r.Calls[4].Value, r.Accesses.Final = choose(peerIsFirst(r.Job), 1, 2), new(choose(peerIsFirst(r.Job), 1, 2))
		}},
		"as with no order forced": {finding.NoDifference, func(r *job.Result, forced bool) {
			total++
			r.Calls[4].Value, r.Accesses.Final = total, new(choose(forced, 0xffff888000001000, 0xffff888000002000))
		}},
		"is left as 1. With one call after the other, that is 2 or 2": {finding.DamagedState, func(r *job.Result, forced bool) {
			r.Accesses.Final = new(choose(forced, 1, 2))
		}},
		"grows by 1": {finding.DamagedState, func(r *job.Result, forced bool) {
			total += choose(forced, 1, 2)
			r.Accesses.Final = new(total)
		}},
		`close returns "device or resource busy"`: {finding.ChangedBehaviour, func(r *job.Result, forced bool) {
			r.Calls[4].Errno = syscall.Errno(choose(forced, uint64(syscall.EBUSY), 0))
		}},
		// Each half is what one serial order gives, and the whole is neither's.
		"the output of close has, at byte 4,": {finding.ChangedBehaviour, func(r *job.Result, forced bool) {
			late := choose(peerIsFirst(r.Job), 1, 2)
			r.Calls[4].Output = [][]byte{{byte(choose(forced, 2, late)), 0, 0, 0, byte(late)}}
		}},
		"code runs that no other order reaches: f30": {finding.ChangedBehaviour, func(r *job.Result, forced bool) {
			r.Calls[1].Trace = []cover.Block{cover.Block(choose(forced, 0x30, 0x40))}
		}},
		"the kernel crashes: the machine reset": {finding.Corruption, func(r *job.Result, forced bool) { r.Ending = job.Ending(choose(forced, uint64(job.Lost), 0)) }},
		"crashes without the race":              {finding.Untested, func(r *job.Result, _ bool) { r.Ending = job.Lost }},
		"crashed once, and not again": {finding.Untested, func(r *job.Result, forced bool) {
			if forced && !crashed {
				r.Ending, crashed = job.Lost, true
			}
		}},
		"did not meet in every run": {finding.Untested, func(r *job.Result, _ bool) { r.Accesses.Met = nil }},
	} {
		l := labOf(func(r *job.Result, _ []string) {
			reach(r)
			c.kernel(r, r.Job.Race.Mode == job.PeerFirst)
		})
		if err := l.With(t.Context(), func(ctx context.Context, m *Machine) error {
			harm, evidence, err := l.Harm(ctx, m, Meeting{Job: theCase(t).Job})
			if harm != c.harm || !strings.Contains(evidence, want) {
				t.Errorf("got %s: %s\nwant %s: %s", harm, evidence, c.harm, want)
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryPlaceOfTheHeldCallIsASerialOrder(t *testing.T) {
	j := withPlan(theCase(t).Job, func(p *job.Plan) { p.Gate = 3 })
	j.Schedule = nil
	serial, _ := arms(j)
	for i, want := range [][]job.Order{{{First: 1, Second: 3}}, {{First: 3, Second: 1}, {First: 1, Second: 4}}, {{First: 4, Second: 1}}} {
		// The first order is that of the call after the held one.
		if len(serial) != 3 || !slices.Equal(serial[i].job.Schedule[1:], want) {
			t.Fatalf("order %d of %d is %v", i, len(serial), serial[i].job.Schedule)
		}
	}
}

func TestSeekFindsInlinedFunctionsAndCrashes(t *testing.T) {
	l := labOf(func(r *job.Result, _ []string) {
		r.Accesses.Accesses = []job.Access{
			{Spot: job.Spot{Site: 1, Call: 1}, Thread: 1, Addr: 8, Size: 1, Kind: job.Write}, {Spot: job.Spot{Site: 2, Call: 4}, Thread: 2, Addr: 8, Size: 1},
		}
		reach(r)
	})
	l.Names = NewNames(func(pc uint64) []symbols.Frame {
		return []symbols.Frame{{Function: []string{"f", "g"}[pc&1], Inlined: true}, {Function: "caller"}}
	}, "")
	if s, err := l.Seek(t.Context(), theCase(t), false); err != nil || s.Meeting == nil || s.Crash != nil {
		t.Errorf("got %+v, %v", s, err)
	}
	l = labOf(func(r *job.Result, _ []string) { r.Ending = job.Lost })
	if s, err := l.Seek(t.Context(), theCase(t), false); err != nil || s.Meeting != nil || s.Crash == nil {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAnAccessThatHasMovedIsFollowed(t *testing.T) {
	group := Group(theCase(t).Job)
	first, second := job.Spot{Site: 0x10, Call: 1}, job.Spot{Site: 0x20, Call: 4}
	for _, c := range []struct {
		seenAt, nowAt int
		anyOccurrence bool
		want          Match
	}{{3, 3, false, Exact}, {3, 5, false, Drift}, {9, 1, false, Stack}, {3, 3, true, ""}} {
		// The other call takes the holder's lock first, so only the first access can be held.
		l := labOf(func(r *job.Result, _ []string) {
			now := first
			now.Occurrence = c.nowAt
			r.Accesses.Accesses = []job.Access{{Spot: now, Thread: 1, Addr: 8, Size: 1, Kind: job.Write}, {Spot: second, Thread: 2, Addr: 8, Size: 1}}
			if r.Job.Race.Hold == now {
				reach(r)
			}
		})
		p := pair.Pair{First: pair.End{Spot: first, Started: 1}, Second: pair.End{Spot: second, Started: 2}}
		p.First.Occurrence = c.seenAt
		if err := l.With(t.Context(), func(ctx context.Context, m *Machine) error {
			verdicts, meetings, err := Attempts{Group: group, Timeline: pair.Timeline{Order: []int{1, 4}}, Pairs: []pair.Pair{p}, AnyOccurrence: c.anyOccurrence}.Run(ctx, m)
			if v := verdicts[0]; v.Match != c.want || !v.Seen || c.want != "" && meetings[0].Title(l.Names) != "data race in f10 / f20" {
				t.Errorf("%+v: got %+v", c, v)
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestReduceKeepsWhatAFreshKernelNeeds(t *testing.T) {
	for needed, want := range map[string]string{"dup": "0 3", "getpid": "0 5", "getuid": "1 3, after 1", "getgid": "none"} {
		c := theCase(t)
		other, err := ParseGroup(builtin(), strings.Replace(GroupText(c.History[0]), "gettid", "getuid", 1))
		if err != nil {
			t.Fatal(err)
		}
		c.History = slices.Insert(slices.Repeat(c.History, 20), 7, other)
		r, err := labOf(func(r *job.Result, boot []string) {
			if slices.Contains(boot, needed) {
				reach(r)
			}
		}).Reduce(t.Context(), c)
		got := "none"
		if r != nil {
			got = fmt.Sprint(len(r.History), len(r.Job.Prog.Calls))
			for _, j := range r.History {
				got += fmt.Sprint(", after ", len(j.Prog.Calls))
			}
		}
		if err != nil || got != want {
			t.Errorf("where %s is needed: got %s groups and calls, want %s: %v", needed, got, want, err)
		}
	}
}
