package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A buffer or an array stops growing here, or a long line of descent would make it huge.
const (
	maxGrownBytes = 8 << 10
	maxGrownElems = 64
)

// changeable returns the places of a call whose value is ours to choose.
func changeable(c *prog.Call) []prog.Place {
	var places []prog.Place
	var above []prog.Arg
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		if placeWeight(at) > 0 {
			places = append(places, at)
		}
		// A new value nests up to maxNesting below its place, and all must stay within prog.MaxDepth.
		above = append(above[:slices.Index(above, at.Parent)+1], a)
		return len(above) < maxNesting
	})
	return places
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
	full := n >= maxGrownElems || t.Ranged && n >= t.MaxLen
	if n > t.MinLen && (full || b.percent(35)) {
		i := b.IntN(len(g.Elems))
		g.Elems = slices.Delete(g.Elems, i, i+1)
		return
	}
	g.Elems = slices.Insert(g.Elems, b.IntN(len(g.Elems)+1), b.value(t.Elem, dir))
}
