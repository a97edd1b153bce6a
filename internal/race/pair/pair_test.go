package pair

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// Call 0 is the set-up, 1 to 3 are one sequence, and 4 to 6 the other.
func group() *job.Job {
	return &job.Job{Prog: &prog.Prog{Calls: make([]*prog.Call, 7)}, Sequences: []job.Sequence{{Calls: 3}, {Calls: 3, CPU: 1}}}
}

func access(site job.Site, call int, addr uint64, size uint32, kind job.Kind, locks ...job.Lock) job.Access {
	return job.Access{Spot: job.Spot{Site: site, Call: call}, Thread: uint32(call + 2), Addr: addr, Size: size, Kind: kind, Locks: locks}
}

func run(accesses ...job.Access) *job.Result {
	for i := range accesses {
		accesses[i].At = time.Duration(i)
	}
	return &job.Result{Job: group(), Calls: make([]job.Call, 7), Accesses: &job.AccessLog{Accesses: accesses}}
}

func TestWhatIsAPair(t *testing.T) {
	const free = job.Write | job.Free
	write, lock, shared := access(1, 1, 100, 4, job.Write), job.Lock{Addr: 9}, job.Lock{Addr: 9, Shared: true}
	for name, c := range map[string]struct {
		accesses []job.Access
		want     []Family
	}{
		"a write and a read":    {[]job.Access{write, access(2, 4, 103, 1, 0)}, []Family{{1, 2}}},
		"neighbours":            {[]job.Access{write, access(2, 4, 104, 1, 0), access(3, 4, 96, 4, 0)}, nil},
		"two reads":             {[]job.Access{access(1, 1, 100, 4, 0), access(2, 4, 100, 4, 0)}, nil},
		"one sequence":          {[]job.Access{write, access(2, 2, 100, 4, 0)}, nil},
		"a kernel thread":       {[]job.Access{write, access(2, job.NoCall, 100, 4, 0)}, []Family{{1, 2}}},
		"one is marked":         {[]job.Access{write, access(2, 4, 100, 4, job.Marked)}, []Family{{1, 2}}},
		"both are marked":       {[]job.Access{access(1, 1, 100, 4, job.Write|job.Marked), access(2, 4, 100, 4, job.Marked)}, nil},
		"a common lock":         {[]job.Access{access(1, 1, 100, 4, job.Write, lock), access(2, 4, 100, 4, 0, shared)}, nil},
		"two readers of a lock": {[]job.Access{access(1, 1, 100, 4, job.Write, shared), access(2, 4, 100, 4, 0, shared)}, []Family{{1, 2}}},
		"a free in between":     {[]job.Access{write, access(3, 1, 64, 64, free), access(2, 4, 100, 4, 0)}, nil},
		"the last use is freed": {[]job.Access{access(1, 1, 120, 4, 0), access(2, 1, 100, 4, job.Marked), access(3, 4, 64, 64, free)}, []Family{{2, 3}}},
		"only the first free":   {[]job.Access{write, access(2, 4, 64, 64, free), access(3, 4, 64, 64, free)}, []Family{{1, 2}}},
		"a free under the lock": {[]job.Access{access(1, 1, 100, 4, 0, lock), access(2, 4, 64, 64, free, lock)}, nil},
	} {
		_, pairs := Extract(run(c.accesses...))
		var got []Family
		for _, p := range pairs {
			got = append(got, p.Family())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

var anyAccess = rapid.Custom(func(t *rapid.T) job.Access {
	number := func(least, most int) int { return rapid.IntRange(least, most).Draw(t, "") }
	call := rapid.SampledFrom([]int{job.NoCall, 1, 2, 3, 4, 5, 6}).Draw(t, "call")
	return access(job.Site(number(1, 6)), call, uint64(number(100, 120)), uint32(number(1, 12)), job.Kind(number(0, 3)))
})

func TestTheSweepFindsTheClosestOfEveryPair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := run(rapid.SliceOfN(anyAccess, 0, 40).Draw(t, "accesses")...)
		want, got := map[Family]time.Duration{}, map[Family]time.Duration{}
		for i, a := range r.Accesses.Accesses {
			for _, b := range r.Accesses.Accesses[i+1:] {
				apart := a.Call != b.Call && (a.Call == job.NoCall || r.Job.SequenceOf(a.Call) != r.Job.SequenceOf(b.Call))
				conflict := end(&a) > b.Addr && end(&b) > a.Addr && (a.Kind | b.Kind).Has(job.Write) && !(a.Kind & b.Kind).Has(job.Marked)
				if old, known := want[FamilyOf(a.Site, b.Site)]; apart && conflict && (!known || b.At-a.At < old) {
					want[FamilyOf(a.Site, b.Site)] = b.At - a.At
				}
			}
		}
		_, pairs := Extract(r)
		for _, p := range pairs {
			got[p.Family()] = p.Gap
		}
		if !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestSchedulesRepeatWhatWasSeen(t *testing.T) {
	timeline, pairs := Extract(run(access(7, 4, 8, 1, 0), access(8, 1, 8, 1, 0), access(1, 2, 100, 4, job.Write), access(9, 5, 8, 1, 0), access(2, 6, 100, 4, 0)))
	all := Schedules(group(), timeline, pairs[0])
	want := []struct {
		held, gate int
		orders     []job.Order
	}{
		{2, 5, []job.Order{{First: 4, Second: 1}}},
		{6, 2, []job.Order{{First: 4, Second: 1}, {First: 1, Second: 5}}},
		{2, 6, []job.Order{{First: 4, Second: 1}, {First: 1, Second: 5}, {First: 5, Second: 2}}},
	}
	if len(all) != len(want) {
		t.Fatalf("got %d schedules", len(all))
	}
	for i, j := range all {
		if j.Race.Hold.Call != want[i].held || j.Race.Gate != want[i].gate || !slices.Equal(j.Schedule, want[i].orders) || j.Race.Grace != 0 {
			t.Errorf("schedule %d is %+v and %v", i, j.Race, j.Schedule)
		}
	}
}

// No call waits for one that is held or gated, which would stall the job until its limit.
func TestNoScheduleWaitsForItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		accesses := rapid.SliceOfN(anyAccess, 0, 30).Draw(t, "accesses")
		// A sequence makes its calls in order.
		next := []int{1, 4}
		for i, a := range accesses {
			if s := group().SequenceOf(a.Call); s >= 0 {
				next[s] = max(next[s], a.Call)
				accesses[i].Call = next[s]
			}
		}
		timeline, pairs := Extract(run(accesses...))
		for _, p := range pairs {
			if !p.Fits(group(), timeline) {
				t.Fatalf("%+v does not fit", p)
			}
			for _, j := range Schedules(group(), timeline, p) {
				for _, o := range j.Schedule {
					for _, late := range []int{j.Race.Hold.Call, j.Race.Gate} {
						if j.SequenceOf(o.First) == j.SequenceOf(late) && o.First >= late {
							t.Fatalf("%+v has %v", j.Race, j.Schedule)
						}
					}
				}
			}
		}
	})
}
