package syzlang

type layoutState uint8

const (
	notLaidOut layoutState = iota
	beingLaidOut
	laidOut
)

// layOut gives every struct, union and array the size and offsets that a C compiler would.
func (c *compiler) layOut() {
	// Stand-ins would cause errors of their own.
	if len(c.errs.list) > 0 {
		return
	}
	c.spreadAbsence()
	c.spreadAlignment()
	for _, s := range c.scopes {
		if s.typ != nil {
			c.layOutScope(s)
		}
	}
	for _, a := range c.arrays {
		c.measure(a.Array, a.pos)
	}
}

// spreadAlignment raises each alignment until it suits the fields. It cannot be one recursion,
// because a struct may hold an array of itself.
func (c *compiler) spreadAlignment() {
	var pending []site
	for _, s := range c.scopes {
		if s.typ == nil {
			continue
		}
		s.typ.Info().Align = max(s.align, 1)
		for i := range s.fields {
			pending = append(pending, site{s, i})
		}
	}
	for len(pending) > 0 {
		s, i := pending[0].scope, pending[0].field
		pending = pending[1:]
		if s.typ == nil || s.packed || s.align > 0 {
			continue
		}
		if shape, align := s.typ.Info(), alignment(s.fields[i].Type); align > shape.Align {
			shape.Align = align
			pending = append(pending, s.users...)
		}
	}
}

func alignment(t Type) uint64 {
	switch t := t.(type) {
	case *Array:
		return alignment(t.Elem)
	case *Union:
		if t.Conditional {
			return alignment(t.Fields[0].Type)
		}
	}
	return t.Info().Align
}

// extent is how much a value of some type may have to hold, following pointers.
type extent struct {
	// height counts nested structs and unions, and values all values.
	height int
	values uint64
}

// measure lays out t and all that a value of it must contain or point to, which has to be finite.
func (c *compiler) measure(t Type, at pos) (e extent) {
	switch t := t.(type) {
	case *Ptr:
		if !t.Optional {
			e = c.measure(t.Elem, at)
		}
	case *Array:
		t.Align = alignment(t)
		if t.MinLen > 0 {
			e = c.measure(t.Elem, at)
			e.values *= t.MinLen
		}
		if t.Ranged && t.MinLen == t.MaxLen && !t.Elem.Info().Varlen {
			t.Size, t.Varlen = c.limitSize(at, t.MinLen*c.stride(t.Elem)), false
		}
	case *Struct, *Union:
		if u, ok := t.(*Union); ok && u.Conditional {
			u.Align = alignment(u)
			return c.measure(u.Fields[0].Type, at)
		}
		s := c.scopeOf[t]
		if s.layout == beingLaidOut {
			c.errorf(at, "%s contains itself; use an opt pointer, or an array that may be empty", s.name())
			return extent{}
		}
		c.layOutScope(s)
		e = s.extent
	}
	e.values++
	return c.limitExtent(at, e)
}

func (c *compiler) limitExtent(at pos, e extent) extent {
	switch {
	case e.height > maxDepth:
		c.errorf(at, "the type is nested deeper than the limit of %d", maxDepth)
	case e.values > maxValues:
		c.errorf(at, "the type holds more values than the limit of %d", maxValues)
	default:
		return e
	}
	return extent{}
}

// stride is the room that t takes in a struct or an array. A union is only as large as its largest
// option, since a kernel may refuse a longer address; C's padding is added where it moves something.
func (c *compiler) stride(t Type) uint64 {
	if u, ok := t.(*Union); ok && !u.Varlen && c.scopeOf[u].size == 0 {
		return roundUp(u.Size, u.Align)
	}
	return t.Info().Size
}

// padElements makes each array's element as large as its stride. The copies have no scope, so this
// is the last change to the types.
func (c *compiler) padElements() {
	for _, a := range c.arrays {
		if u, ok := a.Elem.(*Union); ok && c.stride(u) != u.Size {
			padded := *u
			padded.Size, a.Elem = c.stride(u), &padded
			if u.Whole != nil {
				padded.Whole = new(*u.Whole)
				padded.Whole.Size, padded.Whole.Whole = padded.Size, padded.Whole
			}
		}
	}
}

func (c *compiler) limitSize(at pos, size uint64) uint64 {
	if size > maxTypeSize {
		c.errorf(at, "the type is larger than the limit of %d GiB", maxTypeSize>>30)
		return 0
	}
	return size
}

func (c *compiler) layOutScope(s *scope) {
	if s.layout != notLaidOut || !c.descend(s.pos, s.name()) {
		return
	}
	defer c.ascend()
	s.layout = beingLaidOut
	for i, f := range s.fields {
		e := c.measure(f.Type, s.decl.members[i].pos)
		if s.extent.height = max(s.extent.height, 1+e.height); s.decl.kind == declUnion {
			s.extent.values = max(s.extent.values, e.values)
		} else {
			s.extent.values += e.values
		}
	}
	s.extent, s.layout = c.limitExtent(s.pos, s.extent), laidOut
	// Its sizes may rest on constants that do not exist.
	if s.shapeless.reason != "" {
		return
	}
	shape := s.typ.Info()
	var used uint64
	switch t := s.typ.(type) {
	case *Struct:
		used = c.placeFields(s, t)
	case *Union:
		used = c.overlapOptions(s, t)
	}
	switch {
	case shape.Varlen && s.size > 0:
		c.errorf(s.pos, "%s has a variable length, so it cannot have a size", s.name())
	case shape.Varlen, s.size == 0 && s.decl.kind == declUnion:
		shape.Size = used
	case s.size == 0:
		shape.Size = roundUp(used, shape.Align)
	case used > s.size:
		c.errorf(s.pos, "%s takes %d bytes, more than its size of %d", s.name(), used, s.size)
	default:
		shape.Size = s.size
	}
	shape.Size = c.limitSize(s.pos, shape.Size)
}

// overlapOptions returns the size of the largest option, if the union has a fixed one.
func (c *compiler) overlapOptions(s *scope, t *Union) (used uint64) {
	if t.Varlen = s.varlen || s.size == 0 && sizedByCondition(t); t.Varlen {
		return 0
	}
	for i, f := range t.Fields {
		if f.Type.Info().Varlen {
			c.errorf(s.decl.members[i].pos, "%s has a variable length, so union %s must be [varlen]", clip(f.Name), s.name())
		}
		// A dropped option still makes room, as far as its size is known.
		if size := f.Type.Info().Size; !s.absent.options[i] || s.size == 0 {
			used = max(used, size)
		}
	}
	return used
}

// sizedByCondition reports whether conditions choose among options of different sizes.
func sizedByCondition(t *Union) bool {
	var conditions, differ bool
	for _, f := range t.Fields {
		shape := f.Type.Info()
		conditions = conditions || f.Cond != nil
		differ = differ || shape.Varlen || shape.Size != t.Fields[0].Type.Info().Size
	}
	return conditions && differ
}

// placeFields sets the offsets, and returns where the fields end.
func (c *compiler) placeFields(s *scope, t *Struct) (used uint64) {
	var bit uint64
	for i := range t.Fields {
		f, at := &t.Fields[i], s.decl.members[i].pos
		shape := f.Type.Info()
		var previous *Field
		if i == t.Overlay {
			bit = 0
		} else if i > 0 {
			previous = &t.Fields[i-1]
		}
		switch {
		case isBitfield(f.Type) && s.packed:
			bit = c.packBitfield(f, previous, bit, at)
		case isBitfield(f.Type):
			bit = alignBitfield(f, bit)
		default:
			if f.Offset = bytesFor(bit); !s.packed {
				f.Offset = roundUp(f.Offset, shape.Align)
			}
			if bit = 8 * f.Offset; !shape.Varlen {
				bit += 8 * c.stride(f.Type)
			}
		}
		used = max(used, bytesFor(bit))
		if shape.Varlen {
			t.Varlen, t.RoundTo = true, max(s.align, 1)
			if last := i+1 == len(t.Fields) || i+1 == t.Overlay; !last && !s.packed {
				c.errorf(at, "%s has a variable length, so it must come last or struct %s be [packed]", clip(f.Name), s.name())
			}
		}
	}
	return used
}

// alignBitfield puts f at the first place from bit on that lies within an aligned storage unit,
// and returns its end.
func alignBitfield(f *Field, bit uint64) uint64 {
	s := f.Type.(ScalarType).Encoding()
	unit, width := 8*s.Size, uint64(s.Bits)
	if bit%unit+width > unit {
		bit = roundUp(bit, unit)
	}
	f.Offset, f.BitOffset = bit/unit*s.Size, uint8(bit%unit)
	return bit + width
}

// packBitfield puts f right at bit, and returns its end. It shares the previous bitfield's storage
// unit if it can, which is what gives big-endian bitfields a meaning.
func (c *compiler) packBitfield(f, previous *Field, bit uint64, at pos) uint64 {
	s := f.Type.(ScalarType).Encoding()
	end := bit + uint64(s.Bits)
	f.Offset = bit / 8
	if previous != nil && isBitfield(previous.Type) && previous.Type.Info().Size == s.Size &&
		end <= 8*(previous.Offset+s.Size) {
		f.Offset = previous.Offset
	}
	if end > 8*(f.Offset+s.Size) {
		if s.Size == 8 {
			c.errorf(at, "bitfield %s would span nine bytes", clip(f.Name))
		}
		s.Size *= 2
	}
	f.BitOffset = uint8(bit - 8*f.Offset)
	return end
}

func bytesFor(bits uint64) uint64 { return (bits + 7) / 8 }

func roundUp(n, unit uint64) uint64 { return (n + unit - 1) / unit * unit }
