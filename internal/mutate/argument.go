package mutate

import (
	"cmp"
	"math"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A buffer or an array stops growing here, or a long line of descent would make it huge.
const (
	maxGrownBytes = 8 << 10
	maxGrownElems = 64
)

// A place is where a value lies that is ours to choose.
type place struct {
	prog.Place
	// arg is the number of the argument that holds it.
	arg, depth int
	// field is the nearest at or above it.
	field *syzlang.Field
}

func changeable(c *prog.Call) []place {
	var places []place
	var above []place
	arg := -1
	c.Walk(func(_ prog.Arg, at prog.Place) bool {
		for len(above) > 0 && *above[len(above)-1].Slot != at.Parent {
			above = above[:len(above)-1]
		}
		if at.Parent == nil {
			arg++
		}
		here := place{at, arg, len(above), at.Field}
		if at.Field == nil {
			here.field = above[len(above)-1].field
		}
		if placeWeight(at) > 0 {
			places = append(places, here)
		}
		// A new value nests up to maxNesting below its place, and all must stay within prog.MaxDepth.
		above = append(above, here)
		return len(above) < maxNesting
	})
	return places
}

// Chance is that of a change to one value.
type Chance struct {
	Mutator Mutator
	// Field is the nearest at or above the value.
	Field  *syzlang.Field
	Weight float64
}

// Chances has one for each value of a call that can be changed, before anything is fitted or learned.
func (e *Engine) Chances(c *prog.Call) map[prog.Arg]Chance {
	chances := map[prog.Arg]Chance{}
	for _, at := range changeable(c) {
		chances[*at.Slot] = e.chance(at)
	}
	return chances
}

// urge is how much a change at a place is wanted.
func (b *builder) urge(at place) float64 {
	chance := b.chance(at)
	return chance.Weight * b.weights[chance.Mutator] * cmp.Or(b.Weights.Fields[at.field], 1)
}

func (e *Engine) chance(at place) Chance {
	t := (*at.Slot).Type()
	m, _ := MutatorOf(t)
	weight := float64(placeWeight(at.Place))
	if f := e.types[t]; e.parts.Arguments && f != nil && m != Pointer && m != Length && m != Resource {
		const mostVariety = 16 * usualVariety
		weight *= math.Sqrt(min(max(f.variety, 1), mostVariety) / usualVariety)
	}
	return Chance{m, at.field, weight}
}

// changeOne changes one of some places of the open call. It reports whether its lengths are to be right.
func (b *builder) changeOne(places []place) (lengths bool) {
	at := weighted(b.dice, places, b.urge)
	m, _ := MutatorOf((*at.Slot).Type())
	b.current().arg = at.arg
	why := "has another value"
	const crossOdds = 0.5
	odds := crossOdds * b.weights[Cross] / b.weights[m]
	if (m == Array || m == Option || m == Pointer || m == Bytes) && b.parts.Graft && len(places) < maxCallValues && b.Float64()*(1+odds) < odds && b.cross(at) {
		m, why = Cross, "is taken from an input in which the call worked"
	} else {
		b.change(at.Place)
	}
	b.steps = append(b.steps, Step{Mutator: m, Calls: []*prog.Call{b.current().call}, field: at.field, why: why})
	return m != Length
}

// placeWeight is low where a change mostly makes the call fail at its first check.
func placeWeight(at prog.Place) int {
	const never, seldom, usual = 0, 1, 6
	var weight int
	switch t := (*at.Slot).Type().(type) {
	case *syzlang.Ptr:
		// An image cannot be made again.
		if image, ok := t.Elem.(*syzlang.Buffer); ok && image.Kind == syzlang.CompressedImage {
			return never
		}
		return seldom
	case *syzlang.Buffer:
		return bufferWeight(t, at.Dir, seldom, usual)
	case *syzlang.Array:
		if t.Varlen && t != prog.Any && (!t.Ranged || t.MinLen < t.MaxLen) {
			return usual
		}
	case *syzlang.Union:
		if !t.Conditional && len(t.Fields) > 1 && t != prog.Any.Elem {
			weight = usual
		}
	case *syzlang.Int, *syzlang.Flags, *syzlang.Vma:
		weight = usual
	case *syzlang.Len, *syzlang.Proc, *syzlang.ResourceRef:
		weight = 2 * seldom
	}
	if at.Dir == syzlang.Out {
		return never
	}
	return weight
}

func bufferWeight(t *syzlang.Buffer, dir syzlang.Dir, seldom, usual int) int {
	switch {
	case t.Kind == syzlang.CompressedImage:
		return 8 * usual
	case len(t.Values) == 1:
		return 0
	case !t.Varlen && (t.Size == 0 || dir == syzlang.Out):
		return 0
	case dir == syzlang.Out:
		return 2 * seldom
	}
	return usual
}

// change gives a changeable place another value.
func (b *builder) change(at prog.Place) {
	switch a := (*at.Slot).(type) {
	case *prog.Int:
		a.Val = b.nudged(a)
	case *prog.Res:
		if time, ok := at.Parent.(*prog.Group); ok && nanosIn(time.Of) != 0 {
			copy(time.Elems, b.time(time.Of.(*syzlang.Struct)).Elems)
			return
		}
		def := a.Def
		*a = *b.resource(a.Of)
		a.Def = def
	case *prog.Pointer:
		if _, isPtr := a.Of.(*syzlang.Ptr); isPtr && !a.Special && b.percent(30) {
			*at.Slot = b.special(a.Of)
		} else {
			*at.Slot = b.value(a.Of, at.Dir)
		}
	case *prog.Data:
		b.changeData(a, at.Dir)
	case *prog.Group:
		b.resize(a, at.Dir)
	case *prog.Union:
		other := b.anyOption(a.Of)
		for tries := 8; other == a.Index && tries > 0; tries-- {
			other = b.anyOption(a.Of)
		}
		*at.Slot = b.option(a.Of, other, at.Dir)
	}
}

func (b *builder) nudged(a *prog.Int) uint64 {
	scalar := a.Of.Encoding()
	step := b.Uint64N(4) + 1
	if b.percent(50) {
		step = -step
	}
	switch t := a.Of.(type) {
	case *syzlang.Flags:
		if b.parts.Flags && b.types[t] != nil {
			return b.changedFlags(t, a.Val)
		}
		if t.Bitmask && b.percent(70) {
			return (a.Val ^ pick(b.dice, t.Values).Val) & scalar.Mask()
		}
	case *syzlang.Len:
		return pick(b.dice, []uint64{a.Val + step, a.Val + step, b.upTo(a.Val), b.integer(scalar.Bits)}) & scalar.Mask()
	case *syzlang.Int:
		if b.percent(20) {
			return (a.Val + step) & scalar.Mask()
		}
		if !t.Ranged && b.percent(25) {
			return a.Val ^ 1<<b.IntN(int(scalar.Bits))
		}
	}
	v, _ := b.number(a.Of) // only a Len is not free
	return v
}

func (b *builder) changeData(d *prog.Data, dir syzlang.Dir) {
	if d.Of.Kind == syzlang.CompressedImage {
		d.Bytes = b.damage(d.Bytes)
		return
	}
	// A garbled path could lead out of the program's directory, and a garbled choice is merely unknown.
	isChoice := d.Of.Kind == syzlang.Filename || d.Of.Kind == syzlang.Glob || len(d.Of.Values) > 0
	if dir == syzlang.Out || isChoice || len(d.Bytes) > maxGrownBytes && d.Of.Varlen || b.percent(15) {
		*d = *b.buffer(d.Of, dir)
		return
	}
	d.Bytes = fitted(d.Of, b.garble(d.Bytes))
}

func (b *builder) resize(g *prog.Group, dir syzlang.Dir) {
	t, n := g.Of.(*syzlang.Array), uint64(len(g.Elems))
	if n > t.MinLen && (isFull(g) || b.percent(35)) {
		i := b.IntN(len(g.Elems))
		g.Elems = slices.Delete(g.Elems, i, i+1)
		return
	}
	g.Elems = slices.Insert(g.Elems, b.IntN(len(g.Elems)+1), b.value(t.Elem, dir))
}

func isFull(g *prog.Group) bool {
	t, n := g.Of.(*syzlang.Array), uint64(len(g.Elems))
	return n >= maxGrownElems || t.Ranged && n >= t.MaxLen
}
