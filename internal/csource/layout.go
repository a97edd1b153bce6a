package csource

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// An object is a piece of a pointee as C sees it. Its type fits this one value: an array has the
// value's length, a union is its chosen option, and padding is a member, so that it is zeroed.
type object struct {
	form form
	// args are the value and the unions that it fills. Padding has none.
	args []prog.Arg
	// start and width are in bits, from the beginning of the pointee.
	start, width uint64
	align        uint64
	// The declaration is base, then name, then suffix.
	base, name, suffix string
	// option is that of the outermost union that it fills.
	option string
	parts  []*object
}

type form uint8

const (
	scalarForm form = iota
	bitsForm
	bytesForm
	arrayForm
	structForm
)

func (o *object) end() uint64 { return o.start + o.width }

func (o *object) declaration(name string) string {
	if strings.HasSuffix(o.base, "*") {
		return o.base + name + o.suffix
	}
	return o.base + " " + name + o.suffix
}

func unsignedType(size uint64) string { return fmt.Sprintf("uint%d_t", 8*size) }

// A pointee is the memory behind one pointer of a call.
type pointee struct {
	*callWriter
	// image is what the executor writes there. Every byte that is no variable and no address is
	// taken from it, so the two cannot disagree.
	image []byte
}

// object lays a value out. It returns nil for one that takes no room.
func (p pointee) object(a prog.Arg) *object {
	o := &object{args: []prog.Arg{a}, start: 8 * p.places[a].Offset, width: 8 * a.Size(), align: 1}
	if o.width == 0 {
		return nil
	}
	switch a := a.(type) {
	case *prog.Pointer:
		o.base, o.align = "void *", a.Size()
	case *prog.Data:
		p.asBytes(o, a.Of.Kind != syzlang.Blob)
	case *prog.Union:
		return p.union(o, a)
	case *prog.Group:
		if t, ok := a.Of.(*syzlang.Struct); ok {
			return p.fields(o, t, a.Elems)
		}
		return p.array(o, a)
	default:
		t := a.Type().(syzlang.ScalarType).Encoding()
		if t.Format > syzlang.BigEndian {
			return p.asBytes(o, false)
		}
		o.base, o.align = p.w.unsigned(t.Size), t.Size
		if t.Bitfield {
			o.start += uint64(p.places[a].Field.BitOffset)
			o.form, o.width, o.suffix = bitsForm, uint64(t.Bits), fmt.Sprintf(":%d", t.Bits)
		}
	}
	return o
}

func (w *writer) unsigned(size uint64) string {
	w.use("uint8_t")
	return unsignedType(size)
}

func (p pointee) bytes(o *object) []byte { return p.image[o.start/8 : o.end()/8] }

func (p pointee) asBytes(o *object, text bool) *object {
	o.form, o.base, o.suffix = bytesForm, "char", fmt.Sprintf("[%d]", o.width/8)
	if !text || !fitsString(p.bytes(o)) {
		o.base = p.w.unsigned(1)
	}
	return o
}

func (p pointee) union(o *object, u *prog.Union) *object {
	option, name := p.object(u.Option), u.Of.Fields[u.Index].Name
	if option == nil {
		return p.asBytes(o, false)
	}
	if option.width == o.width {
		if option.args = append(option.args, u); !u.Of.Conditional {
			option.option = name
		}
		return option
	}
	option.name = name
	return p.record(o, identifier(u.Of.Name)+"_"+name, []*object{option})
}

func (p pointee) fields(o *object, t *syzlang.Struct, elems []prog.Arg) *object {
	if t.Overlay > 0 {
		elems = elems[:t.Overlay]
	}
	var members []*object
	for i, elem := range elems {
		if m := p.object(elem); m != nil {
			m.name, members = t.Fields[i].Name, append(members, m)
		}
	}
	return p.record(o, t.Name, members)
}

func (p pointee) array(o *object, g *prog.Group) *object {
	var items []*object
	for _, elem := range g.Elems {
		if item := p.object(elem); item != nil {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return p.asBytes(o, false)
	}
	first := items[0]
	if g.Of == prog.Any {
		for _, item := range items {
			if item.name, item.option = "resource", ""; item.form == bytesForm {
				item.name = "bytes"
			}
		}
		if len(items) == 1 {
			first.args = append(first.args, g)
			return first
		}
		return p.record(o, "raw", items)
	}
	differs := func(item *object) bool { return item.base != first.base || item.suffix != first.suffix }
	if !slices.ContainsFunc(items, differs) && first.width*uint64(len(items)) == o.width {
		o.form, o.parts, o.align = arrayForm, items, first.align
		o.base, o.suffix = first.base, fmt.Sprintf("[%d]%s", len(items), first.suffix)
		return o
	}
	for _, item := range items {
		if item.name, item.option = item.option, ""; item.name == "" {
			item.name = "item"
		}
	}
	return p.record(o, identifier(g.Of.(*syzlang.Array).Elem.Info().Name)+"_list", items)
}

// isScattered reports whether o is a big-endian bitfield, whose bits C cannot name.
func (o *object) isScattered() bool {
	return o.form == bitsForm && o.args[0].(*prog.Int).Of.Encoding().Format == syzlang.BigEndian
}

// record makes o a struct of the members, with further members for the gaps.
func (p pointee) record(o *object, name string, members []*object) *object {
	o.form = structForm
	at := o.start
	var scattered []string
	fill := func(end uint64) {
		gap := "pad"
		if len(scattered) > 0 {
			gap = strings.Join(scattered, "_")
		}
		o.parts, scattered = append(o.parts, p.gap(gap, at, end)...), nil
	}
	for _, m := range members {
		if m.isScattered() {
			scattered = append(scattered, m.name)
			continue
		}
		fill(m.start)
		o.parts, at = append(o.parts, m), m.end()
	}
	fill(o.end())

	names, natural := scope{}, true
	var body strings.Builder
	for _, m := range o.parts {
		m.name, o.align = p.w.member(names, m.name), max(o.align, m.align)
		body.WriteString("\t" + m.declaration(m.name) + ";\n")
		into := (m.start - o.start) % (8 * m.align)
		natural = natural && (into == 0 || m.form == bitsForm && into+m.width <= 8*m.align)
	}
	attribute := ""
	if !natural || o.width%(8*o.align) != 0 {
		attribute, o.align = " __attribute__((packed))", 1
	}
	o.base = p.w.structType(name, "{\n"+body.String()+"}"+attribute+";\n")
	return o
}

// gap covers the bits from start to end: up to a byte's boundary, then whole bytes, then the rest.
func (p pointee) gap(name string, start, end uint64) []*object {
	var parts []*object
	for start < end {
		o := &object{name: name, start: start, width: (end - start) &^ 7, align: 1}
		if start%8 == 0 && o.width > 0 {
			p.asBytes(o, false)
		} else {
			o.width = min(end-start, 8-start%8)
			o.form, o.base, o.suffix = bitsForm, p.w.unsigned(1), fmt.Sprintf(":%d", o.width)
		}
		parts, start = append(parts, o), o.end()
	}
	return parts
}

// structType defines a struct, unless it has been. The prefix keeps it apart from the C library's.
func (w *writer) structType(name, body string) string {
	name = "k_" + identifier(name)
	key := name + body
	if w.structs[key] == "" {
		w.structs[key] = "struct " + w.tags.claim(name)
		w.types = append(w.types, w.structs[key]+" "+body)
	}
	return w.structs[key]
}
