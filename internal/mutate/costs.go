package mutate

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// costs estimates what each call adds to a program's time, in units of the average call. Timing
// the call itself would miss most of that: its clean-up, and the work that it leaves to kernel
// threads. So whole programs are timed, and a diagonal Kalman filter shares each surprise among
// the calls, most of it to those that are least known.
type costs struct {
	// relative is read without the lock, as the bits of a float32.
	relative []atomic.Uint32
	// made counts how often each call has run.
	made []atomic.Uint32

	mu             sync.Mutex
	calls          []estimate
	seconds, count float64
}

type estimate struct{ seconds, variance float64 }

const (
	// In squared average calls: how little is known of a call at first, how much it may change
	// from one sight to the next, and the noise that each call adds to a program's time.
	firstVariance = 16
	drift         = 0.002
	noise         = 2
	// One hang says little about the next program with the same calls.
	maxSurprise = 100
	// A call that costs more than this is chosen that much less often, so that all get about the same time.
	fairCost = 0.4
	// No estimate shuts a call out.
	leastChance = 0.02
)

func newCosts(calls int) *costs {
	return &costs{relative: make([]atomic.Uint32, calls), made: make([]atomic.Uint32, calls), calls: make([]estimate, calls)}
}

// Observe tells the engine how long a program took, from which it learns to choose slow calls less often.
func (e *Engine) Observe(p *prog.Prog, elapsed time.Duration) {
	if len(p.Calls) == 0 || elapsed <= 0 {
		return
	}
	c := e.costs
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seconds, c.count = c.seconds+elapsed.Seconds(), c.count+float64(len(p.Calls))
	average := c.seconds / c.count
	surprise, variance := elapsed.Seconds(), 0.0
	for _, call := range p.Calls {
		est := &c.calls[call.Desc.ID]
		if est.variance == 0 {
			*est = estimate{average, firstVariance}
		}
		surprise -= est.seconds
		variance += est.variance + noise
	}
	surprise = min(surprise, maxSurprise*average)
	for _, call := range p.Calls {
		est := &c.calls[call.Desc.ID]
		c.made[call.Desc.ID].Add(1)
		gain := est.variance / variance
		*est = estimate{max(est.seconds+gain*surprise, 0), (1-gain)*est.variance + drift}
		c.relative[call.Desc.ID].Store(math.Float32bits(float32(est.seconds / average)))
	}
}

func (c *costs) of(call *syzlang.Call) float64 {
	return float64(math.Float32frombits(c.relative[call.ID].Load()))
}

// choose picks one of some calls.
func (e *Engine) choose(d dice, from []*syzlang.Call) *syzlang.Call {
	for {
		c := pick(d, from)
		if u := d.Float64(); u < leastChance || u*e.costs.of(c) < fairCost {
			return c
		}
	}
}

// neglected picks a call that has been made less than others. The corpus favours subsystems with much
// code, and a small one would otherwise be left once its blocks are known.
func (e *Engine) neglected(d dice) *syzlang.Call {
	const contestants = 3
	least := e.choose(d, e.calls)
	for range contestants - 1 {
		if c := e.choose(d, e.calls); e.costs.made[c.ID].Load() < e.costs.made[least.ID].Load() {
			least = c
		}
	}
	return least
}
