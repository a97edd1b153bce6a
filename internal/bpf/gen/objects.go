package gen

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

// edgeAccess uses a number as an offset that just reaches one end of an object.
func (b *builder) edgeAccess() {
	switch choice := b.IntN(10); {
	case choice < 3 && b.hasPacket():
		b.packetAccess()
	case choice == 3:
		b.stackAccess()
	case choice == 4:
		b.recordAccess()
	default:
		index := b.mapLike(oneOf(b.Rand, isa.Array, isa.Array, isa.Hash), false)
		size := int64(b.Maps[index].Value)
		s := b.ranged(size - 8)
		b.value(index)
		b.touch(s, size, b.size())
	}
}

// value puts a pointer to a map's value in b.base.
func (b *builder) value(index int) {
	m := b.Maps[index]
	if rules.HasValueAddress(m) && b.oneIn(3) {
		b.loadMap(b.base, index, isa.MapValue)
		return
	}
	key := int64(0)
	if b.oneIn(10) {
		key = int64(m.Entries) - b.Int64N(2)
	}
	b.storeImm(8, isa.R10, -8, key)
	b.loadMap(isa.R1, index, isa.MapHandle)
	b.stackAddress(isa.R2, -8)
	b.call(rules.MapLookup)
	b.nullCheck()
}

// nullCheck moves r0 to b.base, and leaves the motif if it is null.
func (b *builder) nullCheck() {
	b.copy(b.base, isa.R0)
	if b.slips() {
		if b.oneIn(2) {
			return
		}
		b.alu(oneOf[uint8](b.Rand, isa.Add, isa.Sub), b.base, 1+b.Int64N(8))
	}
	b.skip(b.jump(isa.Jeq, oneOf(b.Rand, isa.R0, b.base), 0))
}

// touch adds b.index to b.base, and accesses the first or the last bytes of an object.
func (b *builder) touch(s span, length int64, size int) {
	offset := length - int64(size) - s.high + b.beyond()
	if b.oneIn(3) {
		offset = -s.low - b.beyond()
	}
	// The verifier wants the variable part alone not to be negative.
	if s.low < 0 {
		b.alu(isa.Add, b.index, -s.low)
		offset += s.low
	}
	if b.oneIn(4) {
		b.aluReg(isa.Add, b.index, b.base)
		b.copy(b.base, b.index)
	} else {
		b.aluReg(isa.Add, b.base, b.index)
	}
	b.access(size, b.base, offset)
}

func (b *builder) access(size int, base isa.Reg, offset int64) {
	switch b.IntN(5) {
	case 0:
		b.storeImm(size, base, offset, b.edge())
	case 1:
		b.store(size, base, offset, b.sum)
	default:
		b.load(size, isa.R0, base, offset)
		b.fold(isa.R0)
	}
}

// fillStack writes so many bytes below the frame pointer, and returns where they start.
func (b *builder) fillStack(length int64) int64 {
	start := -(length + 7) &^ 7
	for offset := start; offset < 0; offset += 8 {
		switch {
		case b.slips():
			b.store(4, isa.R10, offset, b.sum)
		case b.oneIn(2):
			b.storeImm(8, isa.R10, offset, b.edge()*b.Int64N(2))
		default:
			b.store(8, isa.R10, offset, b.sum)
		}
	}
	return start
}

func (b *builder) stackAccess() {
	const length = 16
	s := b.ranged(length - 1)
	b.stackAddress(b.base, b.fillStack(length))
	b.touch(s, length, 1)
}

func (b *builder) recordAccess() {
	length := oneOf[int64](b.Rand, 16, 20, 64)
	s := b.ranged(length - 8)
	b.loadMap(isa.R1, b.mapLike(isa.Ring, false), isa.MapHandle)
	b.set(isa.R2, length)
	b.set(isa.R3, 0)
	b.call(rules.RingReserve)
	b.nullCheck()
	b.copy(isa.R1, b.base)
	if b.touch(s, length, b.size()); b.Exact && b.code[len(b.code)-1].IsALU() {
		b.code = b.code[:len(b.code)-2] // a new record holds what the scene does not decide
	}
	if b.slips() {
		return
	}
	b.set(isa.R2, 1) // wake nobody
	if b.call(oneOf[int32](b.Rand, rules.RingSubmit, rules.RingDiscard)); b.slips() {
		b.access(1, b.base, 0)
	}
}

func (b *builder) field(holds rules.Holds) int64 {
	fields, _ := rules.Context(b.Type)
	return int64(fields[slices.IndexFunc(fields, func(f rules.Field) bool { return f.Holds == holds })].Offset)
}

// packetAccess compares a pointer with the packet's end, in any of the ways that say the same.
func (b *builder) packetAccess() {
	varies := b.oneIn(2)
	if varies {
		if s := b.ranged(32); s.low < 0 {
			b.alu(isa.Add, b.index, -s.low)
		}
	}
	start, end := rules.PacketStart, rules.PacketEnd
	if !b.Exact && b.oneIn(8) {
		start, end = rules.PacketMetadata, rules.PacketStart
	}
	b.load(4, b.base, ctx, b.field(start))
	if b.load(4, isa.R2, ctx, b.field(end)); varies {
		b.aluReg(isa.Add, b.base, b.index)
	}
	size := b.size()
	length := int64(size) + b.Int64N(16)
	b.copy(isa.R1, b.base)
	b.alu(isa.Add, isa.R1, length)
	// Each says that r1 is past the end, or for the second pair at it.
	form := oneOf(b.Rand, [3]uint8{isa.Jgt, 1, 2}, [3]uint8{isa.Jlt, 2, 1}, [3]uint8{isa.Jge, 1, 2}, [3]uint8{isa.Jle, 2, 1})
	if form[0] == isa.Jge || form[0] == isa.Jle {
		length++
	}
	if b.oneIn(4) {
		opposite := map[uint8]uint8{isa.Jgt: isa.Jle, isa.Jlt: isa.Jge, isa.Jge: isa.Jlt, isa.Jle: isa.Jgt}[form[0]]
		inside := b.jumpReg(opposite, isa.Reg(form[1]), isa.Reg(form[2]))
		b.skip(b.emit(isa.Insn{Op: isa.JMP | isa.Ja}))
		b.land(inside)
	} else {
		b.skip(b.jumpReg(form[0], isa.Reg(form[1]), isa.Reg(form[2])))
	}
	if b.slips() {
		b.callHelper(b.helperWhere(func(h *rules.Helper) bool { return h.Effect == rules.MovesPacket && len(h.Args) <= 3 }))
	}
	b.access(size, b.base, length-int64(size)+b.beyond())
}

// stackPlay writes one slot in pieces, and reads it in others.
func (b *builder) stackPlay() {
	place := b.slot()
	somewhere := func(size int) int64 { return place + int64(size*b.IntN(8/size)*b.IntN(2)) }
	if b.Exact || !b.oneIn(3) {
		b.storeImm(8, isa.R10, place, b.edge()*b.Int64N(2))
	}
	b.partlyKnown(b.index)
	for range 1 + b.IntN(2) {
		if size := b.size(); b.oneIn(3) {
			b.storeImm(size, isa.R10, somewhere(size), b.edge()*b.Int64N(2))
		} else {
			b.store(size, isa.R10, somewhere(size), b.index)
		}
	}
	if b.oneIn(3) {
		b.skip(b.emit(b.anyJump(b.index, b.sum)))
	}
	size := b.size()
	if b.load(size, isa.R0, isa.R10, somewhere(size)); size < 8 && b.oneIn(4) {
		b.code[len(b.code)-1].Op ^= isa.Mem ^ isa.MemSX
	}
	b.fold(isa.R0)
}

func (b *builder) contextAccess() {
	fields, _ := rules.Context(b.Type)
	for range 8 {
		f := oneOf(b.Rand, fields...)
		size, writes := min(b.size(), f.Size), b.oneIn(3)
		if b.oneIn(2) {
			size = min(f.Size, 8)
		}
		offset := f.Offset + size*b.IntN(f.Size/size)
		i := isa.Insn{Op: isa.LDX | isa.Mem | isa.Sized(size), Dst: isa.R0, Src: ctx, Off: int16(offset)}
		if writes {
			i = isa.Insn{Op: isa.STX | isa.Mem | isa.Sized(size), Dst: ctx, Src: b.sum, Off: int16(offset)}
		}
		_, allowed := rules.FieldAt(b.Type, offset, i)
		decided := slices.Contains([]string{"len", "mark", "priority", "cb"}, f.Name)
		if f.Holds <= rules.Scratch && (allowed || b.slips()) && (decided || !b.Exact) {
			if b.emit(i); !writes {
				b.fold(isa.R0)
			}
			return
		}
	}
	b.arithmetic()
}

func (b *builder) legacyLoad() {
	i := isa.Insn{Op: isa.LD | isa.Abs | isa.Sized(1<<b.IntN(3)), Imm: b.Int32N(40)}
	if b.oneIn(2) {
		b.narrow(b.index, 15)
		i.Op, i.Src = i.Op^isa.Abs^isa.Ind, b.index
	}
	b.emit(i)
	b.fold(isa.R0)
}

func (b *builder) atomics() {
	if b.oneIn(2) {
		b.stackAddress(b.base, b.fillStack(8))
	} else {
		b.value(b.mapLike(isa.Array, false))
	}
	op, size, operand := oneOf(b.Rand, atomicOps...), 4<<b.IntN(2), b.index
	if b.partlyKnown(operand); op == isa.CmpXchg {
		b.load(size, isa.R0, b.base, 0)
		b.alu(isa.Add, isa.R0, b.Int64N(2))
	}
	if !b.Exact && b.oneIn(6) {
		operand = b.base
	}
	if b.atomic(op, size, b.base, b.beyond(), operand); op == isa.CmpXchg {
		b.fold(isa.R0)
	}
	if b.fold(operand); operand != b.base {
		b.access(8, b.base, 0)
	}
}

// pointerPlay does to a pointer what is done to numbers.
func (b *builder) pointerPlay() {
	switch b.IntN(4) {
	case 0:
		b.copy(b.base, ctx)
	case 1:
		b.stackAddress(b.base, b.fillStack(8))
	default:
		b.value(b.mapLike(oneOf(b.Rand, isa.Array, isa.Hash), false))
	}
	switch place := b.slot() - 8; b.IntN(6) {
	case 0:
		b.emit(b.anyALU(b.base, oneOf(b.Rand, b.sum, b.base, isa.R10)))
		b.fold(b.base)
	case 1:
		b.skip(b.emit(b.anyJump(b.base, oneOf(b.Rand, b.sum, ctx, isa.R10))))
		b.alu(isa.Add, b.sum, 1)
	case 2:
		b.store(8, b.base, 0, oneOf(b.Rand, b.base, ctx))
	default:
		if b.store(8, isa.R10, place, b.base); b.slips() {
			b.storeImm(1, isa.R10, place+b.Int64N(8), 0)
		}
		b.reload(b.index, 8, place)
		b.load(4, isa.R0, b.index, 0)
	}
}

func (b *builder) lockedSection() {
	index := b.mapLike(oneOf(b.Rand, isa.Array, isa.Hash), true)
	b.value(index)
	lock := func(helper int32) {
		if !b.slips() {
			b.copy(isa.R1, b.base)
			b.alu(isa.Add, isa.R1, int64(b.Maps[index].Lock))
			b.call(helper)
		}
	}
	lock(rules.SpinLock)
	b.access(4, b.base, 8-4*b.beyond())
	lock(rules.SpinUnlock)
}

// loop counts up or down over a buffer on the stack.
func (b *builder) loop() {
	passes := 2 + b.Int64N(4)
	start, step, exit := int64(0), int64(1), isa.Insn{Op: isa.JMP | oneOf[uint8](b.Rand, isa.Jlt, isa.Jslt, isa.Jne), Imm: int32(passes + b.beyond())}
	if b.oneIn(3) {
		start, step, exit = passes-1, -1, isa.Insn{Op: isa.JMP | isa.Jsge, Imm: int32(-b.beyond())}
	}
	b.fillStack(8)
	b.set(b.index, start)
	top := len(b.code)
	b.emit(b.anyALU(b.sum, b.index))
	if b.oneIn(2) {
		b.stackAddress(b.base, -passes)
		b.aluReg(isa.Add, b.base, b.index)
		b.access(1, b.base, 0)
	}
	b.alu(isa.Add, b.index, step)
	exit.Dst = b.index
	exit.Aim(len(b.code), top)
	if b.emit(exit); step > 0 {
		b.mayNarrow()
	}
}

// subprogram has a function do a motif, or use the caller's stack.
func (b *builder) subprogram() {
	b.copy(isa.R1, ctx)
	b.copy(isa.R2, b.sum)
	if b.oneIn(2) {
		b.emit(b.function(func(f *builder) {
			f.copy(ctx, isa.R1)
			f.copy(f.sum, isa.R2)
			f.motif()
			f.copy(isa.R0, f.sum)
		}))
		b.copy(b.sum, isa.R0)
		return
	}
	place := b.fillStack(8)
	b.stackAddress(isa.R3, place)
	b.emit(b.function(func(f *builder) {
		f.sum = isa.R2
		if f.access(f.size(), isa.R3, 8*f.beyond()); f.slips() {
			f.store(8, isa.R3, 0, isa.R10)
		}
		f.copy(isa.R0, isa.R2)
	}))
	b.fold(isa.R0)
	b.access(8, isa.R10, place)
}
