package csource

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// An lvalue is how C names an object.
type lvalue struct {
	*object
	text string
}

// name notes how to refer to o and its parts.
func (p pointee) name(o *object, text string) {
	if o.form == bitsForm {
		return
	}
	for _, a := range o.args {
		p.lvalues[a] = lvalue{o, text}
	}
	for i, part := range o.parts {
		if o.form == arrayForm {
			p.name(part, fmt.Sprintf("%s[%d]", text, i))
		} else {
			p.name(part, text+"."+part.name)
		}
	}
}

// initializer is empty for an object that is all zero, and has no name for that.
func (p pointee) initializer(o *object) string {
	var items []string
	switch o.form {
	case bytesForm:
		return byteArray(p.bytes(o))
	case arrayForm:
		for _, part := range o.parts {
			items = append(items, p.initializer(part))
		}
		zero, scalars := "{}", o.parts[0].form == scalarForm
		if scalars {
			zero = "0"
		}
		return braces(elements(len(items), func(i int) string { return items[i] }, zero), scalars)
	case structForm:
		for _, part := range o.parts {
			if text := p.initializer(part); text != "" {
				items = append(items, "."+part.name+" = "+text)
			}
		}
		return braces(items, false)
	}
	text := p.scalar(o)
	if text == "0" || text == "NULL" {
		return ""
	}
	if o.option != "" && isNumeric(text) {
		text += " /* " + identifier(o.option) + " */"
	}
	return text
}

// isNumeric reports whether an expression has no name that tells what it is.
func isNumeric(text string) bool {
	for _, swap := range toBigEndian {
		text = strings.TrimPrefix(text, swap+"(")
	}
	return text == "NULL" || text[0] == '-' || text[0] >= '0' && text[0] <= '9' || strings.HasPrefix(text, "(void *)")
}

func (p pointee) scalar(o *object) string {
	var stored uint64
	for i := range o.width {
		bit := o.start + i
		stored |= uint64(p.image[bit/8]>>(bit%8)&1) << i
	}
	if len(o.args) == 0 {
		return number(stored)
	}
	a := o.args[0]
	switch a := a.(type) {
	case *prog.Pointer:
		if stored != a.Address() {
			return rawPointer(stored)
		}
		return p.pointer(a)
	case *prog.Res:
		if a.Use != prog.NoVar && !p.isPatched(a) {
			return p.w.inByteOrder(&a.Of.Scalar, p.resourceUse(a))
		}
	}
	t := a.Type().(syzlang.ScalarType)
	encoding := *t.Encoding()
	if _, sum := t.(*syzlang.Csum); sum && o.form == scalarForm && o.width == 16 {
		encoding.Format = syzlang.BigEndian
	}
	if encoding.Format == syzlang.BigEndian {
		stored = bits.ReverseBytes64(stored) >> (64 - o.width)
	}
	if p.places[a].Dir == syzlang.Out && stored == 0 {
		return "0"
	}
	return p.w.inByteOrder(&encoding, p.integer(a, stored, encoding.Mask()))
}

func rawPointer(address uint64) string {
	if address == 0 {
		return "NULL"
	}
	return "(void *)" + number(address)
}

var (
	toBigEndian   = map[uint64]string{2: "htons", 4: "htonl", 8: "htobe64"}
	fromBigEndian = map[uint64]string{2: "ntohs", 4: "ntohl", 8: "be64toh"}
)

func (w *writer) inByteOrder(t *syzlang.Scalar, text string) string {
	if t.Format != syzlang.BigEndian || text == "0" {
		return text
	}
	return w.use(toBigEndian[t.Size]) + "(" + text + ")"
}

// integer spells v, the value of a, for a place that keeps the bits of mask.
func (c *callWriter) integer(a prog.Arg, v, mask uint64) string {
	t := a.Type().(syzlang.ScalarType)
	if length, ok := t.(*syzlang.Len); ok {
		if text := c.measure(a, length, v); text != "" {
			return text
		}
	}
	if t.Encoding().Bitfield {
		mask = wholeRegister
	}
	return c.w.integer(t, c.nameOf(a), v, mask)
}

// measure spells a length as the size of what it measures, if that is declared and has this size.
func (c *callWriter) measure(a prog.Arg, t *syzlang.Len, v uint64) string {
	target := c.measured(a, t.Path)
	if ptr, ok := target.(*prog.Pointer); ok {
		target = ptr.Elem
	}
	lv, ok := c.lvalues[target]
	switch {
	case !ok || t.Kind == syzlang.LenOffset:
	case t.Kind == syzlang.LenElements && lv.form == arrayForm && v == uint64(len(lv.parts)):
		return c.w.use("ARRAY_SIZE") + "(" + lv.text + ")"
	case v == lv.width/8 && t.UnitBits == 8:
		return "sizeof(" + lv.text + ")"
	}
	return ""
}

// measured follows a length's path, as far as that is plain. It may return nil.
func (c *call) measured(from prog.Arg, path syzlang.Path) prog.Arg {
	at := c.enclosing(from)
	switch first := path[0]; {
	case first == syzlang.PathSyscall:
		at, path = nil, path[1:]
	case first == syzlang.PathParent:
		path = path[1:]
	case c.field(at, first) == nil:
		for at != nil && !strings.HasPrefix(at.Type().Info().Name+"[", first+"[") {
			at = c.enclosing(at)
		}
		path = path[1:]
	}
	for _, name := range path {
		if ptr, ok := at.(*prog.Pointer); ok && ptr.Elem != nil {
			at = ptr.Elem
		}
		if name == syzlang.PathParent {
			at = c.enclosing(at)
		} else if at = c.field(at, name); at == nil {
			break
		}
	}
	return at
}

// enclosing returns the struct around a, or nil for the call.
func (c *call) enclosing(a prog.Arg) prog.Arg {
	for a = c.places[a].Parent; a != nil; a = c.places[a].Parent {
		if _, ok := a.Type().(*syzlang.Struct); ok {
			break
		}
	}
	return a
}

// field returns a field of a struct or, if that is nil, an argument of the call.
func (c *call) field(of prog.Arg, name string) prog.Arg {
	fields, values := c.Desc.Args, c.Args
	if of != nil {
		t, ok := of.Type().(*syzlang.Struct)
		if !ok {
			return nil
		}
		fields, values = t.Fields, of.(*prog.Group).Elems
	}
	if i := slices.IndexFunc(fields, func(f syzlang.Field) bool { return f.Name == name }); i >= 0 {
		return values[i]
	}
	return nil
}
