package isa

// Defined reports whether the instruction at the start of insns is one of RFC 9669 or of Linux, with its
// unused fields zero. Linux ignores the offset of an exit.
func Defined(insns []Insn) bool {
	i := insns[0]
	if i.Dst > R10 || i.Src > R10 {
		return false
	}
	switch i.Class() {
	case ALU, ALU64:
		return definedALU(i)
	case JMP, JMP32:
		return definedJump(i)
	case LDX:
		return i.Imm == 0 && (i.Mode() == Mem || i.Mode() == MemSX && i.Size() < 8)
	case ST:
		return i.Mode() == Mem && i.Src == 0
	case STX:
		_, known := atomicNames[i.Imm&^Fetch]
		return i.Mode() == Mem && i.Imm == 0 || i.IsAtomic() && i.Size() >= 4 && (known || i.Imm == Xchg || i.Imm == CmpXchg)
	}
	if i.Op == WideLoad {
		const lastKind = 6
		return len(insns) > 1 && insns[1] == Insn{Imm: insns[1].Imm} && i.Off == 0 && i.Src <= lastKind &&
			(i.Src != MapHandle || insns[1].Imm == 0)
	}
	return (i.Mode() == Ind || i.Mode() == Abs && i.Src == 0) && i.Size() < 8 && i.Dst == 0 && i.Off == 0
}

func hasOneOperand(i Insn) bool { return i.ByReg() && i.Imm == 0 || !i.ByReg() && i.Src == 0 }

func definedALU(i Insn) bool {
	switch i.Code() {
	case Neg:
		return !i.ByReg() && i.Src == 0 && i.Off == 0 && i.Imm == 0
	case End:
		return i.Src == 0 && i.Off == 0 && (i.Imm == 16 || i.Imm == 32 || i.Imm == 64) && (i.Class() == ALU || !i.ByReg())
	case Div, Mod:
		return hasOneOperand(i) && (i.Off == 0 || i.Off == 1)
	case Mov:
		return hasOneOperand(i) && (i.Off == 0 || i.ByReg() && (i.Off == 8 || i.Off == 16 || i.Off == 32 && i.Class() == ALU64))
	}
	return i.Code() < End && hasOneOperand(i) && i.Off == 0
}

func definedJump(i Insn) bool {
	const kernelFunction = 2
	switch i.Code() {
	case Ja:
		return i == Insn{Op: JMP | Ja, Off: i.Off} || i == Insn{Op: JMP32 | Ja, Imm: i.Imm}
	case Call:
		return i.Op == JMP|Call && i.Dst == 0 && (i.Src == kernelFunction || i.Src <= Local && i.Off == 0)
	case Exit:
		return i == Insn{Op: JMP | Exit, Off: i.Off}
	case MayGoto:
		return i == Insn{Op: JMP | MayGoto, Off: i.Off}
	}
	return i.Code() < MayGoto && hasOneOperand(i)
}
