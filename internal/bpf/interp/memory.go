package interp

import (
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

func (c *cpu) memory(i isa.Insn) {
	loads, size := i.Class() == isa.LDX, i.Size()
	operand, base := number(uint64(int64(i.Imm))), i.Dst
	switch i.Class() {
	case isa.LDX:
		base = i.Src
	case isa.STX:
		operand = c.get(i.Src)
	}
	at := c.get(base)
	at.n += uint64(int64(i.Off))
	c.reach(at, uint64(size), loads || i.IsAtomic(), !loads)
	var field rules.Field
	if at.in.sort == contextFields {
		var allowed bool
		if field, allowed = rules.FieldAt(c.Type, int(at.n), i); !allowed {
			c.broke(rules.Permitted, "the context does not allow this access to %d bytes at offset %d", size, at.n)
		}
	}
	switch {
	case field.Holds > rules.Scratch:
		c.put(i.Dst, c.pointerField(field))
	case loads && i.Mode() == isa.MemSX:
		c.put(i.Dst, number(signExtend(c.read(at, size).n, size)))
	case loads:
		c.put(i.Dst, c.read(at, size))
	case i.IsAtomic():
		c.atomic(i, at, operand)
	case field.Holds == rules.Narrowed:
		c.bits(operand)
		c.write(at, size, number(c.draw(c.here(rules.Memory, 0), 64, fact{})))
	default:
		c.write(at, size, operand)
	}
}

func (c *cpu) pointerField(f rules.Field) Word {
	p := c.packet
	switch f.Holds {
	case rules.Socket:
		c.unknown("a socket")
	case rules.PacketEnd:
		return p.pointer(uint64(p.high))
	case rules.PacketMetadata:
		if p.low == 0 {
			key := p.key
			key.Source = rules.Metadata
			p.low = -int64(c.draw(key, 8, fact{0, key.PC < 0}))
		}
		return p.pointer(uint64(p.low))
	}
	return p.pointer(0)
}

func (c *cpu) atomic(i isa.Insn, at, operand Word) {
	old, next, result := c.read(at, i.Size()), operand, i.Src
	switch i.Imm {
	case isa.Xchg:
	case isa.CmpXchg:
		unused := 64 - 8*i.Size()
		expected := c.bits(c.get(isa.R0)) << unused >> unused
		found := c.bits(old)
		if next, result = number(c.bits(operand)), isa.R0; found != expected {
			next = number(found)
		}
	default:
		next = number(calculate[uint64, int64](isa.Insn{Op: isa.ALU64 | uint8(i.Imm&0xf0)}, c.bits(old), c.bits(operand)))
	}
	if c.write(at, i.Size(), next); i.Imm&isa.Fetch != 0 {
		c.put(result, old)
	}
}

func (c *cpu) wide(i, second isa.Insn) Word {
	switch {
	case i.Src == 0:
		return number(isa.WideValue(i, second))
	case !i.UsesMap():
		c.unknown("the address of a variable or a function")
	case i.Imm < 0 || int(i.Imm) >= len(c.Maps):
		c.broke(rules.Defined, "there is no such map")
	case c.Maps[i.Imm].Kind == isa.Other:
		c.unknown("this kind of map")
	case i.Src == isa.MapValue && !rules.HasValueAddress(c.Maps[i.Imm]):
		c.broke(rules.Defined, "only an array of one entry has an address")
	case i.Src == isa.MapValue:
		return c.arrayValue(&c.Maps[i.Imm], 0).pointer(uint64(int64(second.Imm)))
	case c.maps[i.Imm] == nil:
		c.maps[i.Imm] = c.newRegion(mapItself, 0)
		c.maps[i.Imm].of = &c.Maps[i.Imm]
	}
	return c.maps[i.Imm].pointer(0)
}

func (c *cpu) legacyLoad(i isa.Insn) int {
	if c.Type == isa.XDP || c.Type == isa.Plain {
		c.broke(rules.Defined, "this type of program has no socket buffer")
	}
	c.exactly(isa.R6, contextFields, 0)
	offset := i.Imm
	if i.Mode() == isa.Ind {
		offset += int32(c.bits(c.get(i.Src)))
	}
	// Negative offsets name headers.
	bytes, known := c.packetBytes(uint64(uint32(offset)), uint64(i.Size()))
	if known = known && offset >= 0; c.draw(c.here(rules.Success, 0), 1, whether(bytes != nil, known)) == 0 {
		c.afterCall(number(0))
		return c.exit()
	}
	var value uint64
	for _, b := range bytes {
		value = value<<8 | uint64(b)
	}
	c.afterCall(number(c.draw(c.here(rules.Result, 0), 8*i.Size(), fact{value, known})))
	return c.pc + 1
}
