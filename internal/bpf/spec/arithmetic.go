package spec

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// arithmetic is 4.1 and 4.2.
func (m *machine) arithmetic(i isa.Insn) {
	switch i.Code() {
	case isa.Mov:
		m.write(i.Dst, m.move(i, m.operand(i)))
	case isa.Neg:
		m.write(i.Dst, value{bits: m.Op(term.Sub, i.Width(), m.Const(0), m.number(m.read(i.Dst)))})
	case isa.End:
		m.write(i.Dst, value{bits: m.swap(i, m.number(m.read(i.Dst)))})
	default:
		src := m.operand(i)
		m.write(i.Dst, m.combine(i, m.read(i.Dst), src))
	}
}

// move is MOV, and MOVSX if the offset gives a width. Only a whole copy is still a pointer.
func (m *machine) move(i isa.Insn, src value) value {
	switch {
	case i.Off != 0:
		return value{bits: m.Low(m.Extend(m.number(src), int(i.Off)), i.Width())}
	case i.Width() == 32:
		return value{bits: m.Low(m.number(src), 32)}
	}
	return src
}

// swap is 4.2, on a little-endian machine.
func (m *machine) swap(i isa.Insn, x *term.Term) *term.Term {
	bytes := make([]*term.Term, i.Imm/8)
	for n := range bytes {
		bytes[n] = m.Byte(x, n)
	}
	if i.Class() == isa.ALU64 || i.ByReg() {
		slices.Reverse(bytes)
	}
	return m.Join(bytes)
}

// combine keeps a pointer that a number is added to or taken from. The distance between two pointers into one
// object is no secret. Anything else works on addresses.
func (m *machine) combine(i isa.Insn, dst, src value) value {
	adds, subtracts := i.Class() == isa.ALU64 && i.Code() == isa.Add, i.Class() == isa.ALU64 && i.Code() == isa.Sub
	switch {
	case (adds || subtracts) && src.object == nil:
		return value{m.compute(i, dst.bits, src.bits), dst.object}
	case adds && dst.object == nil:
		return value{m.compute(i, dst.bits, src.bits), src.object}
	case subtracts && dst.object == src.object:
		return value{bits: m.compute(i, dst.bits, src.bits)}
	}
	return value{bits: m.compute(i, m.number(dst), m.number(src))}
}

var (
	plainOps = map[uint8]term.Op{isa.Add: term.Add, isa.Sub: term.Sub, isa.Mul: term.Mul, isa.Or: term.Or, isa.And: term.And, isa.Xor: term.Xor}
	shiftOps = map[uint8]term.Op{isa.Lsh: term.Shl, isa.Rsh: term.LShr, isa.Arsh: term.AShr}
)

// compute is the table of 4.1. An offset of 1 makes division signed, and then it truncates.
func (m *machine) compute(i isa.Insn, dst, src *term.Term) *term.Term {
	width, zero := i.Width(), m.Const(0)
	switch i.Code() {
	case isa.Div: // dst = (src != 0) ? (dst / src) : 0
		return m.Ite(m.Op(term.Eq, width, src, zero), zero, m.Op([]term.Op{term.UDiv, term.SDiv}[i.Off], width, dst, src))
	case isa.Mod: // dst = (src != 0) ? (dst % src) : dst, as in SMT-LIB
		return m.Op([]term.Op{term.URem, term.SRem}[i.Off], width, dst, src)
	case isa.Lsh, isa.Rsh, isa.Arsh: // by src & mask
		return m.Op(shiftOps[i.Code()], width, dst, m.Op(term.And, 64, src, m.Int(width-1)))
	}
	return m.Op(plainOps[i.Code()], width, dst, src)
}
