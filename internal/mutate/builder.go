package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Past these, values are defaults. They end recursive types, and keep a call cheap to send.
const (
	maxPointerDepth = 6
	maxNesting      = 32
	maxCallValues   = 1000
	maxCallBytes    = 32 << 10
)

// Vmas lie in a few pages, so that they meet, and clear of the pointees, which start at zero.
const (
	vmaZoneStart = 256
	vmaZonePages = 12
)

// builder makes calls and values for one place in a program.
type builder struct {
	*Engine
	dice
	// made has the new calls that go at that place, and room says how many more may be begun.
	made []*prog.Call
	room int
	// bytes counts those in the buffers of made.
	bytes int
	// What the calls before that place, and those in made, have named.
	live    []variable
	files   []string
	passed  []passed
	nextVar prog.Var
	// focus has the variables that calls should prefer.
	focus []variable
	// open has the calls under construction: each but the first makes a resource for the one before.
	open []openCall
}

type variable struct {
	name prog.Var
	kind *syzlang.Resource
}

type openCall struct {
	desc                             *syzlang.Call
	uses                             []prog.Var
	pointers, nesting, values, bytes int
}

// builderAt returns a builder for the place before call number at.
func (e *Engine) builderAt(d dice, p *prog.Prog, at int) *builder {
	b := &builder{Engine: e, dice: d, room: MaxCalls - len(p.Calls), nextVar: p.NextVar()}
	for _, c := range p.Calls[:at] {
		b.learn(c)
	}
	return b
}

func (b *builder) learn(c *prog.Call) {
	c.Defs(func(v prog.Var, kind *syzlang.Resource) { b.live = append(b.live, variable{v, kind}) })
	b.files = appendFiles(b.files, c)
	b.passed = appendPassed(b.passed, c)
}

func (b *builder) current() *openCall { return &b.open[len(b.open)-1] }

// call adds a call to made, after any that make its resources.
func (b *builder) call(desc *syzlang.Call) *prog.Call {
	b.room--
	c := &prog.Call{Desc: desc, Args: make([]prog.Arg, len(desc.Args))}
	b.open = append(b.open, openCall{desc: desc})
	for i, f := range desc.Args {
		c.Args[i] = b.value(f.Type, syzlang.In)
	}
	b.add(c, true)
	return c
}

// add finishes the open call, and adds it to made.
func (b *builder) add(c *prog.Call, lengths bool) {
	b.finish(c, lengths)
	b.made = append(b.made, c)
	b.learn(c)
}

// finish makes the open call consistent, and closes it.
func (b *builder) finish(c *prog.Call, lengths bool) {
	c.FixConditions(b.value)
	if lengths {
		c.FixLengths()
		c.FixConditions(b.value)
	}
	c.Pack()
	b.nextVar = c.NameOutputs(b.nextVar)
	b.bytes += b.current().bytes
	b.open = b.open[:len(b.open)-1]
}

func (b *builder) value(t syzlang.Type, dir syzlang.Dir) prog.Arg {
	if b.current().values++; b.current().values > maxCallValues || b.current().nesting == maxNesting {
		return prog.Default(t, dir)
	}
	b.current().nesting++
	defer func() { b.current().nesting-- }()
	switch t := t.(type) {
	case *syzlang.ResourceRef:
		if dir != syzlang.Out {
			return b.resource(t)
		}
	case syzlang.ScalarType:
		if v, free := b.number(t); free && dir != syzlang.Out {
			return &prog.Int{Of: t, Val: v}
		}
	case *syzlang.Ptr:
		return b.pointer(t)
	case *syzlang.Vma:
		return b.vma(t)
	case *syzlang.Buffer:
		return b.buffer(t, dir)
	case *syzlang.Array:
		return b.array(t, dir)
	case *syzlang.Struct:
		if dir != syzlang.Out && nanosIn(t) != 0 {
			return b.time(t)
		}
		g := &prog.Group{Of: t, Elems: make([]prog.Arg, len(t.Fields))}
		for i := range t.Fields {
			g.Elems[i] = b.value(t.Fields[i].Type, t.Fields[i].DirIn(dir))
		}
		return g
	case *syzlang.Union:
		// A conditional field is filled in once it is known to be present.
		if !t.Conditional {
			return b.option(t, b.anyOption(t), dir)
		}
	}
	return prog.Default(t, dir)
}

// number returns false for the kinds of integer that follow from the description or from other values.
func (b *builder) number(t syzlang.ScalarType) (v uint64, free bool) {
	switch t := t.(type) {
	case *syzlang.Int:
		if t.Ranged {
			return b.inRange(t), true
		}
		return b.integer(t.Bits), true
	case *syzlang.Flags:
		return b.flags(t), true
	case *syzlang.Proc:
		return b.Uint64N(t.Count), true
	}
	return 0, false
}

func (b *builder) option(t *syzlang.Union, index int, dir syzlang.Dir) *prog.Union {
	f := &t.Fields[index]
	return &prog.Union{Of: t, Index: index, Option: b.value(f.Type, f.DirIn(dir))}
}

func (b *builder) special(t syzlang.Type) *prog.Pointer {
	return &prog.Pointer{Of: t, Special: true, Addr: -b.Uint64N(prog.SpecialPointers)}
}

func (b *builder) pointer(t *syzlang.Ptr) *prog.Pointer {
	switch {
	case b.current().pointers >= maxPointerDepth || t.Optional && b.percent(20):
		return &prog.Pointer{Of: t, Special: true}
	case b.IntN(200) == 0:
		return b.special(t)
	}
	if t.Dir == syzlang.In && b.current().pointers == 0 && b.current().nesting <= 1 {
		if elem := b.echo(t.Elem); elem != nil {
			return &prog.Pointer{Of: t, Elem: elem}
		}
	}
	b.current().pointers++
	elem := b.value(t.Elem, t.Dir)
	b.current().pointers--
	return &prog.Pointer{Of: t, Elem: elem}
}

func (b *builder) vma(t *syzlang.Vma) *prog.Pointer {
	if t.Optional && b.percent(20) {
		return &prog.Pointer{Of: t, Special: true}
	}
	const areaPages = prog.DataSize / prog.PageSize
	pages := 1 + b.Uint64N(4)
	if t.MaxPages != 0 {
		pages = min(b.within(pages-1, t.MinPages, t.MaxPages, vmaZonePages), areaPages)
	}
	first := vmaZoneStart + b.Uint64N(vmaZonePages)
	if b.percent(2) {
		first = 0 // under the pointees of later calls
	}
	return &prog.Pointer{Of: t, Addr: min(first, areaPages-pages) * prog.PageSize, Span: pages * prog.PageSize}
}

func (b *builder) array(t *syzlang.Array, dir syzlang.Dir) *prog.Group {
	n := 1 + b.Uint64N(3)
	if b.percent(20) {
		n = b.Uint64N(10)
	}
	if t.Ranged {
		n = b.within(n, t.MinLen, t.MaxLen, 16)
	}
	g := &prog.Group{Of: t, Elems: make([]prog.Arg, n)}
	for i := range g.Elems {
		g.Elems[i] = b.value(t.Elem, dir)
	}
	return g
}

// resource uses a variable if one fits, and else makes one with a call of its own.
func (b *builder) resource(t *syzlang.ResourceRef) *prog.Res {
	kind := t.Resource
	special := 2
	if t.Optional || len(kind.Special) > 1 {
		special = 20
	}
	v := prog.NoVar
	switch {
	case kind == prog.AnyResource:
		v = b.reuse(func(*syzlang.Resource) bool { return true })
	case b.percent(special):
	case b.percent(3):
		// The kernel must also cope with a descriptor of the wrong kind.
		root := kind
		for root.Parent != nil {
			root = root.Parent
		}
		v = b.reuse(func(have *syzlang.Resource) bool { return have.Is(root) })
	default:
		v = b.obtain(kind)
	}
	if v == prog.NoVar {
		return &prog.Res{Of: t, Val: pick(b.dice, kind.Special).Val}
	}
	b.current().uses = append(b.current().uses, v)
	return &prog.Res{Of: t, Use: v}
}

func (b *builder) obtain(kind *syzlang.Resource) prog.Var {
	old := b.reuse(func(have *syzlang.Resource) bool { return have.Is(kind) })
	renew := 4
	if slices.Contains(b.current().uses, old) {
		renew = 75 // a call that takes two is seldom meant to get the same twice
	}
	if old != prog.NoVar && !b.percent(renew) {
		return old
	}
	makers := b.makers[kind.ID]
	if len(b.open) > 2 {
		makers = b.simplest[kind.ID]
	}
	if b.room <= 0 || len(makers) == 0 {
		return old
	}
	var yielded []prog.Var
	b.call(b.choose(b.dice, makers)).Defs(func(v prog.Var, have *syzlang.Resource) {
		if have.Is(kind) {
			yielded = append(yielded, v)
		}
	})
	if len(yielded) == 0 {
		return old
	}
	return pick(b.dice, yielded)
}

// reuse picks a live variable. A call that prepares for another should work on that one's
// resources; any call should prefer what it has not got yet, and the newer.
func (b *builder) reuse(fits func(*syzlang.Resource) bool) prog.Var {
	var focused, shared, unused, all []prog.Var
	for _, v := range b.live {
		if !fits(v.kind) {
			continue
		}
		all = append(all, v.name)
		if slices.Contains(b.current().uses, v.name) {
			continue
		}
		unused = append(unused, v.name)
		if slices.Contains(b.focus, v) && b.percent(85) {
			focused = append(focused, v.name)
		}
		if len(b.open) > 1 && slices.Contains(b.open[len(b.open)-2].uses, v.name) {
			shared = append(shared, v.name)
		}
	}
	for _, names := range [...][]prog.Var{focused, shared, unused, all} {
		if len(names) > 0 {
			return names[b.late(len(names))]
		}
	}
	return prog.NoVar
}
