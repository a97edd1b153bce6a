package syzlang

import "slices"

var intScalars = func() map[string]Scalar {
	table := map[string]Scalar{}
	add := func(name string, size uint64, format Format) {
		table[name] = Scalar{Shape: Shape{Name: name, Size: size, Align: size}, Format: format, Bits: uint8(8 * size)}
	}
	add("int8", 1, LittleEndian)
	add("intptr", pointerSize, LittleEndian)
	for name, size := range map[string]uint64{"int16": 2, "int32": 4, "int64": 8} {
		add(name, size, LittleEndian)
		add(name+"be", size, BigEndian)
	}
	return table
}()

// integerBase reads intN or intN:WIDTH, and leaves t's arguments to the caller.
func (c *compiler) integerBase(t *term, where place) Scalar {
	s, ok := intScalars[t.text]
	if !ok || t.kind != termName {
		c.errorf(t.pos, "expected a base type such as int32, found %s", t)
		return intScalars["intptr"]
	}
	switch {
	case len(t.tail) == 0:
	case len(t.tail) > 1:
		c.errorf(t.tail[1].pos, "a bitfield has one width")
	case where != inStruct:
		c.errorf(t.tail[0].pos, "only a struct's field can be a bitfield")
	default:
		if width, ok := c.needBetween(t.tail[0], "the width of "+t.text, 1, uint64(s.Bits)); ok {
			s.Bits, s.Bitfield = uint8(width), true
		}
	}
	return s
}

// holds reports whether v fits, as either an unsigned or a signed number.
func (s *Scalar) holds(v uint64) bool { return v <= s.Mask() || int64(v)>>(s.Bits-1) == -1 }

func (c *compiler) intType(s Scalar, args []*term) Type {
	if len(args) == 0 {
		return &Int{Scalar: s, Step: 1}
	}
	first := args[0]
	if len(first.tail) != 1 {
		if len(args) > 1 {
			c.errorf(args[1].pos, "only a range can have a step")
		}
		if name := first.word(); c.flags[name] != nil || c.foreign[name] != nil {
			return c.flagsType(s, first)
		}
		return c.constType(s, first)
	}
	lo, loOK := c.needValue(first.head())
	hi, hiOK := c.needValue(first.tail[0])
	t := &Int{Scalar: s, Ranged: true, Min: lo.Val, Max: hi.Val, Step: 1, MinName: lo.Name, MaxName: hi.Name}
	if len(args) > 1 {
		t.Step, _ = c.needBetween(args[1], "a step", 1, 1<<63)
	}
	// 0:-1 is how to say "every value" without knowing the width.
	if t.Min == 0 && int64(t.Max) == -1 {
		t.Max = s.Mask()
	}
	signed := int64(t.Min) <= int64(t.Max) && (int64(t.Min) >= 0 || int64(t.Max) < 0 || t.Max <= s.Mask()>>1)
	switch {
	case !loOK || !hiOK:
	case t.Min > t.Max && int64(t.Min) > int64(t.Max):
		c.errorf(first.pos, "the range %s ends before it starts", first)
	case s.Bits < 64 && (!s.holds(t.Min) || !s.holds(t.Max) || !signed):
		c.errorf(first.pos, "the range %s does not fit in %d bits", first, s.Bits)
	case t.Step > 1 && t.Step > t.Max-t.Min:
		c.errorf(args[1].pos, "the step is larger than the range %s", first)
	}
	return t
}

func (c *compiler) constType(s Scalar, t *term) Type {
	v, ok := c.value(t)
	switch {
	case !ok:
		// The value shows only in a Union's Whole, and is the one that syzkaller's programs assume.
		v = Value{Val: 1}
		c.lacking = append(c.lacking, lack{c.site, absentConstant(t.text), true})
	case !s.holds(v.Val):
		c.errorf(t.pos, "%s (%#x) does not fit in %d bits", t, v.Val, s.Bits)
	}
	v.Val &= s.Mask()
	return &Const{Scalar: s, Value: v}
}

// flagsType builds flags, or a constant zero if the set offers nothing else.
func (c *compiler) flagsType(s Scalar, t *term) Type {
	var values []Value
	if t.word() == "" {
		c.errorf(t.pos, "expected the name of a set of flags, found %s", t)
	} else if d := c.find(c.flags, t, "flags"); d != nil {
		values = c.set(d).ints
	}
	if len(values) == 0 || !c.step(t.pos, len(values)) {
		return &Const{Scalar: s}
	}
	if len(values) == 1 && values[0].Val == 0 {
		return &Const{Scalar: s, Value: values[0]}
	}
	if slices.ContainsFunc(values, func(v Value) bool { return v.Val > s.Mask() }) {
		c.spendTerms(t.pos, len(values))
		values = slices.Clone(values)
		for i, v := range values {
			if !s.holds(v.Val) {
				c.errorf(t.pos, "%s has the value %#x, which does not fit in %d bits", t, v.Val, s.Bits)
			}
			values[i].Val &= s.Mask()
		}
	}
	f := &Flags{Scalar: s, Set: t.text, Values: values, Bitmask: true}
	var seen uint64
	for _, v := range values {
		f.Bitmask = f.Bitmask && seen&v.Val == 0
		seen |= v.Val
	}
	return f
}

func (c *compiler) procType(s Scalar, args []*term) Type {
	start, _ := c.needBetween(args[0], "the first value", 0, s.Mask())
	count, _ := c.needBetween(args[1], "the number of values", 1, min(s.Mask()-start, 1<<62)+1)
	return &Proc{Scalar: s, Start: start, Count: count}
}

var unitBits = map[string]uint64{"bitsize": 1, "bytesize2": 16, "bytesize4": 32, "bytesize8": 64}

func (c *compiler) lenType(s Scalar, path *term) Type {
	l := &Len{Scalar: s, Kind: LenUnits, UnitBits: 8}
	goal := goalAny
	switch s.Name {
	case "len":
		l.Kind = LenElements
	case "offsetof":
		l.Kind, goal = LenOffset, goalField
	case "bytesize":
	default:
		l.UnitBits = unitBits[s.Name]
	}
	l.Path = c.path(path, goal)
	return l
}

func (c *compiler) csumType(s Scalar, args []*term) Type {
	sum := &Csum{Scalar: s, Path: c.path(args[0], goalAny), Pseudo: c.oneOf(args[1], []string{"inet", "pseudo"}) == 1}
	if len(args) > 2 {
		if !sum.Pseudo {
			c.errorf(args[2].pos, "only a pseudo checksum has a protocol")
		}
		sum.Protocol, _ = c.needBetween(args[2], "a protocol", 0, 255)
	}
	return sum
}

func (c *compiler) fmtType(args []*term) Type {
	i := c.oneOf(args[0], []string{"dec", "hex", "oct"})
	t, ok := c.typ(args[1], inRegister).(ScalarType)
	if _, isCsum := t.(*Csum); !ok || isCsum || t.Encoding().Format > BigEndian {
		c.errorf(args[1].pos, "fmt takes an integer or a resource, not %s", args[1])
		return standIn()
	}
	s := t.Encoding()
	s.Format, s.Size, s.Align = DecimalText+Format(i), [...]uint64{20, 18, 23}[i], 1
	return t
}
