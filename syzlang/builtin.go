package syzlang

import (
	"encoding/binary"
	"slices"
	"strings"
)

// signature says how a built-in type is written.
type signature struct {
	// usage spells its arguments, of which it takes from min to max.
	usage    string
	min, max int
	// based is set if a base type follows them, and opt if that may be followed by opt.
	based, opt bool
}

var signatures = func() map[string]signature {
	table := map[string]signature{}
	for names, sig := range map[string]signature{
		"const":            {"[VALUE, BASE]", 1, 1, true, false},
		"flags":            {"[SET, BASE]", 1, 1, true, false},
		"proc":             {"[START, COUNT, BASE]", 2, 2, true, true},
		"csum":             {"[PATH, inet, BASE] or csum[PATH, pseudo, PROTOCOL, BASE]", 2, 3, true, false},
		"ptr ptr64":        {"[DIRECTION, TYPE]", 2, 2, false, true},
		"vma vma64":        {"[PAGES], with or without the brackets", 0, 1, false, true},
		"array":            {"[TYPE] or array[TYPE, LENGTH]", 1, 2, false, false},
		"string":           {"[VALUES, SIZE], with both, the first or neither", 0, 2, false, true},
		"stringnoz":        {"[VALUES], with or without the brackets", 0, 1, false, true},
		"glob":             {"[PATTERN]", 1, 1, false, true},
		"fmt":              {"[FORMAT, TYPE]", 2, 2, false, false},
		"text":             {"[KIND]", 1, 1, false, false},
		"void":             {" alone", 0, 0, false, false},
		"compressed_image": {" alone", 0, 0, false, false},
		"len bytesize bytesize2 bytesize4 bytesize8 bitsize offsetof": {"[PATH, BASE]", 1, 1, true, false},
	} {
		for name := range strings.FieldsSeq(names) {
			table[name] = sig
		}
	}
	for name := range intScalars {
		table[name] = signature{" alone, or with [VALUE], [SET], [MIN:MAX] or [MIN:MAX, STEP]", 0, 2, false, true}
	}
	return table
}()

func isBuiltin(name string) bool {
	_, ok := signatures[name]
	return ok
}

func (c *compiler) builtin(t *term, where place) Type {
	sig := signatures[t.text]
	args, optional := cutOpt(t.args)
	if optional && !sig.opt {
		c.errorf(t.args[len(args)].pos, "%s cannot be opt", t.text)
	}
	base := intScalars["intptr"]
	hasBase := sig.based && (where != inRegister || len(args) > sig.max)
	n := len(args)
	if hasBase {
		n--
	}
	if n < sig.min || n > sig.max {
		c.errorf(t.pos, "wrong number of arguments; write %s%s", t.text, sig.usage)
		return standIn()
	}
	if hasBase {
		if len(args[n].args) > 0 {
			c.errorf(args[n].pos, "a base type takes no arguments")
		}
		base = c.integerBase(args[n], where)
	}
	base.Name = t.text
	typ := c.construct(t, args[:n], base, where)
	typ.Info().Optional = typ.Info().Optional || optional
	return typ
}

// construct builds a built-in type whose arguments have been counted.
func (c *compiler) construct(t *term, args []*term, base Scalar, where place) Type {
	word := Shape{Name: t.text, Size: pointerSize, Align: pointerSize}
	bytes := Shape{Name: t.text, Align: 1, Varlen: true}
	switch t.text {
	case "const":
		return c.constType(base, args[0])
	case "flags":
		return c.flagsType(base, args[0])
	case "proc":
		return c.procType(base, args)
	case "csum":
		return c.csumType(base, args)
	case "len", "bytesize", "bytesize2", "bytesize4", "bytesize8", "bitsize", "offsetof":
		return c.lenType(base, args[0])
	case "fmt":
		return c.fmtType(args)
	case "ptr", "ptr64":
		return &Ptr{Shape: word, Dir: Dir(c.oneOf(args[0], directions)), Elem: c.typ(args[1], inMemory)}
	case "vma", "vma64":
		vma := &Vma{Shape: word}
		if len(args) > 0 {
			vma.MinPages, vma.MaxPages = c.countRange(args[0], "a number of pages")
		}
		return vma
	case "array":
		return c.arrayType(t.pos, args)
	case "string", "stringnoz":
		return c.stringType(bytes, args)
	case "glob":
		return &Buffer{Shape: bytes, Kind: Glob, Pattern: c.literal(args[0])}
	case "text":
		return &Buffer{Shape: bytes, Kind: Text, Pattern: textKinds[c.oneOf(args[0], textKinds)]}
	case "compressed_image":
		return &Buffer{Shape: bytes, Kind: CompressedImage}
	case "void":
		return void()
	default:
		return c.intType(c.integerBase(t, where), args)
	}
}

var (
	// directions are in the order of Dir's values.
	directions = []string{"in", "out", "inout"}
	textKinds  = []string{"target", "x86_real", "x86_16", "x86_32", "x86_64", "arm64", "ppc64", "riscv64"}
)

func void() *Buffer { return &Buffer{Shape: Shape{Name: "void", Align: 1}, Ranged: true} }

// oneOf returns the index of the word that t is.
func (c *compiler) oneOf(t *term, words []string) int {
	i := slices.Index(words, t.word())
	if i < 0 {
		c.errorf(t.pos, "expected one of %s, found %s", strings.Join(words, ", "), t)
	}
	return max(i, 0)
}

func (c *compiler) literal(t *term) string {
	if t.kind != termString || !t.bare() {
		c.errorf(t.pos, "expected a string, found %s", t)
	}
	return t.text
}

// countRange evaluates N or MIN:MAX.
func (c *compiler) countRange(t *term, what string) (lo, hi uint64) {
	if len(t.tail) != 1 {
		lo, _ = c.needBetween(t, what, 1, maxElements)
		return lo, lo
	}
	lo, _ = c.needBetween(t.head(), what, 0, maxElements)
	hi, _ = c.needBetween(t.tail[0], "the end of the range", max(lo, 1), maxElements)
	return lo, hi
}

type placedArray struct {
	*Array
	pos pos
}

// arrayType builds an array. Those of plain bytes, and those of a fixed number of one constant,
// are buffers: program text spells them as data.
func (c *compiler) arrayType(at pos, args []*term) Type {
	a := &Array{Shape: Shape{Name: "array", Align: 1, Varlen: true}, Elem: c.typ(args[0], inMemory)}
	if a.Ranged = len(args) > 1; a.Ranged {
		a.MinLen, a.MaxLen = c.countRange(args[1], "an array's length")
	}
	fixed := a.Ranged && a.MinLen == a.MaxLen
	switch elem := a.Elem.(type) {
	case *Int:
		if elem.Size == 1 && !elem.Ranged {
			if fixed {
				a.Size, a.Varlen = a.MinLen, false
			}
			return &Buffer{Shape: a.Shape, Ranged: a.Ranged, MinLen: a.MinLen, MaxLen: a.MaxLen}
		}
	case *Const:
		if fixed && elem.Format <= BigEndian && c.spendBytes(at, a.MinLen*elem.Size) {
			one := binary.LittleEndian.AppendUint64(nil, elem.Value.Val)[:elem.Size]
			if elem.Format == BigEndian {
				slices.Reverse(one)
			}
			shape := Shape{Name: a.Name, Size: a.MinLen * elem.Size, Align: elem.Align}
			return &Buffer{Shape: shape, Kind: String, Unterminated: true, Values: []string{strings.Repeat(string(one), int(a.MinLen))}}
		}
	case *Buffer:
		// However many there are of nothing, they take no room.
		if !elem.Varlen && elem.Size == 0 {
			a.Ranged, a.MaxLen = true, a.MinLen
		}
	}
	c.arrays = append(c.arrays, placedArray{a, at})
	return a
}

func (c *compiler) stringType(shape Shape, args []*term) Type {
	b := &Buffer{Shape: shape, Kind: String, Unterminated: shape.Name == "stringnoz"}
	if len(args) == 0 {
		return b
	}
	var values []string
	switch name := args[0].word(); name {
	case "filename":
		b.Name, b.Kind = name, Filename
	case "":
		values = []string{c.literal(args[0])}
	default:
		if d := c.find(c.strings, args[0], "string flags"); d != nil {
			values = c.set(d).strings
		}
	}
	sized := false
	if len(args) > 1 {
		b.Size, sized = c.needBetween(args[1], "a string's size", 1, maxElements)
		b.Varlen = false
	}
	for _, v := range values {
		if !c.spendBytes(args[0].pos, bytesPerTerm+max(b.Size, uint64(len(v)))) {
			break
		}
		if sized && uint64(len(v)) >= b.Size {
			c.errorf(args[0].pos, "%q and its terminator do not fit in %d bytes", clip(v), b.Size)
		}
		if !b.Unterminated {
			v += strings.Repeat("\x00", max(1, int(b.Size)-len(v)))
		}
		b.Values = append(b.Values, v)
	}
	differs := func(v string) bool { return len(v) != len(b.Values[0]) }
	if b.Varlen && len(b.Values) > 0 && !slices.ContainsFunc(b.Values, differs) {
		b.Size, b.Varlen = uint64(len(b.Values[0])), false
	}
	return b
}
