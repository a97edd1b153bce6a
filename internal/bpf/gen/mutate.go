package gen

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// MaxSlots is the length past which a program does not grow.
const MaxSlots = 96

// A mutation changes the instruction in one slot, or what is around it.
type mutation struct {
	*builder
	pc    int
	insn  *isa.Insn
	donor *isa.Program
}

// Mutator is one way to change a program. It reports whether it applies.
type Mutator struct {
	Name   string
	weight int
	apply  func(*mutation) bool
}

// Mutators are all of them.
var Mutators = []Mutator{
	{"constant", 160, (*mutation).constant},
	{"operation", 120, (*mutation).operation},
	{"width", 100, (*mutation).width},
	{"offset", 60, (*mutation).offset},
	{"register", 60, (*mutation).register},
	{"insert", 120, (*mutation).insert},
	{"remove", 50, (*mutation).remove},
	{"swap", 30, (*mutation).swap},
	{"target", 20, (*mutation).target},
	{"splice", 40, (*mutation).splice},
	{"setting", 50, (*mutation).setting},
	{"map", 40, (*mutation).changeMap},
	{"bit", 20, (*mutation).flipBit},
	// Most helpers are not modelled, so this one costs verdicts.
	{"helper", 40, (*mutation).helper},
}

// Mutate returns a changed copy of p. It may take instructions from donor.
func Mutate(r *rand.Rand, p, donor *isa.Program) *isa.Program {
	p = p.Clone()
	for changes := 1 + r.IntN(2)*r.IntN(3); changes > 0; {
		if Mutators[weighted(r, Mutators, func(m Mutator) int { return m.weight })].Apply(r, p, donor) {
			changes--
		}
	}
	if r.IntN(16) != 0 {
		p.DropUnreachable()
	}
	p.DropUnusedMaps()
	return p
}

// Apply tries the mutator at one place.
func (m Mutator) Apply(r *rand.Rand, p, donor *isa.Program) bool {
	pc := oneOf(r, p.Starts()...)
	return m.apply(&mutation{newBuilder(r, Options{}, p), pc, &p.Insns[pc], donor})
}

func (m *mutation) takesOperand() bool {
	i := m.insn
	return i.IsBranch() || i.IsALU() && i.Code() != isa.Neg && i.Code() != isa.End
}

func (m *mutation) accesses() bool { return m.insn.Class() >= isa.LDX && m.insn.Class() <= isa.STX }

// become replaces the instruction with one that is defined.
func (m *mutation) become(i isa.Insn) bool {
	if i == *m.insn || i.Op == isa.WideLoad || m.insn.Op == isa.WideLoad || !isa.Defined([]isa.Insn{i}) {
		return false
	}
	*m.insn = i
	return true
}

func (m *mutation) constant() bool {
	i := *m.insn
	if i.Op == isa.WideLoad && m.pc+1 < len(m.Insns) {
		switch i.Src {
		case 0:
			copy(m.Insns[m.pc:], isa.Wide(i.Dst, uint64(m.edge())))
		case isa.MapValue:
			m.Insns[m.pc+1].Imm += oneOf[int32](m.Rand, 1, 8, -1, 1<<29)
		}
		return i.Src != isa.MapHandle
	}
	if i.Class() != isa.ST && i.Class() != isa.LD && (!m.takesOperand() || i.ByReg()) {
		return false
	}
	i.Imm = oneOf(m.Rand, i.Imm+1, i.Imm-1, i.Imm/2, -i.Imm, int32(m.edge()), int32(m.edge()))
	return m.become(i)
}

func (m *mutation) operation() bool {
	switch i := *m.insn; {
	case i.IsALU():
		return m.become(m.anyALU(i.Dst, m.near()))
	case i.IsBranch():
		i.Op = i.Op&0x0f | oneOf(m.Rand, jumpCodes...)
		return m.become(i)
	case i.Class() == isa.LDX:
		i.Op ^= isa.Mem ^ isa.MemSX
		return m.become(i)
	case i.Class() == isa.STX:
		i.Op, i.Imm = i.Op&0x1f|isa.Atomic, oneOf(m.Rand, atomicOps...)
		return m.become(i)
	}
	return false
}

func (m *mutation) width() bool {
	i := *m.insn
	switch {
	case m.accesses():
		i.Op = i.Op&^0x18 | isa.Sized(m.size())
	case i.IsALU() || i.IsBranch():
		flipWidth(&i)
	case i.Op == isa.JMP|isa.Ja:
		i = isa.Insn{Op: isa.JMP32 | isa.Ja, Imm: int32(i.Off)}
	}
	return m.become(i)
}

func (m *mutation) offset() bool {
	i := *m.insn
	size := int16(i.Size())
	i.Off += oneOf(m.Rand, size, -size, 8, -8, 1, -1, -512, int16(m.edge()))
	return m.accesses() && m.become(i)
}

// near returns a register that one of the last few instructions has used, so that it is likely to be live.
func (m *mutation) near() isa.Reg {
	if i := m.Insns[max(0, m.pc-m.IntN(4))]; i.Src != 0 && i.Op != isa.WideLoad && m.oneIn(3) {
		return min(i.Src, isa.R10)
	} else if i.Dst < isa.R10 {
		return i.Dst
	}
	return ctx
}

func (m *mutation) register() bool {
	i := *m.insn
	switch {
	case !m.takesOperand() && !m.accesses():
		return false
	case m.oneIn(3):
		i.Dst = oneOf(m.Rand, m.near(), m.near(), isa.Reg(m.IntN(isa.Registers)))
	case m.takesOperand():
		i.Op, i.Src, i.Imm = i.Op|isa.X, m.near(), 0
	default:
		i.Src = m.near()
	}
	return m.become(i)
}

// put adds instructions before the slot.
func (m *mutation) put(insns ...isa.Insn) bool {
	if len(insns) == 0 || len(m.Insns)+len(insns) > MaxSlots {
		return false
	}
	m.Replace(m.pc, m.pc, insns...)
	return true
}

func (m *mutation) insert() bool {
	switch r := m.near(); m.IntN(6) {
	case 0:
		jump := m.anyJump(r, m.near())
		jump.Off = int16(m.insn.Slots() * m.IntN(2))
		m.emit(jump)
	case 1:
		place := m.slot() - 32
		m.store(8, isa.R10, place, r)
		m.reload(r, 8, place)
	case 2:
		m.access(m.size(), r, 0)
		m.code = m.code[:1]
	default:
		m.emit(m.anyALU(r, m.near()))
	}
	return m.put(m.code...)
}

func (m *mutation) remove() bool {
	end := m.pc + m.insn.Slots()
	for end < len(m.Insns) && !m.Insns[end].IsExit() && m.oneIn(3) {
		end += m.Insns[end].Slots()
	}
	if m.insn.IsExit() || end >= len(m.Insns) {
		return false
	}
	m.Replace(m.pc, end)
	return true
}

func isStraight(i isa.Insn) bool { return !i.IsJump() && i.Op != isa.WideLoad && i.Op != 0 }

func (m *mutation) swap() bool {
	if m.pc+1 == len(m.Insns) || !isStraight(*m.insn) || !isStraight(m.Insns[m.pc+1]) {
		return false
	}
	slices.Reverse(m.Insns[m.pc : m.pc+2])
	return true
}

// target only jumps forwards: a chance loop takes the verifier a million steps to give up on.
func (m *mutation) target() bool {
	target := oneOf(m.Rand, m.Starts()...)
	return m.insn.IsBranch() && target > m.pc && m.insn.Aim(m.pc, target)
}

func (m *mutation) splice() bool {
	run := m.donor.Insns[m.IntN(len(m.donor.Insns)):]
	if end := slices.IndexFunc(run, func(i isa.Insn) bool { return !isStraight(i) }); end >= 0 {
		run = run[:end]
	}
	return m.put(run[:min(len(run), 1+m.IntN(4))]...)
}

func (m *mutation) setting() bool {
	switch m.IntN(6) {
	case 0:
		m.Type = isa.Type(m.IntN(int(isa.Plain)))
	case 1, 2:
		m.Checkpoints = !m.Checkpoints
	default:
		m.Privilege = isa.Privilege(m.IntN(int(isa.Admin) + 1))
	}
	// Without CAP_BPF no other type gets as far as the verifier.
	if m.Type != isa.SocketFilter {
		m.Privilege = max(m.Privilege, isa.BPF)
	}
	return true
}

func (m *mutation) changeMap() bool {
	if len(m.Maps) == 0 {
		return false
	}
	changed := &m.Maps[m.IntN(len(m.Maps))]
	keyed := changed.Kind == isa.Array || changed.Kind == isa.Hash
	switch choice := m.IntN(6); {
	case choice == 0 && m.insn.UsesMap():
		m.insn.Imm = int32(m.mapLike(isa.MapKind(m.IntN(int(isa.Other))), false))
	case !keyed || changed.Frozen != "":
		return false
	case choice <= 2 && changed.HasLock:
		return false // the kernel makes no such map
	case choice == 1:
		changed.ReadOnly, changed.WriteOnly = !changed.ReadOnly, false
	case choice == 2:
		changed.ReadOnly, changed.WriteOnly = false, !changed.WriteOnly
	case choice == 3 && changed.Kind == isa.Array && changed.Entries == 1 && !changed.HasLock:
		var content []byte
		for len(content) < int(changed.Value) {
			content = binary.LittleEndian.AppendUint64(content, uint64(m.edge()))
		}
		changed.Frozen, changed.ReadOnly, changed.WriteOnly = string(content[:changed.Value]), true, false
	case choice == 4:
		changed.Entries = 1 + m.Uint32N(4)
	default:
		changed.Value = max(8, changed.Value+m.Uint32N(9)-4)
	}
	return true
}

// flipBit reaches the verifier's checks of the encoding. It spares the distances of jumps, as target does.
func (m *mutation) flipBit() bool {
	code := isa.Encode(m.Insns[m.pc : m.pc+1])
	code[oneOf(m.Rand, 0, 0, 1, 2, 4)] ^= 1 << m.IntN(8)
	i := isa.Decode(code)[0]
	if target, jumps := i.Target(m.pc); jumps && target <= m.pc {
		return false
	}
	*m.insn = i
	return true
}

func (m *mutation) helper() bool {
	return m.insn.CallsHelper() && m.become(isa.Insn{Op: isa.JMP | isa.Call, Imm: m.Int32N(isa.LastHelper() + 2)})
}
