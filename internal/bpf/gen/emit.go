package gen

import "github.com/quern-fuzz/quern/internal/bpf/isa"

// emit returns the slot of the first.
func (b *builder) emit(insns ...isa.Insn) int {
	b.code = append(b.code, insns...)
	return len(b.code) - len(insns)
}

func (b *builder) alu(code uint8, dst isa.Reg, imm int64) {
	b.emit(isa.Insn{Op: isa.ALU64 | code, Dst: dst, Imm: int32(imm)})
}

func (b *builder) aluReg(code uint8, dst, src isa.Reg) {
	b.emit(isa.Insn{Op: isa.ALU64 | isa.X | code, Dst: dst, Src: src})
}

// mayNarrow makes the last instruction one of 32 bits, half of the time.
func (b *builder) mayNarrow() {
	if b.oneIn(2) {
		flipWidth(&b.code[len(b.code)-1])
	}
}

func flipWidth(i *isa.Insn) {
	if i.IsALU() {
		i.Op ^= isa.ALU ^ isa.ALU64
	} else {
		i.Op ^= isa.JMP ^ isa.JMP32
	}
}

func (b *builder) copy(dst, src isa.Reg) { b.aluReg(isa.Mov, dst, src) }

func (b *builder) set(dst isa.Reg, value int64) {
	if value == int64(int32(value)) {
		b.alu(isa.Mov, dst, value)
	} else {
		b.emit(isa.Wide(dst, uint64(value))...)
	}
}

func (b *builder) load(size int, dst, base isa.Reg, offset int64) {
	b.emit(isa.Insn{Op: isa.LDX | isa.Mem | isa.Sized(size), Dst: dst, Src: base, Off: int16(offset)})
}

func (b *builder) store(size int, base isa.Reg, offset int64, src isa.Reg) {
	b.emit(isa.Insn{Op: isa.STX | isa.Mem | isa.Sized(size), Dst: base, Src: src, Off: int16(offset)})
}

func (b *builder) storeImm(size int, base isa.Reg, offset, imm int64) {
	b.emit(isa.Insn{Op: isa.ST | isa.Mem | isa.Sized(size), Dst: base, Off: int16(offset), Imm: int32(imm)})
}

func (b *builder) atomic(op int32, size int, base isa.Reg, offset int64, src isa.Reg) {
	b.emit(isa.Insn{Op: isa.STX | isa.Atomic | isa.Sized(size), Dst: base, Src: src, Off: int16(offset), Imm: op})
}

func (b *builder) call(helper int32) { b.emit(isa.Insn{Op: isa.JMP | isa.Call, Imm: helper}) }

func (b *builder) loadMap(dst isa.Reg, index int, what isa.Reg) {
	b.emit(isa.Insn{Op: isa.WideLoad, Dst: dst, Src: what, Imm: int32(index)}, isa.Insn{})
}

func (b *builder) stackAddress(dst isa.Reg, offset int64) {
	b.copy(dst, isa.R10)
	b.alu(isa.Add, dst, offset)
}

// jump and jumpReg return the slot of a jump that has no target yet.
func (b *builder) jump(code uint8, dst isa.Reg, imm int64) int {
	return b.emit(isa.Insn{Op: isa.JMP | code, Dst: dst, Imm: int32(imm)})
}

func (b *builder) jumpReg(code uint8, dst, src isa.Reg) int {
	return b.emit(isa.Insn{Op: isa.JMP | isa.X | code, Dst: dst, Src: src})
}

// land makes jumps lead to the next instruction.
func (b *builder) land(jumps ...int) {
	for _, pc := range jumps {
		b.code[pc].Aim(pc, len(b.code))
	}
}

// skip makes a jump leave the motif.
func (b *builder) skip(jump int) { b.skips = append(b.skips, jump) }

// fold makes the result depend on a number.
func (b *builder) fold(r isa.Reg) { b.aluReg(oneOf[uint8](b.Rand, isa.Add, isa.Xor), b.sum, r) }
