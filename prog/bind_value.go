package prog

import (
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// value makes a value of the type typ from term number i. After an error it may be nil, or hold nils.
func (b *binder) value(i int, typ syzlang.Type, dir syzlang.Dir) Arg {
	if b.err != nil {
		return nil
	}
	t := &b.terms[i]
	var a Arg
	switch t.kind {
	case termNil:
	case termAuto:
		a = b.auto(t.pos, typ, dir)
	default:
		if a = b.written(i, typ, dir); a != nil {
			b.spend(t.pos, 1, 0)
		}
		if b.onTrial {
			b.weigh(a)
		}
	}
	if a == nil {
		a = b.omitted(t.pos, typ, dir)
	}
	if t.defines != "" {
		if res, ok := a.(*Res); ok && canDefine(res.Of, dir) {
			res.Def = b.newVar(t.defines)
		} else {
			b.mend(t.pos, "%s cannot be defined here: this is not an output resource", brief(t.defines))
		}
	}
	return a
}

// omitted makes the value that the text leaves out.
func (b *binder) omitted(pos int, typ syzlang.Type, dir syzlang.Dir) Arg {
	if b.err != nil {
		return nil
	}
	a := Default(typ, dir)
	var n census
	n.add(a)
	b.spend(pos, n.values(), n.bytes)
	return a
}

// inner makes the pointee or the option of term number i, which may be left out.
func (b *binder) inner(i int, typ syzlang.Type, dir syzlang.Dir) Arg {
	if t := &b.terms[i]; t.end == i+1 {
		return b.omitted(t.pos, typ, dir)
	}
	return b.value(i+1, typ, dir)
}

// written returns nil if the term does not fit the type, as do the functions that it calls.
func (b *binder) written(i int, typ syzlang.Type, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	want := formOf(typ)
	if t.kind != want && (t.kind != termNumber || want != termVariable && want != termPointer) {
		b.mend(t.pos, "want %v for %s, got %v", want, typ.Info().Name, t.kind)
		return b.rewrap(i, typ, dir)
	}
	switch want {
	case termVariable:
		return b.resource(t, typ.(*syzlang.ResourceRef), dir)
	case termPointer:
		return b.address(i, typ)
	case termString:
		return b.buffer(t, typ.(*syzlang.Buffer), dir)
	case termStruct:
		return b.structure(i, typ.(*syzlang.Struct), dir)
	case termArray:
		return b.array(i, typ.(*syzlang.Array), dir)
	case termUnion:
		return b.union(i, typ.(*syzlang.Union), dir)
	default:
		return b.integer(t, typ.(syzlang.ScalarType), dir)
	}
}

// auto makes a value that follows from the description and the rest of the call.
func (b *binder) auto(pos int, typ syzlang.Type, dir syzlang.Dir) Arg {
	switch typ := typ.(type) {
	case *syzlang.Const, *syzlang.Csum:
	case *syzlang.Len:
		a := &Int{Of: typ}
		if b.autoLengths == nil {
			b.autoLengths = map[*Int]bool{}
		}
		b.autoLengths[a] = true
		b.spend(pos, 1, 0)
		return a
	case *syzlang.Struct:
		g := &Group{Of: typ, Elems: make([]Arg, len(typ.Fields))}
		for i := range typ.Fields {
			g.Elems[i] = b.auto(pos, typ.Fields[i].Type, typ.Fields[i].DirIn(dir))
		}
		b.spend(pos, 1, 0)
		return g
	default:
		b.mend(pos, "AUTO cannot stand for %s, only for constants, lengths and checksums", typ.Info().Name)
	}
	return b.omitted(pos, typ, dir)
}

func (b *binder) integer(t *term, typ syzlang.ScalarType, dir syzlang.Dir) Arg {
	a := &Int{Of: typ, Val: t.number}
	if err := checkInt(a, dir); err != nil {
		b.mend(t.pos, "%w", err)
		return nil
	}
	return a
}

func (b *binder) resource(t *term, typ *syzlang.ResourceRef, dir syzlang.Dir) Arg {
	a := &Res{Of: typ, Val: t.number, Div: t.div, Add: t.add}
	if t.kind == termVariable {
		if a.Use = b.vars[t.name]; a.Use == NoVar {
			b.mend(t.pos, "%s is not a resource that an earlier call defines", brief(t.name))
			return nil
		}
		if dir == syzlang.Out {
			// syzkaller takes a variable here, and never writes it to memory.
			return &Res{Of: typ, Val: defaultResource(typ)}
		}
	}
	if err := checkInput(a, dir); err != nil {
		b.mend(t.pos, "%w", err)
		return nil
	}
	return a
}

func (b *binder) address(i int, typ syzlang.Type) Arg {
	t := &b.terms[i]
	if t.kind == termNumber {
		if -t.number >= SpecialPointers {
			b.mend(t.pos, "%#x is not a special pointer; write an address as &(%#x)", t.number, textBase)
		}
		// The remainder is what the number means to syzkaller.
		return &Pointer{Of: typ, Special: true, Addr: -(-t.number % SpecialPointers)}
	}
	ptr, ok := typ.(*syzlang.Ptr)
	if !ok {
		return b.vma(i, typ)
	}
	elem, dir := ptr.Elem, ptr.Dir
	if t.squashed {
		elem, dir = Any, syzlang.InOut
	}
	p := &Pointer{Of: typ, Addr: t.number - textBase}
	b.pointers = append(b.pointers, writtenPointer{p, i})
	if t.squashed && b.desc.Attrs.NoSquash {
		b.mend(t.pos, "%s allows no squashed values", b.desc.Name)
		p.Elem = b.omitted(t.pos, ptr.Elem, ptr.Dir)
	} else {
		p.Elem = b.inner(i, elem, dir)
	}
	return p
}

func (b *binder) vma(i int, typ syzlang.Type) Arg {
	t := &b.terms[i]
	if t.auto {
		b.mend(t.pos, "a vma needs an address, not AUTO")
		return nil
	}
	if t.end > i+1 {
		b.mend(b.terms[i+1].pos, "a vma has no pointee")
	}
	p := &Pointer{Of: typ, Addr: t.number - textBase}
	if t.sized {
		// A range stands for whole pages, and at least one.
		p.Addr -= p.Addr % PageSize
		p.Span = roundUp(min(max(t.size, 1), DataSize), PageSize)
	}
	switch {
	case t.size > DataSize || !inArea(p.Addr, p.Span):
		b.mendOutside(t, t.size)
		p.Addr = DataSize - max(p.Span, PageSize)
	case p.Addr%PageSize != 0:
		b.mend(t.pos, "the vma at %#x does not start on a page", t.number)
		p.Addr -= p.Addr % PageSize
	}
	return p
}

func (b *binder) buffer(t *term, typ *syzlang.Buffer, dir syzlang.Dir) Arg {
	size := uint64(len(t.bytes))
	if t.sized {
		size = t.size
	}
	if !typ.Varlen {
		if size > typ.Size {
			b.mend(t.pos, "%d bytes do not fit in a buffer of %d", size, typ.Size)
		}
		size = typ.Size
	}
	if size > MaxBuffer {
		b.fail(t.pos, "%w", errLongBuffer)
		return nil
	}
	if dir == syzlang.Out {
		return &Data{Of: typ, OutLen: size}
	}
	n := int(size)
	if !b.spend(t.pos, 0, n) {
		return nil
	}
	data := t.bytes[:min(n, len(t.bytes))]
	return &Data{Of: typ, Bytes: append(data, make([]byte, n-len(data))...)}
}

// structure fills in trailing fields silently, because syzkaller leaves out default ones.
func (b *binder) structure(i int, typ *syzlang.Struct, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	elems, next := b.members(i+1, t.end, typ.Fields, dir)
	for k, elem := range elems {
		if f := &typ.Fields[k]; elem == nil {
			elems[k] = b.omitted(t.pos, f.Type, f.DirIn(dir))
		}
	}
	if next < t.end {
		b.reshaped = true
		b.mend(b.terms[next].pos, "too many fields: %s has %d", typ.Name, len(typ.Fields))
	}
	return &Group{Of: typ, Elems: elems}
}

// array fills in a fixed number of elements silently, as structure does fields.
func (b *binder) array(i int, typ *syzlang.Array, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	n, fixed := fixedCount(typ)
	count := 0
	for next := i + 1; next < t.end; next = b.terms[next].end {
		count++
	}
	g := &Group{Of: typ, Elems: slices.Grow([]Arg(nil), max(count, n))}
	for next := i + 1; next < t.end; next = b.terms[next].end {
		if fixed && len(g.Elems) == n && !isVoids(typ) {
			b.mend(b.terms[next].pos, "too many elements: the array has %d", n)
			break
		}
		g.Elems = append(g.Elems, b.value(next, typ.Elem, dir))
	}
	for len(g.Elems) < n {
		g.Elems = append(g.Elems, b.omitted(t.pos, typ.Elem, dir))
	}
	return g
}

func (b *binder) union(i int, typ *syzlang.Union, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	u := &Union{Of: typ, Index: fieldIndex(typ.Fields, t.name)}
	if u.Index < 0 && typ.Whole != nil {
		u.Of, u.Index = typ.Whole, fieldIndex(typ.Whole.Fields, t.name)
	}
	if u.Index < 0 {
		b.mend(t.pos, "%s has no option %s", typ.Name, brief(t.name))
		value := unwritten
		if t.end > i+1 {
			value = i + 1
		}
		b.reshaped = true
		if u.Of, u.Index = typ, b.guessOption(typ, t.name, value, dir); u.Index < 0 {
			return nil
		}
	}
	u.Option = b.inner(i, u.field().Type, u.field().DirIn(dir))
	if hasConditions(typ) {
		if b.choices == nil {
			b.choices = map[*Union]int{}
		}
		b.choices[u] = t.pos
	}
	return u
}
