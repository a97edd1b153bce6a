package interp

import (
	"math/bits"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

func (c *cpu) source(i isa.Insn) Word {
	if i.ByReg() {
		return c.get(i.Src)
	}
	return number(uint64(int64(i.Imm)))
}

func (c *cpu) alu(i isa.Insn) Word {
	wide := i.Class() == isa.ALU64
	if i.Code() == isa.End {
		return number(reorder(i, c.bits(c.get(i.Dst))))
	}
	src := c.source(i)
	var dst Word
	if i.Code() != isa.Mov {
		dst = c.get(i.Dst)
	}
	switch {
	case !wide:
		return number(uint64(calculate[uint32, int32](i, uint32(c.bits(dst)), uint32(c.bits(src)))))
	case i.Code() == isa.Mov && i.Off == 0:
		return src
	case i.Code() == isa.Add && dst.in != nil && src.in == nil:
		return dst.in.pointer(dst.n + src.n)
	case i.Code() == isa.Add && dst.in == nil && src.in != nil:
		return src.in.pointer(dst.n + src.n)
	case i.Code() == isa.Sub && dst.in != nil && src.in == nil:
		return dst.in.pointer(dst.n - src.n)
	case i.Code() == isa.Sub && dst.in == src.in:
		return number(dst.n - src.n)
	}
	return number(calculate[uint64, int64](i, c.bits(dst), c.bits(src)))
}

func calculate[U uint32 | uint64, S int32 | int64](i isa.Insn, a, b U) U {
	shift, signed := b%U(i.Width()), i.Off == 1
	switch code := i.Code(); {
	case code == isa.Add:
		return a + b
	case code == isa.Sub:
		return a - b
	case code == isa.Mul:
		return a * b
	case code == isa.Div && b == 0:
		return 0
	case code == isa.Mod && b == 0:
		return a
	case code == isa.Div && signed:
		return U(S(a) / S(b))
	case code == isa.Mod && signed:
		return U(S(a) % S(b))
	case code == isa.Div:
		return a / b
	case code == isa.Mod:
		return a % b
	case code == isa.Or:
		return a | b
	case code == isa.And:
		return a & b
	case code == isa.Xor:
		return a ^ b
	case code == isa.Lsh:
		return a << shift
	case code == isa.Rsh:
		return a >> shift
	case code == isa.Arsh:
		return U(S(a) >> shift)
	case code == isa.Neg:
		return -a
	}
	return U(signExtend(uint64(b), int(i.Off)/8))
}

// signExtend takes so many bytes as signed. Any other size leaves n as it is.
func signExtend(n uint64, bytes int) uint64 {
	switch bytes {
	case 1:
		return uint64(int8(n))
	case 2:
		return uint64(int16(n))
	case 4:
		return uint64(int32(n))
	}
	return n
}

func reorder(i isa.Insn, n uint64) uint64 {
	unused := 64 - i.Imm
	if i.Op == isa.ALU|isa.End {
		return n << unused >> unused
	}
	return bits.ReverseBytes64(n) >> unused
}

func (c *cpu) taken(i isa.Insn) bool {
	b := c.source(i)
	a := c.get(i.Dst)
	if i.Class() == isa.JMP32 {
		return test[uint32, int32](i.Code(), uint32(c.bits(a)), uint32(c.bits(b)))
	}
	if i.Code() != isa.Jset && a.in != nil && a.in == b.in {
		c.mustBeNear(a, b)
		return test[uint64, int64](i.Code(), rules.KernelHalf+a.n, rules.KernelHalf+b.n)
	}
	null := number(0)
	if (i.Code() == isa.Jeq || i.Code() == isa.Jne) && (a.in != nil && b == null || b.in != nil && a == null) {
		c.mustBeNear(a, b)
		return i.Code() == isa.Jne
	}
	return test[uint64, int64](i.Code(), c.bits(a), c.bits(b))
}

func (c *cpu) mustBeNear(a, b Word) {
	if x, y := int64(a.n), int64(b.n); min(x, y) < -rules.Near || max(x, y) > rules.Near {
		c.unknown("a comparison of a pointer that is far outside its object")
	}
}

func test[U uint32 | uint64, S int32 | int64](code uint8, a, b U) bool {
	switch code {
	case isa.Jeq:
		return a == b
	case isa.Jne:
		return a != b
	case isa.Jset:
		return a&b != 0
	case isa.Jgt:
		return a > b
	case isa.Jge:
		return a >= b
	case isa.Jlt:
		return a < b
	case isa.Jle:
		return a <= b
	case isa.Jsgt:
		return S(a) > S(b)
	case isa.Jsge:
		return S(a) >= S(b)
	case isa.Jslt:
		return S(a) < S(b)
	}
	return S(a) <= S(b)
}
