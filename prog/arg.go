package prog

import "github.com/quern-fuzz/quern/syzlang"

// SpecialPointers is the number of special pointers. The Addr of number i is -i.
const SpecialPointers = 5

// specialAddresses are in the order that the text numbers them on x86-64.
var specialAddresses = [SpecialPointers]uint64{
	0,
	0xffffffffffffffff, // never mapped
	0x9999999999999999, // not canonical
	0xffffffff81000000, // the kernel's text
	0xffffffffff600000, // the vsyscall page
}

// Type returns the value's type.
func (a *Int) Type() syzlang.Type { return a.Of }

// Size returns the integer's size; for a bitfield, that of its storage unit.
func (a *Int) Size() uint64 { return a.Of.Info().Size }

// Value returns the number that goes to memory, before byte order and formatting: a Proc is
// resolved for process 0, and the result is cut to the type's width unless it is written as text.
func (a *Int) Value() uint64 {
	v := a.Val
	if proc, ok := a.Of.(*syzlang.Proc); ok {
		if v == ProcUnset {
			return 0
		}
		v += proc.Start
	}
	if s := a.Of.Encoding(); s.Format <= syzlang.BigEndian {
		v &= s.Mask()
	}
	return v
}

// Type returns the value's type.
func (a *Res) Type() syzlang.Type { return a.Of }

// Size returns the resource's size.
func (a *Res) Size() uint64 { return a.Of.Size }

// Type returns the value's type.
func (p *Pointer) Type() syzlang.Type { return p.Of }

// Size returns the size of the pointer itself.
func (p *Pointer) Size() uint64 { return p.Of.Info().Size }

// Address returns the address that the guest sees.
func (p *Pointer) Address() uint64 {
	if p.Special {
		return specialAddresses[-p.Addr%SpecialPointers]
	}
	return DataBase + p.Addr
}

// extent is the number of bytes that the pointer refers to.
func (p *Pointer) extent() uint64 {
	if p.Elem != nil {
		return p.Elem.Size()
	}
	return p.Span
}

// inArea reports whether size bytes at the offset addr lie in the data area.
func inArea(addr, size uint64) bool { return addr < DataSize && size <= DataSize-addr }

// Type returns the value's type.
func (d *Data) Type() syzlang.Type { return d.Of }

// Size returns the buffer's length.
func (d *Data) Size() uint64 { return d.Len() }

// Len returns the buffer's length, whichever its direction.
func (d *Data) Len() uint64 { return max(uint64(len(d.Bytes)), d.OutLen) }

// Type returns the value's type.
func (g *Group) Type() syzlang.Type { return g.Of }

// Size returns the size of the struct or array, with its padding.
func (g *Group) Size() uint64 {
	if shape := g.Of.Info(); !shape.Varlen {
		return shape.Size
	}
	switch t := g.Of.(type) {
	case *syzlang.Struct:
		return roundUp(structSize(t, g.Elems), t.RoundTo)
	case *syzlang.Array:
		if elem := t.Elem.Info(); !elem.Varlen {
			return elem.Size * uint64(len(g.Elems))
		}
	}
	var size uint64
	for _, elem := range g.Elems {
		size += elem.Size()
	}
	return size
}

// structSize is the size of a variable-length struct, before rounding.
func structSize(t *syzlang.Struct, elems []Arg) uint64 {
	if t.Overlay == 0 {
		return t.Size + growth(t.Fields, elems)
	}
	// Each half grows alone, and t.Size tells only of the one that is longer when empty.
	size, start := t.Size, 0
	for _, end := range [...]int{t.Overlay, len(elems)} {
		last := &t.Fields[end-1]
		half := last.Offset + growth(t.Fields[start:end], elems[start:end])
		if shape := last.Type.Info(); !shape.Varlen {
			half += shape.Size
		}
		size, start = max(size, half), end
	}
	return size
}

// growth is the number of bytes that the variable-length ones among the fields take.
func growth(fields []syzlang.Field, elems []Arg) uint64 {
	var n uint64
	for i, elem := range elems {
		if fields[i].Type.Info().Varlen {
			n += elem.Size()
		}
	}
	return n
}

// Type returns the value's type.
func (u *Union) Type() syzlang.Type { return u.Of }

// Size returns the union's size, which is its option's only if it is of variable length.
func (u *Union) Size() uint64 {
	if u.Of.Varlen {
		return u.Option.Size()
	}
	return u.Of.Size
}

// field returns the chosen option's description.
func (u *Union) field() *syzlang.Field { return &u.Of.Fields[u.Index] }

// fixedCount returns the number of elements of an array that cannot have any other.
func fixedCount(t *syzlang.Array) (n int, fixed bool) {
	if t.Ranged && t.MinLen == t.MaxLen {
		return int(t.MinLen), true
	}
	return 0, false
}

// isVoids reports whether the array's elements take no room, so that any number of them will do.
func isVoids(t *syzlang.Array) bool { return !t.Varlen && t.MaxLen == 0 }

func roundUp(n, unit uint64) uint64 {
	if unit <= 1 {
		return n
	}
	return (n + unit - 1) / unit * unit
}
