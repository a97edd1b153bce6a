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
	var want termKind
	switch typ := typ.(type) {
	case *syzlang.ResourceRef:
		if want = termVariable; t.kind == want || t.kind == termNumber {
			return b.resource(t, typ, dir)
		}
	case syzlang.ScalarType:
		if want = termNumber; t.kind == want {
			return b.integer(t, typ, dir)
		}
	case *syzlang.Ptr, *syzlang.Vma:
		if want = termPointer; t.kind == want || t.kind == termNumber {
			return b.address(i, typ)
		}
	case *syzlang.Buffer:
		if want = termString; t.kind == want {
			return b.buffer(t, typ, dir)
		}
	case *syzlang.Struct:
		if want = termStruct; t.kind == want {
			return b.structure(i, typ, dir)
		}
	case *syzlang.Array:
		if want = termArray; t.kind == want {
			return b.array(i, typ, dir)
		}
	case *syzlang.Union:
		if want = termUnion; t.kind == want {
			return b.union(i, typ, dir)
		}
	}
	b.mend(t.pos, "want %v for %s, got %v", want, typ.Info().Name, t.kind)
	return nil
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
	t, next := &b.terms[i], i+1
	g := &Group{Of: typ, Elems: make([]Arg, len(typ.Fields))}
	for k := range typ.Fields {
		f := &typ.Fields[k]
		if next == t.end {
			g.Elems[k] = b.omitted(t.pos, f.Type, f.DirIn(dir))
			continue
		}
		g.Elems[k] = b.value(next, f.Type, f.DirIn(dir))
		next = b.terms[next].end
	}
	if next < t.end {
		b.mend(b.terms[next].pos, "too many fields: %s has %d", typ.Name, len(typ.Fields))
	}
	return g
}

// array fills in a fixed number of elements silently, as structure does fields.
func (b *binder) array(i int, typ *syzlang.Array, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	n, fixed := fixedCount(typ)
	g := &Group{Of: typ}
	for next := i + 1; next < t.end; next = b.terms[next].end {
		if fixed && len(g.Elems) == n {
			// An array of void is compiled as empty, and may be written with any length.
			if typ.Varlen || typ.Elem.Info().Size != 0 {
				b.mend(b.terms[next].pos, "too many elements: the array has %d", n)
			}
			break
		}
		g.Elems = append(g.Elems, b.value(next, typ.Elem, dir))
	}
	g.Elems = slices.Grow(g.Elems, max(n-len(g.Elems), 0))
	for len(g.Elems) < n {
		g.Elems = append(g.Elems, b.omitted(t.pos, typ.Elem, dir))
	}
	return g
}

func (b *binder) union(i int, typ *syzlang.Union, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	u := &Union{Of: typ, Index: fieldIndex(typ.Fields, t.name)}
	if u.Index < 0 {
		b.mend(t.pos, "%s has no option %s", typ.Name, brief(t.name))
		return nil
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
