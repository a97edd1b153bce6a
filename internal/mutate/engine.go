// Package mutate makes programs: from nothing, from other programs, and from what the kernel compared.
// It does no I/O, never changes a program that it is given, and takes its randomness from the caller.
package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// MaxCalls is how long a program may grow. One that is longer already can still be changed.
	MaxCalls = 40
	// Long enough that most calls use a resource rather than make one.
	generatedCalls = 20
	// Well inside what a job can hold.
	generatedBytes = 256 << 10
)

// Engine makes programs from a set of calls. It is safe for concurrent use.
type Engine struct {
	target *syzlang.Target
	calls  []*syzlang.Call
	costs  *costs
	// By resource: the calls that make it or a kind derived from it, those of them that need the
	// shortest chain of other calls, and the calls that take exactly it.
	makers, simplest, takers [][]*syzlang.Call
	// byPath are the calls that take a file's name, which joins calls as a resource does.
	byPath    []*syzlang.Call
	takesPath []bool
	clock     *syzlang.Call
	options   map[*syzlang.Union][]int
	// Files has the matches of each glob's pattern. It may be set before the engine is used.
	Files map[string][]string
}

// New returns an engine for some of a target's calls.
func New(target *syzlang.Target, enabled []*syzlang.Call) *Engine {
	table := func() [][]*syzlang.Call { return make([][]*syzlang.Call, len(target.Resources)) }
	e := &Engine{target: target, costs: newCosts(len(target.Calls)), makers: table(), simplest: table(), takers: table()}
	seeded, types := table(), newSurvey(target, enabled)
	e.options, e.takesPath = types.options, make([]bool, len(target.Calls))
	for _, c := range enabled {
		for _, f := range c.Args {
			e.takesPath[c.ID] = types.of(f.Type).hasFilename || e.takesPath[c.ID]
		}
		if c.Attrs.NoGenerate {
			list(seeded, c)
			continue
		}
		if e.takesPath[c.ID] {
			e.byPath = append(e.byPath, c)
		}
		if c.Name == "clock_gettime" {
			e.clock = c
		}
		e.calls = append(e.calls, c)
		list(e.makers, c)
		for _, r := range c.Takes {
			e.takers[r.ID] = append(e.takers[r.ID], c)
		}
	}
	for grown := true; grown; {
		grown = false
		round := table()
		for _, c := range e.calls {
			if !slices.ContainsFunc(c.Needs, func(r *syzlang.Resource) bool { return e.makers[r.ID] != nil && e.simplest[r.ID] == nil }) {
				list(round, c)
			}
		}
		for id, makers := range round {
			if e.simplest[id] == nil && makers != nil {
				e.simplest[id], grown = makers, true
			}
		}
	}
	// What only a seed makes is used where a program has it, and nowhere else.
	if free := slices.DeleteFunc(slices.Clone(e.calls), func(c *syzlang.Call) bool {
		return slices.ContainsFunc(c.Needs, func(r *syzlang.Resource) bool { return seeded[r.ID] != nil && e.makers[r.ID] == nil })
	}); len(free) > 0 {
		e.calls = free
	}
	return e
}

// list enters a call under each resource that it makes, and their ancestors.
func list(table [][]*syzlang.Call, c *syzlang.Call) {
	for _, r := range c.Makes {
		for ; r != nil; r = r.Parent {
			if listed := table[r.ID]; len(listed) == 0 || listed[len(listed)-1] != c {
				table[r.ID] = append(listed, c)
			}
		}
	}
}

// CanGenerate is false if every call is marked no_generate.
func (e *Engine) CanGenerate() bool { return len(e.calls) > 0 }

// Generate returns a new program. It needs CanGenerate.
func (e *Engine) Generate(r *rand.Rand) *prog.Prog {
	p := &prog.Prog{Target: e.target}
	b := e.builderAt(dice{r}, p, 0)
	for len(b.made) < generatedCalls && b.bytes < generatedBytes {
		b.call(e.related(b.dice, b.made))
	}
	p.Calls = b.made
	return laidOut(p)
}

// laidOut keeps calls from writing over each other's data, if the kernel reads that of one in a later one.
func laidOut(p *prog.Prog) *prog.Prog {
	if slices.ContainsFunc(p.Calls, func(c *prog.Call) bool {
		return c.Desc.Base == "syz_io_uring_submit" || c.Desc.Base == "syz_create_resource"
	}) {
		p.Pack()
	}
	return p
}

// pathTaker picks a call that takes a file's name if c does too, now and then; and else nil.
func (e *Engine) pathTaker(d dice, c *syzlang.Call) *syzlang.Call {
	chance := 25
	if c.Attrs.NoGenerate {
		chance = 60 // it has brought a file system
	}
	if !e.takesPath[c.ID] || len(e.byPath) == 0 || !d.percent(chance) {
		return nil
	}
	return e.choose(d, e.byPath)
}

// related picks a call, most often one that takes a resource that one of the given calls touches.
func (e *Engine) related(d dice, to []*prog.Call) *syzlang.Call {
	if len(to) == 0 || d.percent(6) {
		// By resource as well as by call, or a subsystem with few calls would hardly come up.
		if len(e.takers) > 0 && d.percent(50) {
			if takers := pick(d, e.takers); len(takers) > 0 {
				return e.choose(d, takers)
			}
		}
		return e.neglected(d)
	}
	c := pick(d, to).Desc
	if taker := e.pathTaker(d, c); taker != nil {
		return taker
	}
	kinds := c.Takes
	if len(kinds) == 0 || len(c.Makes) > 0 && d.percent(70) {
		kinds = c.Makes
	}
	if len(kinds) == 0 {
		return e.choose(d, e.calls)
	}
	return e.takerOf(d, pick(d, kinds))
}

// takerOf picks a call that takes a resource, most often one that takes no more general kind.
func (e *Engine) takerOf(d dice, kind *syzlang.Resource) *syzlang.Call {
	for kind.Parent != nil && (len(e.takers[kind.ID]) == 0 || d.percent(30)) {
		kind = kind.Parent
	}
	if takers := e.takers[kind.ID]; len(takers) > 0 {
		return e.choose(d, takers)
	}
	return e.choose(d, e.calls)
}
