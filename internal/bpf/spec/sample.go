package spec

import (
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
)

// Sample is a state of the verifier, to be assumed in the place of the instructions that led to it.
type Sample = vlog.Sample

// assume returns the slot at which the sample starts.
func (m *machine) assume(s *Sample) int {
	for r, fact := range s.Regs {
		if r != isa.R10 {
			m.regs[r] = m.assumed(fact, int(r))
		}
	}
	if _, known := s.Regs[isa.R1]; !known {
		m.regs[isa.R1] = value{}
	}
	top := m.regs[isa.R10]
	for _, slot := range s.Stack {
		at := top.object.at(m.Plus(top.bits, slot.Offset))
		for n, written := range slot.Written {
			m.cells(at, 8)[n].written = written
		}
		if slot.Size > 0 {
			m.spill(at, slot.Size, m.assumed(slot.Fact, slot.Offset))
		}
	}
	return s.PC
}

// assumed returns any value of which a fact is true.
func (m *machine) assumed(f vlog.Fact, index int) value {
	if f.Kind == vlog.MapHandle {
		return m.handle(int32(f.Map)).at(m.Const(0))
	}
	x := m.path.Input(m.key(rules.Sampled, index), 64)
	x = m.Op(term.Or, 64, m.Op(term.And, 64, x, m.Const(f.Unknown)), m.Const(f.Known))
	within := m.Const(1)
	for _, r := range f.Ranges {
		// One subtraction serves both signs.
		within = m.Both(within, m.Not(m.Op(term.ULt, r.Width, m.Const(r.Max-r.Min), m.Op(term.Sub, r.Width, x, m.Const(r.Min)))))
	}
	// A value that is outside stands for one that is inside, which spares the search a branch.
	if inside, found := f.Example(); found {
		x = m.Ite(within, x, m.Const(inside))
	} else if !m.holds(within) {
		panic(rules.Ending{Fate: rules.Exited, PC: m.pc})
	}
	offset := m.Plus(x, f.Offset)
	switch f.Kind {
	case vlog.Context:
		return m.context.at(offset)
	case vlog.Frame:
		return m.regs[isa.R10].object.at(m.Plus(offset, rules.StackSize))
	case vlog.MapValue:
		return m.newValue(&m.Maps[f.Map]).at(offset)
	}
	return value{bits: x}
}
