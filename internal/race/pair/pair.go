// Package pair finds May Race Pairs in the accesses of a run, and says how to make one meet. It does no I/O.
package pair

import (
	"cmp"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// End is one access of a pair.
type End struct {
	job.Spot
	Kind job.Kind `json:"kind"`
	// Started is how many calls of the Timeline had started by then.
	Started int `json:"started"`
}

// Pair is two accesses that conflict, of different threads that hold no lock in common.
type Pair struct {
	First  End           `json:"first"`
	Second End           `json:"second"`
	Gap    time.Duration `json:"gap"`
}

// Family is the two sites of a pair, the lower first.
type Family [2]job.Site

// FamilyOf returns that of two sites in any order.
func FamilyOf(a, b job.Site) Family { return Family{min(a, b), max(a, b)} }

// Identity tells pairs of one family apart, by their stacks.
type Identity struct {
	Family Family
	Stacks [2]uint32
}

func identify(a, b job.Spot) Identity {
	if a.Site > b.Site || a.Site == b.Site && a.Stack > b.Stack {
		a, b = b, a
	}
	return Identity{Family{a.Site, b.Site}, [2]uint32{a.Stack, b.Stack}}
}

// Family returns the pair's.
func (p Pair) Family() Family { return FamilyOf(p.First.Site, p.Second.Site) }

// Identity returns the pair's.
func (p Pair) Identity() Identity { return identify(p.First.Spot, p.Second.Spot) }

// IsFree reports whether the pair is a use that a free follows.
func (p Pair) IsFree() bool { return p.Second.Kind.Has(job.Free) }

// Timeline is how the calls of a run went.
type Timeline struct {
	// Order has the calls that made an access, as they started.
	Order   []int     `json:"order"`
	Blocked prog.Mask `json:"blocked"`
}

// maxOpen bounds the accesses that each is compared with, and so the time that a hot word takes.
const maxOpen = 256

// extractor holds accesses by their index in the log, which is their order in time.
type extractor struct {
	all     []job.Access
	started []int32
	// sequence is that of each call.
	sequence []int
	frees    []int32
	closest  map[Identity]int
	pairs    []Pair
}

// Extract returns the closest pair of each identity, however far apart that is.
func Extract(r *job.Result) (Timeline, []Pair) {
	if r.Accesses == nil {
		return Timeline{}, nil
	}
	x := &extractor{all: r.Accesses.Accesses, closest: map[Identity]int{}}
	t := Timeline{Blocked: make(prog.Mask, len(r.Calls))}
	for i, c := range r.Calls {
		t.Blocked[i], x.sequence = c.Status.Has(job.Blocked), append(x.sequence, r.Job.SequenceOf(i))
	}
	begun := make([]bool, len(r.Calls))
	uses := make([]int32, 0, len(x.all))
	x.started = make([]int32, len(x.all))
	for i := range x.all {
		a := &x.all[i]
		if a.Call != job.NoCall && x.sequence[a.Call] < 0 {
			continue
		}
		if a.Call != job.NoCall && !begun[a.Call] {
			begun[a.Call], t.Order = true, append(t.Order, a.Call)
		}
		if x.started[i] = int32(len(t.Order)); a.Kind.Has(job.Free) {
			x.frees = append(x.frees, int32(i))
		} else {
			uses = append(uses, int32(i))
		}
	}
	slices.SortFunc(uses, func(a, b int32) int { return cmp.Or(cmp.Compare(x.all[a].Addr, x.all[b].Addr), cmp.Compare(a, b)) })
	x.sweep(uses)
	for _, free := range x.frees {
		x.usesBefore(free, uses)
	}
	return t, x.pairs
}

func end(a *job.Access) uint64 { return a.Addr + uint64(a.Size) }

// sweep compares each access with those before it, by address, that reach as far.
func (x *extractor) sweep(uses []int32) {
	var reads, writes []int32
	for _, i := range uses {
		a := &x.all[i]
		passed := func(other int32) bool { return end(&x.all[other]) <= a.Addr }
		writes = slices.DeleteFunc(writes, passed)
		x.compare(i, writes)
		if a.Kind.Has(job.Write) {
			reads = slices.DeleteFunc(reads, passed)
			x.compare(i, reads)
			writes = append(writes[max(0, len(writes)-maxOpen):], i)
		} else {
			reads = append(reads[max(0, len(reads)-maxOpen):], i)
		}
	}
}

func (x *extractor) compare(i int32, others []int32) {
	a := &x.all[i]
	for _, other := range others {
		if b := &x.all[other]; x.mayMeet(a, b) && !(a.Kind & b.Kind).Has(job.Marked) {
			x.add(min(i, other), max(i, other))
		}
	}
}

// mayMeet is false for two calls of one sequence too: they share a CPU, and neither preempts the other.
func (x *extractor) mayMeet(a, b *job.Access) bool {
	if a.Thread == b.Thread || a.Call != job.NoCall && b.Call != job.NoCall && x.sequence[a.Call] == x.sequence[b.Call] {
		return false
	}
	for _, l := range a.Locks {
		if slices.ContainsFunc(b.Locks, func(m job.Lock) bool { return l.Addr == m.Addr && (!l.Shared || !m.Shared) }) {
			return false
		}
	}
	return true
}

// freedBetween reports whether the memory of one access was another object by the time of a later one.
func (x *extractor) freedBetween(first, second int32) bool {
	a, b := &x.all[first], &x.all[second]
	from, _ := slices.BinarySearch(x.frees, first)
	for _, i := range x.frees[from:] {
		if i >= second {
			break
		}
		if free := &x.all[i]; free.Addr < min(end(a), end(b)) && max(a.Addr, b.Addr) < end(free) {
			return true
		}
	}
	return false
}

// usesBefore pairs a free with the last use by each other call. If that one is safe, the earlier ones nearly always are.
func (x *extractor) usesBefore(free int32, uses []int32) {
	f := &x.all[free]
	from, _ := slices.BinarySearchFunc(uses, f.Addr, func(i int32, addr uint64) int { return cmp.Compare(x.all[i].Addr, addr) })
	var last []int32
	for _, i := range uses[from:] {
		a := &x.all[i]
		if a.Addr >= end(f) {
			break
		}
		if i > free || !x.mayMeet(a, f) {
			continue
		}
		if at := slices.IndexFunc(last, func(o int32) bool { return x.all[o].Thread == a.Thread && x.all[o].Call == a.Call }); at < 0 {
			last = append(last, i)
		} else {
			last[at] = max(last[at], i)
		}
	}
	for _, i := range last {
		x.add(i, free)
	}
}

func (x *extractor) add(first, second int32) {
	a, b := &x.all[first], &x.all[second]
	id, gap := identify(a.Spot, b.Spot), (b.At - a.At).Abs()
	at, known := x.closest[id]
	if known && x.pairs[at].Gap <= gap || x.freedBetween(first, second) {
		return
	}
	p := Pair{End{a.Spot, a.Kind, int(x.started[first])}, End{b.Spot, b.Kind, int(x.started[second])}, gap}
	if known {
		x.pairs[at] = p
	} else {
		x.closest[id], x.pairs = len(x.pairs), append(x.pairs, p)
	}
}

// Fits reports whether a pair and a timeline can be of a group. Stored ones are checked so.
func (p Pair) Fits(group *job.Job, t Timeline) bool {
	isForeign := func(call int) bool { return call >= len(group.Prog.Calls) || group.SequenceOf(call) < 0 }
	fits := func(e End) bool {
		return (e.Call == job.NoCall || !isForeign(e.Call)) && e.Started >= 0 && e.Started <= len(t.Order)
	}
	return fits(p.First) && fits(p.Second) && !slices.ContainsFunc(t.Order, isForeign)
}
