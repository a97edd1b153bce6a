package mutate

import (
	"math"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// This file chooses which call to add.

// Promise is how much a call is expected to find, against the average: at first by its arguments, and then by what it has done.
func (e *Engine) Promise(c *syzlang.Call) float64 {
	promise := 1.0
	if e.parts.Complexity {
		// The large ones are also the slow ones, so their lead wears off.
		const halfLife = 64
		promise += (e.about[c.ID].complexity - 1) / (1 + float64(e.costs.made[c.ID].Load())/halfLife)
	}
	if e.parts.Adapt {
		// Priority squares it.
		promise = e.records[c.ID].paid.get().Ratio(optimism*math.Sqrt(promise), callDoubt)
	}
	return promise
}

// thrift is low for a call that is slow, or that needs many others first.
func (m *mutation) thrift(c *syzlang.Call) float64 {
	if !m.parts.Adapt {
		return m.costs.chance(c)
	}
	burden := m.records[c.ID].burden.get().Ratio(0, 1)
	return 1 / (stepCost + m.extraCost(c) + max(burden-m.dearest, burden/4))
}

// extraCost is what a call adds to this program. Most of a dear call's cost is a new worker or network, which
// a program pays only once; the call's own work shows in the length of its trace.
func (m *mutation) extraCost(c *syzlang.Call) float64 {
	cost := m.costs.of(c)
	if !m.parts.Adapt {
		return cost
	}
	return max(cost-m.dearest, min(cost, m.records[c.ID].length.get().Ratio(1, 1)))
}

// priority is how much a call is wanted.
func (m *mutation) priority(c *syzlang.Call) float64 {
	promise, thrift := m.Promise(c), m.thrift(c)
	if !m.parts.Adapt {
		return promise * thrift
	}
	// In proportion, the many calls that have dried up would still get most of the time.
	return promise*promise*thrift*thrift + leastPriority
}

func (m *mutation) choose(from []*syzlang.Call) *syzlang.Call {
	return sample(m.dice, from, m.priority)
}

// chooseMaker picks a call that is only wanted for what it leaves behind.
func (m *mutation) chooseMaker(from []*syzlang.Call) *syzlang.Call {
	return sample(m.dice, from, func(c *syzlang.Call) float64 {
		weight := m.thrift(c)
		if m.parts.Adapt {
			weight *= weight * math.Sqrt(m.Promise(c))
		}
		if works := m.chanceToWork(c); m.parts.State {
			weight *= works*works + 0.01
		}
		return weight
	})
}

// neglected picks a call that has been made less than others. The corpus favours subsystems with much
// code, and a small one would otherwise be left once its blocks are known.
func (m *mutation) neglected() *syzlang.Call {
	const contestants = 3
	least := m.choose(m.calls)
	for range contestants - 1 {
		if c := m.choose(m.calls); m.costs.made[c.ID].Load() < m.costs.made[least.ID].Load() {
			least = c
		}
	}
	return least
}

// pathTaker picks a call that takes a file's name if c does too, now and then; and else nil.
func (m *mutation) pathTaker(c *syzlang.Call) *syzlang.Call {
	chance := 25
	if c.Attrs.NoGenerate {
		chance = 60 // it has brought a file system
	}
	if !m.about[c.ID].takesPath || len(m.byPath) == 0 || !m.percent(chance) {
		return nil
	}
	return m.choose(m.byPath)
}

// related picks a call, most often one that takes a resource that one of the given calls touches. It also returns that one.
func (m *mutation) related(to []*prog.Call) (picked, cause *syzlang.Call) {
	if len(to) == 0 || m.percent(6) {
		// By resource as well as by call, or a subsystem with few calls would hardly come up.
		if len(m.takers) > 0 && m.percent(50) {
			if takers := pick(m.dice, m.takers); len(takers) > 0 {
				return m.choose(takers), nil
			}
		}
		return m.neglected(), nil
	}
	c := pick(m.dice, to).Desc
	if taker := m.pathTaker(c); taker != nil {
		return taker, c
	}
	kinds := c.Takes
	if len(kinds) == 0 || len(c.Makes) > 0 && m.percent(70) {
		kinds = c.Makes
	}
	if len(kinds) == 0 {
		return m.choose(m.calls), nil
	}
	return m.takerOf(pick(m.dice, kinds)), c
}

// takerOf picks a call that takes a resource, most often one that takes no more general kind.
func (m *mutation) takerOf(kind *syzlang.Resource) *syzlang.Call {
	for kind.Parent != nil && (len(m.takers[kind.ID]) == 0 || m.percent(30)) {
		kind = kind.Parent
	}
	if takers := m.takers[kind.ID]; len(takers) > 0 {
		return m.choose(takers)
	}
	return m.choose(m.calls)
}
