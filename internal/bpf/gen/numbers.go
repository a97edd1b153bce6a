package gen

import (
	"math/bits"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

var (
	aluCodes  = []uint8{isa.Add, isa.Sub, isa.Mul, isa.Div, isa.Or, isa.And, isa.And, isa.Lsh, isa.Rsh, isa.Mod, isa.Xor, isa.Mov, isa.Arsh}
	jumpCodes = []uint8{isa.Jeq, isa.Jgt, isa.Jge, isa.Jset, isa.Jne, isa.Jsgt, isa.Jsge, isa.Jlt, isa.Jle, isa.Jslt, isa.Jsle}
	atomicOps = []int32{isa.Add, isa.Or, isa.And, isa.Xor, isa.Add | isa.Fetch, isa.Or | isa.Fetch, isa.And | isa.Fetch, isa.Xor | isa.Fetch, isa.Xchg, isa.CmpXchg}
)

// The offset of cb in struct __sk_buff.
const controlBlock = 48

// unknown puts a number in dst that the verifier cannot know. It may make a call.
func (b *builder) unknown(dst isa.Reg) {
	if !b.Exact && b.oneIn(3) {
		b.call(oneOf[int32](b.Rand, rules.GetPrandomU32, rules.KtimeGetNs))
		b.copy(dst, isa.R0)
		return
	}
	b.unknownWithoutCall(dst)
}

func (b *builder) unknownWithoutCall(dst isa.Reg) {
	size := oneOf(b.Rand, 8, 8, 8, 4, 4, 2, 1)
	if b.Type != isa.XDP && !b.oneIn(6) {
		b.load(size, dst, ctx, controlBlock+8*b.Int64N(2))
	} else {
		b.loadMap(dst, b.mapLike(isa.Array, false), isa.MapValue)
		b.load(size, dst, dst, 8*b.Int64N(2))
	}
	if size < 8 && b.oneIn(4) {
		b.code[len(b.code)-1].Op ^= isa.Mem ^ isa.MemSX
	}
}

// anyALU returns any arithmetic on dst.
func (b *builder) anyALU(dst, src isa.Reg) isa.Insn {
	i := isa.Insn{Op: oneOf[uint8](b.Rand, isa.ALU, isa.ALU64), Dst: dst}
	switch b.IntN(16) {
	case 0:
		i.Op |= isa.Neg
		return i
	case 1:
		return isa.Insn{Op: oneOf[uint8](b.Rand, isa.ALU, isa.ALU|isa.X, isa.ALU64) | isa.End, Dst: dst, Imm: 16 << b.IntN(3)}
	case 2:
		i.Op, i.Src, i.Off = i.Op|isa.Mov|isa.X, oneOf(b.Rand, dst, src), 8<<b.IntN(1+i.Width()/32)
		return i
	}
	code := oneOf(b.Rand, aluCodes...)
	divides := code == isa.Div || code == isa.Mod
	if i.Op |= code; divides {
		i.Off = int16(b.IntN(2))
	}
	switch {
	case b.oneIn(2):
		i.Op, i.Src = i.Op|isa.X, src
	case code == isa.Lsh || code == isa.Rsh || code == isa.Arsh:
		i.Imm = oneOf(b.Rand, 32, 31, -1, b.Int32(), b.Int32()) & int32(i.Width()-1)
	default:
		if i.Imm = int32(b.edge()); divides && i.Imm == 0 {
			i.Imm = -1
		}
	}
	return i
}

// anyJump returns any condition on dst.
func (b *builder) anyJump(dst, src isa.Reg) isa.Insn {
	i := isa.Insn{Op: oneOf[uint8](b.Rand, isa.JMP, isa.JMP32) | oneOf(b.Rand, jumpCodes...), Dst: dst}
	if b.oneIn(3) {
		i.Op, i.Src = i.Op|isa.X, src
	} else {
		i.Imm = int32(b.edge())
	}
	return i
}

// partlyKnown gives a register a mix of known and unknown bits, which is where bounds go wrong.
func (b *builder) partlyKnown(dst isa.Reg) {
	if b.oneIn(4) {
		b.set(dst, b.edge())
		return
	}
	b.unknownWithoutCall(dst)
	switch b.IntN(5) {
	case 0:
		b.alu(isa.Lsh, dst, 32)
		b.alu(oneOf[uint8](b.Rand, isa.Or, isa.Add), dst, b.edge())
	case 1:
		b.alu(isa.And, dst, b.edge())
	case 2:
		b.skip(b.emit(b.anyJump(dst, b.sum)))
	}
}

// arithmetic mixes two numbers at random.
func (b *builder) arithmetic() {
	x, y := b.index, b.base
	b.partlyKnown(x)
	b.partlyKnown(y)
	for range 2 + b.IntN(5) {
		if b.oneIn(3) {
			x, y = y, x
		}
		switch b.IntN(8) {
		case 0:
			b.skip(b.emit(b.anyJump(x, y)))
		case 1:
			over := b.emit(b.anyJump(x, y))
			b.emit(b.anyALU(x, y))
			b.land(over)
		default:
			b.emit(b.anyALU(x, y))
		}
	}
	b.fold(x)
}

// A span is the range that a number is meant to be in.
type span struct{ low, high int64 }

// ranged puts a number in b.index that is at most most wide. It may make calls.
func (b *builder) ranged(most int64) span {
	s := b.narrow(b.index, 1+b.Int64N(max(most, 1)))
	for range b.IntN(3) {
		if b.oneIn(3) {
			s = b.move(b.index, s, most)
		} else {
			b.carry(b.index, s)
		}
	}
	return s
}

// narrow puts a number from 0 to about n in r.
func (b *builder) narrow(r isa.Reg, n int64) span {
	width := int64(bits.Len64(uint64(n+1)) - 1)
	mask, other := int64(1)<<width-1, b.scratch()
	b.unknown(r)
	switch b.IntN(16) {
	case 0, 1, 2:
		b.alu(isa.And, r, mask)
		b.mayNarrow()
		return span{0, mask}
	case 3:
		b.alu(isa.Rsh, r, 64-width)
		return span{0, mask}
	case 4:
		b.alu(isa.Arsh, r, 64-width)
		return span{-(mask + 1) / 2, mask / 2}
	case 5, 6, 7:
		return b.eitherOf(r, n)
	case 8:
		// The verifier must carry the bound from a copy back.
		b.copy(other, r)
		b.skip(b.jump(isa.Jgt, other, n))
	case 9:
		b.set(other, n)
		b.skip(b.jumpReg(isa.Jlt, other, r))
	case 10:
		b.skip(b.jump(isa.Jsgt, r, n))
		b.skip(b.jump(isa.Jslt, r, -b.beyond()))
	case 11:
		b.emit(isa.Insn{Op: isa.ALU | isa.Mov | isa.X, Dst: r, Src: r})
		b.skip(b.emit(isa.Insn{Op: isa.JMP32 | isa.Jge, Dst: r, Imm: int32(n + 1)}))
	case 12:
		if !b.Exact {
			return b.narrowByArithmetic(r, other, mask)
		}
		fallthrough
	default:
		b.skip(b.jump(isa.Jgt, r, n))
	}
	return span{0, n}
}

func (b *builder) narrowByArithmetic(r, other isa.Reg, n int64) span {
	switch b.IntN(4) {
	case 0:
		b.alu(isa.Mod, r, n+1)
	case 1:
		b.alu(isa.And, r, 4*n+3)
		b.alu(isa.Div, r, 4)
	case 2:
		b.copy(other, r)
		b.alu(isa.And, other, 3)
		b.alu(isa.And, r, n)
		b.aluReg(oneOf[uint8](b.Rand, isa.Rsh, isa.Arsh), r, other)
	default:
		b.alu(isa.And, r, n)
		b.copy(other, r)
		b.alu(isa.Add, other, 1)
		b.aluReg(isa.Xor, r, other)
		b.alu(isa.And, r, n)
	}
	b.mayNarrow()
	return span{0, n}
}

// eitherOf gives r one constant on each of two paths that join. The verifier may prune the second only if the
// constant does not matter, so it must trace each use back to here.
func (b *builder) eitherOf(r isa.Reg, n int64) span {
	values := [2]int64{b.Int64N(n + 1), n}
	if !b.Exact && b.oneIn(4) {
		values[b.IntN(2)] = oneOf(b.Rand, n+1, -1, 4096)
	}
	place := b.slot()
	set := func(value int64) { b.set(r, value) }
	if b.oneIn(2) {
		set = func(value int64) { b.storeImm(8, isa.R10, place, value) }
		defer b.reload(r, 8, place)
	}
	b.copy(isa.R0, r)
	set(values[0])
	over := b.jump(oneOf[uint8](b.Rand, isa.Jeq, isa.Jgt, isa.Jset), isa.R0, 1)
	set(values[1])
	b.land(over)
	return span{0, n}
}

func (b *builder) slot() int64 { return -8 * (1 + b.Int64N(4)) }

// reload reads the stack with a load or an atomic operation.
func (b *builder) reload(r isa.Reg, size int, place int64) {
	if size < 4 || !b.oneIn(3) {
		b.load(size, r, isa.R10, place)
		return
	}
	op := oneOf(b.Rand, atomicOps[4:]...)
	if b.set(r, 0); op == isa.CmpXchg {
		b.set(isa.R0, 0)
		defer b.copy(r, isa.R0)
	}
	b.atomic(op, size, isa.R10, place, r)
}

// move shifts or stretches a range, to at most most wide.
func (b *builder) move(r isa.Reg, s span, most int64) span {
	switch n := b.Int64N(33) - 16; {
	case 2*(s.high-s.low) <= most && b.oneIn(2):
		if b.oneIn(2) {
			b.alu(isa.Lsh, r, 1)
		} else {
			b.alu(isa.Mul, r, 2)
		}
		return span{2 * s.low, 2 * s.high}
	case b.oneIn(4):
		b.set(isa.R0, n)
		b.aluReg(isa.Sub, isa.R0, r)
		b.copy(r, isa.R0)
		return span{n - s.high, n - s.low}
	default:
		if b.alu(isa.Add, r, n); s.low+n >= 0 {
			b.mayNarrow()
		}
		return span{s.low + n, s.high + n}
	}
}

// carry takes a number through something that leaves it as it is.
func (b *builder) carry(r isa.Reg, s span) {
	switch choice := b.IntN(6); {
	case choice == 0 && b.hasBPF():
		b.copy(isa.R1, r)
		b.emit(b.function(func(f *builder) { f.copy(isa.R0, isa.R1) }))
		b.copy(r, isa.R0)
	case choice == 1:
		b.emit(isa.Insn{Op: isa.ALU64 | isa.Mov | isa.X, Dst: r, Src: r, Off: 16 << b.IntN(2)})
	case choice == 2 && s.low >= 0:
		b.copy(isa.R0, r)
		b.mayNarrow()
		b.copy(r, isa.R0)
	default:
		size, place := 8, b.slot()
		if s.low >= 0 && b.oneIn(2) {
			if size = 2 << b.IntN(2); !b.Exact && b.oneIn(4) {
				place += 4
			}
		}
		b.store(size, isa.R10, place, r)
		b.reload(r, size, place)
	}
}
