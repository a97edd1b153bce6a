package isa

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/cilium/ebpf/asm"
)

var (
	aluSigns = map[uint8]string{
		Add: "+=", Sub: "-=", Mul: "*=", Div: "/=", Or: "|=", And: "&=", Lsh: "<<=", Rsh: ">>=", Mod: "%=", Xor: "^=", Mov: "=", Arsh: "s>>=",
	}
	jumpSigns = map[uint8]string{
		Jeq: "==", Jgt: ">", Jge: ">=", Jset: "&", Jne: "!=", Jsgt: "s>", Jsge: "s>=", Jlt: "<", Jle: "<=", Jslt: "s<", Jsle: "s<=",
	}
	atomicNames = map[int32]string{Add: "add", Or: "or", And: "and", Xor: "xor"}
)

var helperNames = sync.OnceValue(func() []string {
	names := []string{"unknown"}
	word := regexp.MustCompile(`[A-Z]`)
	for {
		name, known := strings.CutPrefix(asm.BuiltinFunc(len(names)).String(), "Fn")
		if !known {
			return names
		}
		names = append(names, "bpf"+strings.ToLower(word.ReplaceAllString(name, "_$0")))
	}
})

// HelperName returns the kernel's name for a helper, or "unknown".
func HelperName(id int32) string {
	if uint(id) >= uint(len(helperNames())) {
		id = 0
	}
	return helperNames()[id]
}

// LastHelper returns the highest number of a helper. Linux adds no more.
func LastHelper() int32 { return int32(len(helperNames()) - 1) }

// Sign returns the operator of an arithmetic instruction or a conditional jump, as listings have it.
func (i Insn) Sign() string {
	switch {
	case i.IsJump():
		return jumpSigns[i.Code()]
	case (i.Code() == Div || i.Code() == Mod) && i.Off == 1:
		return "s" + aluSigns[i.Code()]
	}
	return aluSigns[i.Code()]
}

func (r Reg) named(width int) string {
	if width == 32 {
		return fmt.Sprintf("w%d", r)
	}
	return fmt.Sprintf("r%d", r)
}

// Format returns the instruction at the start of insns in the verifier's syntax. What has none is spelled
// as a ".raw" line.
func Format(insns []Insn) string {
	i := insns[0]
	text := ""
	switch {
	case !Defined(insns):
	case i.IsALU():
		text = formatALU(i)
	case i.IsJump():
		text = formatJump(i)
	case i.Class() == LD:
		text = formatLoad(insns)
	default:
		text = formatAccess(i)
	}
	if text == "" {
		return formatRaw(i)
	}
	return text
}

func formatRaw(i Insn) string {
	return fmt.Sprintf(".raw %#02x, %d, %d, %d, %d", i.Op, i.Dst, i.Src, i.Off, i.Imm)
}

func formatALU(i Insn) string {
	dst := i.Dst.named(i.Width())
	switch {
	case i.Code() == Neg:
		return fmt.Sprintf("%s = -%[1]s", dst)
	case i.Code() == End:
		order := "le"
		if i.Class() == ALU64 {
			order = "bswap"
		} else if i.ByReg() {
			order = "be"
		}
		return fmt.Sprintf("r%d = %s%d r%[1]d", i.Dst, order, i.Imm)
	case i.Code() == Mov && i.Off != 0:
		return fmt.Sprintf("%s = (s%d)%s", dst, i.Off, i.Src.named(i.Width()))
	case i.ByReg():
		return fmt.Sprintf("%s %s %s", dst, i.Sign(), i.Src.named(i.Width()))
	}
	return fmt.Sprintf("%s %s %d", dst, i.Sign(), i.Imm)
}

func formatJump(i Insn) string {
	switch {
	case i.IsExit() && i.Off != 0:
		return ""
	case i.IsExit():
		return "exit"
	case i.CallsHelper():
		return fmt.Sprintf("call %s#%d", HelperName(i.Imm), i.Imm)
	case i.CallsLocal():
		return fmt.Sprintf("call pc%+d", i.Imm)
	case i.Code() == Call:
		return ""
	case i.Op == JMP|Ja:
		return fmt.Sprintf("goto pc%+d", i.Off)
	case i.Op == JMP32|Ja:
		return fmt.Sprintf("gotol pc%+d", i.Imm)
	case i.Code() == MayGoto:
		return fmt.Sprintf("may_goto pc%+d", i.Off)
	}
	operand := fmt.Sprintf("%#x", uint32(i.Imm))
	if i.ByReg() {
		operand = i.Src.named(i.Width())
	}
	return fmt.Sprintf("if %s %s %s goto pc%+d", i.Dst.named(i.Width()), i.Sign(), operand, i.Off)
}

func formatLoad(insns []Insn) string {
	switch i := insns[0]; {
	case i.Mode() == Abs:
		return fmt.Sprintf("r0 = *(u%d *)skb[%d]", 8*i.Size(), i.Imm)
	case i.Mode() == Ind:
		return fmt.Sprintf("r0 = *(u%d *)skb[r%d + %d]", 8*i.Size(), i.Src, i.Imm)
	case i.Src == 0:
		return fmt.Sprintf("r%d = %#x ll", i.Dst, WideValue(i, insns[1]))
	case i.Src == MapHandle:
		return fmt.Sprintf("r%d = map[%s]", i.Dst, MapName(int(i.Imm)))
	case i.Src == MapValue:
		return fmt.Sprintf("r%d = map[%s][0]%+d", i.Dst, MapName(int(i.Imm)), insns[1].Imm)
	}
	return ""
}

func formatAccess(i Insn) string {
	bits := 8 * i.Size()
	place := fmt.Sprintf("(u%d *)(r%d %+d)", bits, i.Dst, i.Off)
	atomic := map[int]string{32: "atomic", 64: "atomic64"}[bits]
	switch {
	case i.Class() == LDX:
		return fmt.Sprintf("r%d = *(%c%d *)(r%d %+d)", i.Dst, map[uint8]rune{Mem: 'u', MemSX: 's'}[i.Mode()], bits, i.Src, i.Off)
	case i.Class() == ST:
		return fmt.Sprintf("*%s = %d", place, i.Imm)
	case !i.IsAtomic():
		return fmt.Sprintf("*%s = r%d", place, i.Src)
	case i.Imm == CmpXchg:
		return fmt.Sprintf("r0 = %s_cmpxchg(%s, r0, r%d)", atomic, place, i.Src)
	case i.Imm == Xchg:
		return fmt.Sprintf("r%d = %s_xchg(%s, r%[1]d)", i.Src, atomic, place)
	case i.Imm&Fetch != 0:
		return fmt.Sprintf("r%d = %s_fetch_%s(%s, r%[1]d)", i.Src, atomic, atomicNames[i.Imm&^Fetch], place)
	}
	return fmt.Sprintf("lock *%s %s r%d", place, aluSigns[uint8(i.Imm)], i.Src)
}

// Line returns the instruction in a slot as Format does, or says that there is none.
func (p *Program) Line(pc int) string {
	if pc < 0 || pc >= len(p.Insns) {
		return "(outside the program)"
	}
	if i := p.Insns[pc]; i.UsesMap() && uint(i.Imm) >= uint(len(p.Maps)) {
		return formatRaw(i)
	}
	return Format(p.Insns[pc:])
}

// Text returns the listing that Parse reads.
func (p *Program) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, ".type %s\n.privilege %s\n", p.Type, p.Privilege)
	if p.Checkpoints {
		b.WriteString(".checkpoints\n")
	}
	for index, m := range p.Maps {
		fmt.Fprintf(&b, ".map %s %s\n", MapName(index), m)
	}
	for pc := 0; pc < len(p.Insns); pc++ {
		line := p.Line(pc)
		fmt.Fprintf(&b, "%3d: %s\n", pc, line)
		if line[0] != '.' {
			pc += p.Insns[pc].Slots() - 1
		}
	}
	return b.String()
}

func (m Map) String() string {
	text := fmt.Sprintf("%s key=%d value=%d entries=%d", m.Kind, m.Key, m.Value, m.Entries)
	if m.HasLock {
		text += fmt.Sprintf(" lock=%d", m.Lock)
	}
	if m.ReadOnly {
		text += " readonly"
	}
	if m.WriteOnly {
		text += " writeonly"
	}
	if m.Frozen != "" {
		text += fmt.Sprintf(" frozen=%x", m.Frozen)
	}
	return text
}
