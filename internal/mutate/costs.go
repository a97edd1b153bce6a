package mutate

import (
	"math"
	"slices"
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

// observe takes how long a program took.
func (c *costs) observe(p *prog.Prog, elapsed time.Duration) {
	if len(p.Calls) == 0 || elapsed <= 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seconds, c.count = c.seconds+elapsed.Seconds(), c.count+float64(len(p.Calls))
	average := c.seconds / c.count
	// A call that is made n times has one estimate, whose error counts n times over.
	var made []*syzlang.Call
	var times []float64
	for _, call := range p.Calls {
		i := slices.Index(made, call.Desc)
		if i < 0 {
			i, made, times = len(made), append(made, call.Desc), append(times, 0)
		}
		times[i]++
	}
	surprise, variance := elapsed.Seconds(), noise*float64(len(p.Calls))
	for i, call := range made {
		est := &c.calls[call.ID]
		if est.variance == 0 {
			*est = estimate{average, firstVariance}
		}
		surprise -= times[i] * est.seconds
		variance += times[i] * times[i] * est.variance
	}
	surprise = min(surprise, maxSurprise*average)
	for i, call := range made {
		est := &c.calls[call.ID]
		c.made[call.ID].Add(uint32(times[i]))
		gain := times[i] * est.variance / variance
		*est = estimate{max(est.seconds+gain*surprise, 0), (1-gain*times[i])*est.variance + drift}
		c.relative[call.ID].Store(math.Float32bits(float32(est.seconds / average)))
	}
}

func (c *costs) of(call *syzlang.Call) float64 {
	return float64(math.Float32frombits(c.relative[call.ID].Load()))
}

// chance is how often a call is taken when it comes up.
func (c *costs) chance(call *syzlang.Call) float64 {
	return max(fairCost/max(c.of(call), fairCost), leastChance)
}

// UsualCost is the CostOf an average call.
const UsualCost = stepCost + 1

// CostOf estimates what some calls add to a program.
func (e *Engine) CostOf(calls []*prog.Call) (cost float64) {
	for _, c := range calls {
		cost += stepCost + e.costs.of(c.Desc)
	}
	return cost
}
