package mutate

import (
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
	*mutation
	// state is that after the calls before that place, and those in made.
	state
	// made has the new calls that go at that place, and room says how many more may be begun.
	made []*prog.Call
	room int
	// spent is the cost of made.
	spent float64
	// bytes counts those in the buffers of made.
	bytes   int
	nextVar prog.Var
	// model is the call that a run is added beside, if any.
	model *prog.Call
	// focus has the variables that all calls should prefer, and prefer those that the next is meant for.
	focus, prefer []prog.Var
	// open has the calls under construction: each but the first makes something for the one before.
	open []openCall
}

type openCall struct {
	// call is nil for a loose value. Its arguments from number arg on may not be there yet.
	call *prog.Call
	arg  int
	// isNew is set if it is made from nothing.
	isNew                            bool
	uses                             []prog.Var
	pointers, nesting, values, bytes int
}

func (o *openCall) base() string {
	if o.call == nil {
		return ""
	}
	return o.call.Desc.Base
}

// builderAt returns a builder for the place before call number at.
func (m *mutation) builderAt(at int) *builder {
	b := &builder{mutation: m, room: MaxCalls - len(m.p.Calls), nextVar: m.p.NextVar()}
	for _, c := range m.p.Calls[:at] {
		b.learn(c)
	}
	return b
}

func (b *builder) current() *openCall { return &b.open[len(b.open)-1] }

// begin opens a call that is to be added.
func (b *builder) begin(c *prog.Call) {
	b.room--
	b.open = append(b.open, openCall{call: c})
}

// call adds a call to made, after any that make its resources.
func (b *builder) call(desc *syzlang.Call) *prog.Call {
	c := &prog.Call{Desc: desc, Args: make([]prog.Arg, len(desc.Args))}
	from := len(b.made)
	b.begin(c)
	b.current().isNew = true
	for i, f := range desc.Args {
		b.current().arg = i
		c.Args[i] = b.value(f.Type, syzlang.In)
	}
	b.records[desc.ID].burden.add(b.CostOf(b.made[from:]), 1, burdenMemory)
	b.add(c, true)
	return c
}

// add finishes the open call, and adds it to made.
func (b *builder) add(c *prog.Call, lengths bool) {
	b.finish(c, lengths)
	b.made = append(b.made, c)
	b.spent, b.dearest = b.spent+b.extraCost(c.Desc), max(b.dearest, b.costs.of(c.Desc))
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
		return b.flagsOf(t), true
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
	if t.Dir == syzlang.In {
		if elem := b.boundAddress(t.Elem); elem != nil {
			return &prog.Pointer{Of: t, Elem: elem}
		}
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
	if start, count, ok := b.mappedPage(); ok {
		first, pages = start, max(min(pages, count), t.MinPages)
	} else if b.percent(2) {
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
