// Package isa has eBPF programs as inert data, and their forms as text and as ELF objects.
// The names are those of RFC 9669.
package isa

import (
	"encoding/binary"
	"slices"
)

// Reg is a register's number.
type Reg uint8

// The registers.
const (
	R0 Reg = iota
	R1
	R2
	R3
	R4
	R5
	R6
	R7
	R8
	R9
	R10
	Registers = 11
)

// The classes (RFC 9669, 3.3).
const (
	LD = iota
	LDX
	ST
	STX
	ALU
	JMP
	JMP32
	ALU64
)

// X says that the operand is the source register, and not the immediate.
const X = 0x08

// The arithmetic operations (4.1).
const (
	Add = iota << 4
	Sub
	Mul
	Div
	Or
	And
	Lsh
	Rsh
	Neg
	Mod
	Xor
	Mov
	Arsh
	End
)

// The jumps (4.3). MayGoto is Linux's own.
const (
	Ja = iota << 4
	Jeq
	Jgt
	Jge
	Jset
	Jne
	Jsgt
	Jsge
	Call
	Exit
	Jlt
	Jle
	Jslt
	Jsle
	MayGoto
)

// The modes of loads and stores (5).
const (
	Imm    = 0x00
	Abs    = 0x20
	Ind    = 0x40
	Mem    = 0x60
	MemSX  = 0x80
	Atomic = 0xc0
)

// The immediates of atomic operations, besides Add, Or, And and Xor (5.3).
const (
	Fetch   = 0x01
	Xchg    = 0xe0 | Fetch
	CmpXchg = 0xf0 | Fetch
)

// What the source field of a wide load (5.4) or a call (4.3.1) may say.
const (
	MapHandle Reg = 1
	MapValue  Reg = 2
	Local     Reg = 1
)

// WideLoad is the opcode of the one instruction that takes two slots.
const WideLoad = LD | Imm | 0x18

// Insn is one slot of a program. In a wide load of a map, Imm is an index in Program.Maps.
type Insn struct {
	Op       uint8
	Dst, Src Reg
	Off      int16
	Imm      int32
}

// Class returns one of LD to ALU64.
func (i Insn) Class() uint8 { return i.Op & 7 }

// Code returns the operation of an arithmetic instruction or a jump.
func (i Insn) Code() uint8 { return i.Op & 0xf0 }

// Mode returns the mode of a load or store.
func (i Insn) Mode() uint8 { return i.Op & 0xe0 }

var sizes = []int{4, 2, 1, 8}

// Size returns how many bytes a load or store moves.
func (i Insn) Size() int { return sizes[i.Op>>3&3] }

// Sized returns the opcode bits for an access of so many bytes.
func Sized(bytes int) uint8 { return uint8(slices.Index(sizes, bytes)) << 3 }

// ByReg reports whether an arithmetic instruction or a jump takes its operand from Src.
func (i Insn) ByReg() bool { return i.Op&X != 0 }

// Width returns the bits on which an arithmetic instruction or a jump works.
func (i Insn) Width() int {
	if i.Class() == ALU || i.Class() == JMP32 {
		return 32
	}
	return 64
}

// IsALU reports whether i is arithmetic.
func (i Insn) IsALU() bool { return i.Class() == ALU || i.Class() == ALU64 }

// IsJump reports whether i is of a jump class, as calls and exits are too.
func (i Insn) IsJump() bool { return i.Class() == JMP || i.Class() == JMP32 }

// IsBranch reports whether i is a conditional jump.
func (i Insn) IsBranch() bool {
	return i.IsJump() && i.Code() != Ja && i.Code() != Call && i.Code() != Exit
}

// IsAtomic reports whether i is an atomic operation.
func (i Insn) IsAtomic() bool { return i.Class() == STX && i.Mode() == Atomic }

// IsExit reports whether i returns from a function.
func (i Insn) IsExit() bool { return i.Op == JMP|Exit }

// CallsHelper reports whether i calls the helper numbered Imm.
func (i Insn) CallsHelper() bool { return i.Op == JMP|Call && i.Src == 0 }

// CallsLocal reports whether i calls a function of the program.
func (i Insn) CallsLocal() bool { return i.Op == JMP|Call && i.Src == Local }

// UsesMap reports whether i loads a map or the address of its value.
func (i Insn) UsesMap() bool { return i.Op == WideLoad && (i.Src == MapHandle || i.Src == MapValue) }

// Slots returns how many slots i takes.
func (i Insn) Slots() int {
	if i.Op == WideLoad {
		return 2
	}
	return 1
}

func (i Insn) isFar() bool { return i.CallsLocal() || i.Op == JMP32|Ja }

// Target returns where the jump or local call in slot pc leads.
func (i Insn) Target(pc int) (int, bool) {
	if i.isFar() {
		return pc + 1 + int(i.Imm), true
	}
	return pc + 1 + int(i.Off), i.IsBranch() || i.Op == JMP|Ja
}

// Aim makes the jump or local call in slot pc lead to target, and reports whether it reaches so far.
func (i *Insn) Aim(pc, target int) bool {
	if i.isFar() {
		i.Imm = int32(target - pc - 1)
		return true
	}
	i.Off = int16(target - pc - 1)
	return int(i.Off) == target-pc-1
}

// Wide returns the two slots that load a constant.
func Wide(dst Reg, value uint64) []Insn {
	return []Insn{{Op: WideLoad, Dst: dst, Imm: int32(value)}, {Imm: int32(value >> 32)}}
}

// WideValue returns the constant of a wide load.
func WideValue(first, second Insn) uint64 {
	return uint64(uint32(first.Imm)) | uint64(second.Imm)<<32
}

// Encode returns instructions in the little-endian encoding (3.1).
func Encode(insns []Insn) []byte {
	code := make([]byte, 0, 8*len(insns))
	for _, i := range insns {
		code = binary.LittleEndian.AppendUint16(append(code, i.Op, byte(i.Dst&15|i.Src<<4)), uint16(i.Off))
		code = binary.LittleEndian.AppendUint32(code, uint32(i.Imm))
	}
	return code
}

// Decode is the reverse of Encode.
func Decode(code []byte) []Insn {
	var insns []Insn
	for ; len(code) >= 8; code = code[8:] {
		insns = append(insns, Insn{code[0], Reg(code[1] & 15), Reg(code[1] >> 4),
			int16(binary.LittleEndian.Uint16(code[2:])), int32(binary.LittleEndian.Uint32(code[4:]))})
	}
	return insns
}
