package campaign

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// After a crash, programs like it are held back for this many times as long as it cost, for each
	// such pattern. So all known crashes together take about a twentieth of one VM.
	restFactor = 20
	// Besides the wait for a VM: printing the report, and warming the next VM up.
	crashCost = 2 * time.Second
	maxRest   = 15 * time.Minute
	// Whoever draws until something fits takes what comes after this many draws.
	maxDraws = 16
)

// known keeps a bug that fires often from starving the search. It learns what the programs that gave
// a crash have in common, and holds back only those that have all of it, and only for a while, since
// another bug may lie behind the same calls.
type known struct {
	mu       sync.RWMutex
	patterns map[patternKey]*pattern
	// outage is how long the last VM took to come back.
	outage time.Duration
}

type patternKey struct {
	title string
	// call is the one in which the kernel crashed; nil if it was between calls.
	call *syzlang.Call
}

// A pattern has what each of the programs had, and so only grows more general.
type pattern struct {
	before  []*syzlang.Call
	values  map[*syzlang.Field]fixedBits
	faulted bool
	until   time.Time
}

type fixedBits struct{ mask, value uint64 }

func patternOf(before []*prog.Call, culprit *prog.Call) *pattern {
	p := &pattern{values: map[*syzlang.Field]fixedBits{}}
	for _, c := range before {
		if !slices.Contains(p.before, c.Desc) {
			p.before = append(p.before, c.Desc)
		}
	}
	if culprit != nil {
		p.faulted = culprit.Props.FailNth > 0
		eachInt(culprit, func(f *syzlang.Field, a *prog.Int) { p.values[f] = fixedBits{^uint64(0), a.Val} })
	}
	return p
}

func eachInt(c *prog.Call, visit func(*syzlang.Field, *prog.Int)) {
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		if n, ok := a.(*prog.Int); ok && at.Field != nil {
			visit(at.Field, n)
		}
		return true
	})
}

// widen keeps what other has too. Flags agree bit by bit, and other numbers only as a whole.
func (p *pattern) widen(other *pattern) {
	p.before = slices.DeleteFunc(p.before, func(c *syzlang.Call) bool { return !slices.Contains(other.before, c) })
	p.faulted = p.faulted && other.faulted
	maps.DeleteFunc(p.values, func(f *syzlang.Field, have fixedBits) bool {
		theirs, both := other.values[f]
		flags, isFlags := f.Type.(*syzlang.Flags)
		if have.mask &^= have.value ^ theirs.value; !both || have.mask != ^uint64(0) && (!isFlags || !flags.Bitmask) {
			return true
		}
		p.values[f] = have
		return false
	})
}

func (p *pattern) matches(before []*prog.Call, culprit *prog.Call) bool {
	for _, desc := range p.before {
		if !slices.ContainsFunc(before, func(c *prog.Call) bool { return c.Desc == desc }) {
			return false
		}
	}
	if culprit == nil {
		return true
	}
	agreeing := map[*syzlang.Field]bool{}
	eachInt(culprit, func(f *syzlang.Field, a *prog.Int) {
		if want, ok := p.values[f]; ok && (a.Val^want.value)&want.mask == 0 {
			agreeing[f] = true
		}
	})
	return len(agreeing) == len(p.values) && (!p.faulted || culprit.Props.FailNth > 0)
}

// learn takes the calls that gave a crash, and how long the VM had hung by the time that it was given up.
func (k *known) learn(title string, calls []*prog.Call, culprit int, stalled time.Duration, now time.Time) {
	key, seen := patternKey{title: title}, patternOf(calls, nil)
	if culprit >= 0 {
		key.call, seen = calls[culprit].Desc, patternOf(calls[:culprit], calls[culprit])
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.patterns == nil {
		k.patterns = map[patternKey]*pattern{}
	}
	// A crash that has not come back does not lengthen the others' rests.
	maps.DeleteFunc(k.patterns, func(_ patternKey, p *pattern) bool { return now.Sub(p.until) > maxRest })
	p := k.patterns[key]
	if p != nil {
		p.widen(seen)
	}
	// Programs that only happened to be running have nothing in common, which would match all.
	if p == nil || key.call == nil && len(p.before) == 0 {
		p = seen
	}
	if key.call == nil && len(p.before) == 0 {
		delete(k.patterns, key)
		return
	}
	k.patterns[key] = p
	p.until = now.Add(min(restFactor*(stalled+k.outage+crashCost)*time.Duration(len(k.patterns)), maxRest))
}

func (k *known) cameBack(after time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.outage = after
}

func (k *known) holdsBack(p *prog.Prog, now time.Time) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for key, pattern := range k.patterns {
		if now.After(pattern.until) {
			continue
		}
		if key.call == nil && pattern.matches(p.Calls, nil) {
			return true
		}
		for i, c := range p.Calls {
			if c.Desc == key.call && pattern.matches(p.Calls[:i], c) {
				return true
			}
		}
	}
	return false
}

// avoiding draws again from a lane while it offers programs that are held back.
func (c *Campaign) avoiding(next func(*rand.Rand, job.Features) *job.Job) func(*rand.Rand, job.Features) *job.Job {
	return func(r *rand.Rand, has job.Features) *job.Job {
		for draws := 1; ; draws++ {
			j := next(r, has)
			if j == nil || draws == maxDraws || !c.known.holdsBack(j.Prog, c.Now()) {
				return j
			}
			c.stats.locked(func() { c.stats.HeldBack++ })
		}
	}
}
