package spec

import (
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// loadOrStore is 5.1 and 5.2.
func (m *machine) loadOrStore(i isa.Insn) {
	switch i.Class() {
	case isa.LDX:
		loaded := m.load(m.address(i, i.Src, reads), i)
		if i.Mode() == isa.MemSX {
			loaded.bits = m.Extend(loaded.bits, 8*i.Size())
		}
		m.write(i.Dst, loaded)
	case isa.ST:
		m.store(m.address(i, i.Dst, writes), i, value{bits: m.Int(int(i.Imm))})
	default:
		src := m.read(i.Src)
		m.store(m.address(i, i.Dst, writes), i, src)
	}
}

// atomic is 5.3.
func (m *machine) atomic(i isa.Insn) {
	src := m.read(i.Src)
	at := m.address(i, i.Dst, reads|writes)
	old, width, fetchTo := m.load(at, i), 8*i.Size(), i.Src
	switch i.Imm {
	case isa.Xchg:
		m.store(at, i, src)
	case isa.CmpXchg:
		matches := m.Op(term.Eq, width, m.number(m.read(isa.R0)), m.number(old))
		m.store(at, i, value{bits: m.Ite(matches, m.number(src), m.number(old))})
		fetchTo = isa.R0
	default:
		m.store(at, i, value{bits: m.Op(plainOps[uint8(i.Imm&^isa.Fetch)], width, m.number(old), m.number(src))})
	}
	if i.Imm&isa.Fetch != 0 {
		m.write(fetchTo, old)
	}
}

// wideLoad is 5.4.
func (m *machine) wideLoad(i, next isa.Insn) {
	if i.Src == 0 {
		m.write(i.Dst, value{bits: m.Const(isa.WideValue(i, next))})
		return
	}
	if !i.UsesMap() {
		m.unmodelled("the address of a variable or a function")
	}
	m.insist(uint(i.Imm) < uint(len(m.Maps)), rules.Defined)
	if m.Maps[i.Imm].Kind == isa.Other {
		m.unmodelled("this kind of map")
	}
	if i.Src == isa.MapHandle {
		m.write(i.Dst, m.handle(i.Imm).at(m.Const(0)))
		return
	}
	m.insist(rules.HasValueAddress(m.Maps[i.Imm]), rules.Defined)
	m.write(i.Dst, m.element(&m.Maps[i.Imm], m.Const(0)).at(m.Int(int(next.Imm))))
}

// packetLoad is 5.5. It reads the socket buffer in r6 as a helper would, and returns 0 from the function if
// that fails.
func (m *machine) packetLoad(i isa.Insn) int {
	m.insist(m.Type == isa.SocketFilter || m.Type == isa.TrafficControl, rules.Defined)
	m.needContext(m.read(isa.R6))
	if i.Mode() == isa.Ind {
		m.number(m.read(i.Src))
	}
	if !m.holds(m.input(rules.Success, 1)) {
		m.returned(value{bits: m.Const(0)})
		return m.leave()
	}
	m.returned(value{bits: m.input(rules.Result, 8*i.Size())})
	return m.pc + 1
}

type access uint8

const (
	reads access = 1 << iota
	writes
)

// address returns the register plus the instruction's offset, once it is safe to use.
func (m *machine) address(i isa.Insn, r isa.Reg, how access) value {
	at := m.read(r)
	at.bits = m.Plus(at.bits, int(i.Off))
	m.check(at, m.Int(i.Size()), how)
	return at
}

// check has the rules of memory.
func (m *machine) check(at value, size *term.Term, how access) {
	o := at.object
	m.insist(o != nil, rules.Pointer)
	m.insist(!o.dead, rules.Live)
	if o.kind == handle && how == reads && m.Privilege >= isa.Perfmon {
		m.unmodelled("a read of the kernel's struct bpf_map")
	}
	m.require(m.inside(at.bits, size, o.before, o.size), rules.Bounds)
	if o.kind != shared {
		return
	}
	m.insist((how&writes == 0 || !o.of.ReadOnly) && (how&reads == 0 || !o.of.WriteOnly), rules.Permitted)
	if o.of.HasLock {
		lock := m.Int(int(o.of.Lock))
		apart := m.Op(term.Or, 64, m.AtMost(m.Op(term.Add, 64, at.bits, size), lock), m.AtMost(m.Plus(lock, isa.LockSize), at.bits))
		m.require(apart, rules.Permitted)
	}
}

// inside returns whether -before <= offset and offset + size <= end, with no overflow.
func (m *machine) inside(offset, size, before, end *term.Term) *term.Term {
	length := m.Op(term.Add, 64, end, before)
	return m.Both(m.AtMost(size, length), m.AtMost(m.Op(term.Add, 64, offset, before), m.Op(term.Sub, 64, length, size)))
}

func (m *machine) load(at value, i isa.Insn) value {
	if at.object.kind != context {
		return m.fetch(at, i.Size())
	}
	switch m.field(at, i).Holds {
	case rules.PacketStart:
		return m.packet.at(m.Const(0))
	case rules.PacketEnd:
		return m.packet.at(m.packet.size)
	case rules.PacketMetadata:
		if m.packet.before.Is(0) {
			key := m.packet.address
			key.Source = rules.Metadata
			m.packet.before = m.path.Input(key, 8)
		}
		return m.packet.at(m.Op(term.Sub, 64, m.Const(0), m.packet.before))
	case rules.Socket:
		m.unmodelled("a socket")
	}
	return m.fetch(at, i.Size())
}

func (m *machine) store(at value, i isa.Insn, v value) {
	if at.object.kind == stack {
		m.spill(at, i.Size(), v)
		return
	}
	narrowed := at.object.kind == context && m.field(at, i).Holds == rules.Narrowed
	bits := m.number(v)
	if narrowed {
		bits = m.input(rules.Memory, 64)
	}
	at.object.remember(at.bits, i.Size(), bits)
}

func (m *machine) field(at value, i isa.Insn) rules.Field {
	field, allowed := rules.FieldAt(m.Type, int(m.path.Decide(at.bits)), i)
	m.insist(allowed, rules.Permitted)
	return field
}
