package mutate

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// maxMarks is how many values of a call are marked in one program.
const maxMarks = 12

// Mark returns p up to call number target, and then copies of that call, in each of which one value is
// another. A comparison that changes along with a value leaves no doubt where its operand came from.
func (e *Engine) Mark(r *rand.Rand, p *prog.Prog, target int) *prog.Prog {
	m := e.begin(r, Seed{Input: Input{Prog: p}})
	m.p.Calls = m.p.Calls[:target+1]
	model := m.p.Calls[target]
	b := m.builderAt(target + 1)
	order := m.Perm(len(markable(model)))
	for _, i := range order[:min(len(order), maxMarks, prog.MaxCalls-len(m.p.Calls))] {
		c := b.copyOf(model)
		switch a := markable(c)[i].(type) {
		case *prog.Int:
			a.Val = m.mark(a)
		case *prog.Data:
			for at := range min(len(a.Bytes), hintedBytes) {
				a.Bytes[at] = byte(m.Uint32())
			}
		}
		b.add(c, false)
	}
	m.p.Calls = append(m.p.Calls, b.made...)
	m.p.FixUses()
	return m.p
}

// mark picks another value that is likely to pass the same checks.
func (d dice) mark(a *prog.Int) uint64 {
	for range 4 {
		// Not negative, and within 32 bits, since the kernel often takes no more.
		v := (d.Uint64() | 0x2020) & (a.Of.Encoding().Mask() >> 1) & (1<<31 - 1)
		switch t := a.Of.(type) {
		case *syzlang.Flags:
			v = pick(d, t.Values).Val & t.Mask()
		case *syzlang.Int:
			if t.Ranged {
				v = (t.Min + d.upTo((t.Max-t.Min)/t.Step)*t.Step) & t.Mask()
			}
		}
		if v != a.Val && v != 0 {
			return v
		}
	}
	return a.Val ^ 1
}

func markable(c *prog.Call) (values []prog.Arg) {
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		free := false
		switch t := a.Type().(type) {
		case *syzlang.Int, *syzlang.Flags:
			free = true
		case *syzlang.Buffer:
			free = t.Kind == syzlang.Blob && a.Size() > 0
		}
		if free && at.Dir != syzlang.Out {
			values = append(values, a)
		}
		return true
	})
	return values
}

// MarkedHints is Hints for a copy that Mark made of model, whose own comparisons were usual.
func MarkedHints(marked *prog.Call, comparisons []job.Comparison, model *prog.Call, usual []job.Comparison) []Hint {
	spots, same := spotsOf(marked), spotsOf(model)
	maps.DeleteFunc(spots, func(o operand, at []spot) bool {
		spots[o] = slices.DeleteFunc(at, func(s spot) bool { return slices.Contains(same[o], s) })
		return len(spots[o]) == 0
	})
	seen := make(map[job.Comparison]bool, len(usual))
	for _, made := range usual {
		seen[made] = true
	}
	hints := match(spots, comparisons, seen)
	for i := range hints {
		// Among many random bytes, one fits anything.
		hints[i].Sure = hints[i].Sure || !hints[i].spot.inBuffer
	}
	return hints
}
