package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
)

const (
	// Long enough that most calls use a resource rather than make one.
	generatedCalls = 20
	// Well inside what a job can hold.
	generatedBytes = 256 << 10
	// So many programs are one walk of the Markov chain, and so many calls start on something else.
	walkPercent, changePercent = 20, 6
)

// Generate returns a new program. It needs CanGenerate.
func (e *Engine) Generate(r *rand.Rand) Mutant {
	m := e.begin(r, Seed{Input: Input{Prog: &prog.Prog{Target: e.target}}})
	b := m.builderAt(0)
	walk := e.parts.Markov && m.percent(walkPercent)
	for len(b.made) < generatedCalls && b.bytes < generatedBytes {
		switch {
		case b.last == nil || (e.parts.Resources || e.parts.Markov) && m.percent(changePercent):
			b.relate(nil)
		case walk && b.followFrom(b.last):
		default:
			b.addCall(b.made)
		}
	}
	m.p.Calls = b.made
	return m.mutant()
}

func (m *mutation) mutant() Mutant {
	keepApart(m.p.Calls)
	return Mutant{m.p, m.steps}
}

// keepApart keeps calls from writing over each other's data, if the kernel reads that of one in a later one.
func keepApart(calls []*prog.Call) {
	if slices.ContainsFunc(calls, func(c *prog.Call) bool {
		return c.Desc.Base == "syz_io_uring_submit" || c.Desc.Base == "syz_create_resource"
	}) {
		(&prog.Prog{Calls: calls}).Pack()
	}
}
