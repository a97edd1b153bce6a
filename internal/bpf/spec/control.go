package spec

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// jump is 4.3.
func (m *machine) jump(i isa.Insn) int {
	target, _ := i.Target(m.pc)
	switch {
	case i.IsExit():
		return m.leave()
	case i.CallsLocal():
		m.enter(m.pc + 1)
		return target
	case i.CallsHelper():
		m.callHelper(i.Imm)
	case i.Code() == isa.Call:
		m.unmodelled("a call of a kernel function")
	case i.Code() == isa.MayGoto:
		m.unmodelled("may_goto")
	case i.Code() == isa.Ja:
		return target
	default:
		if src := m.operand(i); m.holds(m.compare(i, m.read(i.Dst), src)) {
			return target
		}
	}
	return m.pc + 1
}

// compare tells nothing of an address if it orders two pointers into one object, or finds a pointer not null.
func (m *machine) compare(i isa.Insn, dst, src value) *term.Term {
	whole := i.Width() == 64 && i.Code() != isa.Jset
	pointer, other := dst, src
	if dst.object == nil {
		pointer, other = src, dst
	}
	switch {
	case !whole || pointer.object == nil:
	case dst.object == src.object:
		return m.condition(i, m.place(dst), m.place(src))
	case other.object == nil && (i.Code() == isa.Jeq || i.Code() == isa.Jne) && m.holds(m.Equal(other.bits, m.Const(0))):
		m.place(pointer)
		return m.condition(i, m.Const(1), m.Const(0))
	}
	return m.condition(i, m.number(dst), m.number(src))
}

// place returns a positive number that is in the order of the pointer's address.
func (m *machine) place(pointer value) *term.Term {
	place := m.Plus(pointer.bits, rules.Near)
	if !m.holds(m.AtMost(place, m.Const(2*rules.Near))) {
		m.unmodelled("a comparison of a pointer that is far outside its object")
	}
	return place
}

// condition is the table of 4.3.
func (m *machine) condition(i isa.Insn, dst, src *term.Term) *term.Term {
	is := func(op term.Op, x, y *term.Term) *term.Term { return m.Op(op, i.Width(), x, y) }
	switch i.Code() {
	case isa.Jeq:
		return is(term.Eq, dst, src)
	case isa.Jne:
		return m.Not(is(term.Eq, dst, src))
	case isa.Jset:
		return m.Not(is(term.Eq, is(term.And, dst, src), m.Const(0)))
	case isa.Jgt:
		return is(term.ULt, src, dst)
	case isa.Jge:
		return m.Not(is(term.ULt, dst, src))
	case isa.Jlt:
		return is(term.ULt, dst, src)
	case isa.Jle:
		return m.Not(is(term.ULt, src, dst))
	case isa.Jsgt:
		return is(term.SLt, src, dst)
	case isa.Jsge:
		return m.Not(is(term.SLt, dst, src))
	case isa.Jslt:
		return is(term.SLt, dst, src)
	}
	return m.Not(is(term.SLt, src, dst))
}

// enter is 4.3.2. A function is given r1 to r5 and a stack of its own.
func (m *machine) enter(returnTo int) {
	m.insist(len(m.frames) < rules.MaxFrames, rules.Depth)
	callee := frame{returnTo: returnTo}
	if m.regs != nil {
		copy(callee.regs[isa.R1:isa.R6], m.regs[isa.R1:isa.R6])
	}
	callee.regs[isa.R10] = m.newObject(stack, m.Int(rules.StackSize)).at(m.Int(rules.StackSize))
	m.frames = append(m.frames, callee)
	m.regs = &m.frames[len(m.frames)-1].regs
}

// leave returns from a function, or ends the program.
func (m *machine) leave() int {
	if len(m.frames) == 1 {
		m.insist(len(m.locks) == 0, rules.Unlocked)
		m.insist(!slices.ContainsFunc(m.records, func(o *object) bool { return !o.dead }), rules.Released)
		m.result = m.number(m.read(isa.R0))
		panic(rules.Ending{Fate: rules.Exited, PC: m.pc})
	}
	callee := m.frames[len(m.frames)-1]
	callee.regs[isa.R10].object.dead = true
	m.frames = m.frames[:len(m.frames)-1]
	m.regs = &m.frames[len(m.frames)-1].regs
	m.returned(callee.regs[isa.R0])
	return callee.returnTo
}

// returned leaves r1 to r5 unwritten, as any call does.
func (m *machine) returned(result value) {
	clear(m.regs[isa.R1:isa.R6])
	m.regs[isa.R0] = result
}
