package draft

import (
	"cmp"
	"debug/dwarf"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/syzlang"
)

// form is a type as the description spells it, with the alignment that syzlang gives that.
type form struct {
	text  string
	align int64
}

// record is a struct or union of the description.
type record struct {
	name string
	c    *dwarf.StructType
	// tag is the C name of it or, if it has none, of the record around it.
	tag string
	// open is set if it ends in a flexible array. Where nothing may follow a struct, in an array
	// or before another field, it is drafted again without that.
	open bool
	// depth counts the pointers that lead to it.
	depth int

	built  bool
	fields []*field
	attrs  []string
	align  int64
}

// field is a member of a record. Padding has no c.
type field struct {
	name string
	c    *dwarf.StructField
	form
	// open is set if it is, or ends in, a flexible array.
	open  bool
	guess string
}

type recordKey struct {
	c    *dwarf.StructType
	open bool
}

// maxPointerDepth keeps a pointer to one of the kernel's own objects from drawing in all the others.
const maxPointerDepth = 4

// bare strips typedefs and qualifiers.
func bare(t dwarf.Type) dwarf.Type {
	for {
		switch wrapper := t.(type) {
		case *dwarf.TypedefType:
			t = wrapper.Type
		case *dwarf.QualType:
			t = wrapper.Type
		default:
			return t
		}
	}
}

// aliases returns the typedefs and qualifiers that bare strips, outermost first.
func aliases(t dwarf.Type) (names []string) {
	for {
		switch wrapper := t.(type) {
		case *dwarf.TypedefType:
			t, names = wrapper.Type, append(names, wrapper.Name)
		case *dwarf.QualType:
			t, names = wrapper.Type, append(names, wrapper.Qual)
		default:
			return names
		}
	}
}

func isInteger(t dwarf.Type) bool {
	switch bare(t).(type) {
	case *dwarf.IntType, *dwarf.UintType, *dwarf.CharType, *dwarf.UcharType, *dwarf.BoolType, *dwarf.EnumType:
		return t.Size() <= 8
	}
	return false
}

// isChar reports whether t is plain char, and not signed or unsigned char.
func isChar(t dwarf.Type) bool { return isInteger(t) && bare(t).Common().Name == "char" }

var bigEndianName = regexp.MustCompile(`^_*be(16|32|64)$`)

func integer(t dwarf.Type) string {
	name := fmt.Sprintf("int%d", 8*t.Size())
	if slices.ContainsFunc(aliases(t), bigEndianName.MatchString) {
		name += "be"
	}
	return name
}

// endsOpen reports whether t is, or ends in, a flexible array.
func endsOpen(t dwarf.Type) bool {
	switch t := bare(t).(type) {
	case *dwarf.ArrayType:
		return t.Count <= 0 && t.Type.Size() > 0
	case *dwarf.StructType:
		return t.Kind == "struct" && len(t.Field) > 0 && endsOpen(t.Field[len(t.Field)-1].Type)
	}
	return false
}

// reach adds t, and all that it holds or points to, to seen.
func reach(t dwarf.Type, seen map[dwarf.Type]bool) {
	if t = bare(t); !seen[t] {
		seen[t] = true
		reachInside(t, seen)
	}
}

func reachInside(t dwarf.Type, seen map[dwarf.Type]bool) {
	switch t := bare(t).(type) {
	case *dwarf.PtrType:
		reach(t.Type, seen)
	case *dwarf.ArrayType:
		reach(t.Type, seen)
	case *dwarf.StructType:
		for _, f := range t.Field {
			reach(f.Type, seen)
		}
	}
}

// place is where a type is met.
type place struct {
	// name is for a struct or enum that has none, and tag is that of the record around it.
	name, tag string
	// open allows a flexible array.
	open  bool
	depth int
	// pointedAt is set behind a pointer, where only a record's name is needed, and it may be one
	// that is being built.
	pointedAt bool
}

// convert spells a C type, with no guesses.
func (d *description) convert(t dwarf.Type, at place) form {
	if names := slices.DeleteFunc(aliases(t), func(n string) bool { return n == "const" || n == "volatile" }); len(names) > 0 {
		at.name, at.tag = names[len(names)-1], names[len(names)-1]
	}
	switch c := bare(t).(type) {
	case *dwarf.StructType:
		r := d.record(c, at)
		if !at.pointedAt {
			d.build(r)
		}
		return form{r.name, r.align}
	case *dwarf.ArrayType:
		at.open = false
		elem := d.convert(c.Type, at)
		if c.Count <= 0 {
			return form{"array[" + elem.text + "]", elem.align}
		}
		return form{fmt.Sprintf("array[%s, %d]", elem.text, c.Count), elem.align}
	case *dwarf.PtrType:
		return form{d.pointer(c, at, false), 8}
	}
	if !isInteger(t) {
		return form{fmt.Sprintf("array[int8, %d]", t.Size()), 1}
	}
	return form{d.scalar(t, integer(t), 8*t.Size(), at.name), t.Size()}
}

// scalar spells an integer that lies in base, which has that many bits.
func (d *description) scalar(t dwarf.Type, base string, bits int64, name string) string {
	switch c := bare(t).(type) {
	case *dwarf.BoolType:
		return base + "[0:1]"
	case *dwarf.EnumType:
		var members []string
		for _, v := range c.Val {
			if fits(uint64(v.Val), bits) && identifier.MatchString(v.Name) {
				members = append(members, v.Name)
			}
		}
		if len(members) > 0 {
			return fmt.Sprintf("flags[%s, %s]", d.set(cmp.Or(c.EnumName, name), members), base)
		}
	}
	return base
}

func fits(v uint64, bits int64) bool { return bits == 64 || v>>bits == 0 || int64(v)>>(bits-1) == -1 }

// pointer spells a pointer to one value or, if many is set, to an array of them.
func (d *description) pointer(p *dwarf.PtrType, at place, many bool) string {
	dir := "inout"
	if slices.Contains(aliases(p.Type), "const") {
		dir = "in"
	}
	switch _, isCode := bare(p.Type).(*dwarf.FuncType); {
	case isCode:
		return "intptr"
	case isChar(p.Type) && dir == "in" && !many:
		return "ptr[in, string]"
	case isOpaque(p.Type) || p.Type.Size() == 1 && isInteger(p.Type) || at.depth >= maxPointerDepth:
		return "ptr[" + dir + ", array[int8]]"
	}
	at.open, at.pointedAt = !many, true
	at.depth++
	elem := d.convert(p.Type, at).text
	if many {
		elem = "array[" + elem + "]"
	}
	inside := map[dwarf.Type]bool{}
	if reachInside(p.Type, inside); inside[bare(p.Type)] {
		elem += ", opt" // a list has to end
	}
	return "ptr[" + dir + ", " + elem + "]"
}

// isOpaque reports whether t is void, incomplete or empty.
func isOpaque(t dwarf.Type) bool { return t == nil || t.Size() <= 0 && !endsOpen(t) }

// record returns the record for a C struct or union, which may be yet to be built.
func (d *description) record(c *dwarf.StructType, at place) *record {
	key := recordKey{c, at.open && endsOpen(c)}
	if r := d.recordOf[key]; r != nil {
		return r
	}
	name := cmp.Or(c.StructName, at.name)
	if endsOpen(c) && !key.open {
		name += "_head"
	}
	r := &record{name: d.fresh(name), c: c, tag: cmp.Or(c.StructName, at.tag), open: key.open, depth: at.depth}
	d.recordOf[key], d.records = r, append(d.records, r)
	return r
}

// inner is the place of one of a record's fields.
func (d *description) inner(r *record, f *field) place {
	return place{name: strings.TrimPrefix(r.name, d.prefix+"_") + "_" + f.name, tag: r.tag, open: f.open, depth: r.depth}
}

func (d *description) build(r *record) {
	if r.built {
		return
	}
	r.built = true
	taken := names{syzlang.PathParent: true, syzlang.PathSyscall: true}
	for i, c := range r.c.Field {
		f := &field{c: c, open: r.open && i == len(r.c.Field)-1}
		if c.Type.Size() <= 0 && !f.open {
			continue
		}
		f.name = taken.fresh(cmp.Or(c.Name, "anon"))
		if f.form = d.convert(c.Type, d.inner(r, f)); r.isBitfield(f) {
			f.text = d.scalar(c.Type, r.base(f), c.BitSize, d.inner(r, f).name)
		}
		r.fields = append(r.fields, f)
	}
	d.guess(r)
	if r.c.Kind == "union" {
		r.overlap()
	} else {
		r.layOut(taken)
	}
}

// isBitfield is false in a union, where syzlang has none and the whole integer serves.
func (r *record) isBitfield(f *field) bool { return f.c.BitSize > 0 && r.c.Kind != "union" }

// base spells the integer that a field lies in.
func (r *record) base(f *field) string {
	if r.isBitfield(f) {
		return fmt.Sprintf("int%d:%d", 8*f.c.Type.Size(), f.c.BitSize)
	}
	return integer(f.c.Type)
}

// names is a name space.
type names map[string]bool

// fresh takes a name that is like the one wanted.
func (n names) fresh(want string) string {
	want = notInNames.ReplaceAllString(want, "_")
	name := want
	for i := 2; n[name]; i++ {
		name = fmt.Sprintf("%s%d", want, i)
	}
	n[name] = true
	return name
}
