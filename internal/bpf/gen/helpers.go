package gen

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

// The helpers, besides those of other motifs, whose result a scene decides.
var exactHelpers = []int32{rules.SkbLoadBytes, rules.XDPLoadBytes, rules.XDPGetBuffLen}

func (b *builder) helperWhere(wanted func(*rules.Helper) bool) *rules.Helper {
	var offered []*rules.Helper
	for i := range rules.Helpers {
		if h := &rules.Helpers[i]; wanted(h) && h.Types.Has(b.Type) && h.Needs <= b.Privilege {
			offered = append(offered, h)
		}
	}
	return oneOf(b.Rand, offered...)
}

func (b *builder) helperCall() {
	h := b.helperWhere(func(h *rules.Helper) bool {
		if b.Exact {
			return slices.Contains(exactHelpers, h.ID)
		}
		return h.Effect < rules.Looks && (len(h.Args) > 1 || b.oneIn(3))
	})
	if b.slips() && b.oneIn(2) {
		h = &rules.Helpers[b.IntN(len(rules.Helpers))]
	}
	b.callHelper(h)
}

// callHelper gives all of a helper's memory arguments one buffer, and reads what the helper wrote there.
func (b *builder) callHelper(h *rules.Helper) {
	has := func(args ...rules.Arg) bool {
		return slices.ContainsFunc(h.Args, func(a rules.Arg) bool { return slices.Contains(args, a) })
	}
	index, length := 0, 1+b.Int64N(16)
	switch {
	case has(rules.KeyedMap):
		index = b.mapLike(oneOf(b.Rand, isa.Array, isa.Hash), false)
		length = int64(b.Maps[index].Key)
	case has(rules.ListMap):
		index = b.mapLike(oneOf(b.Rand, isa.Queue, isa.Stack), false)
	case has(rules.RingMap):
		index = b.mapLike(isa.Ring, false)
	}
	if has(rules.ValueIn, rules.ValueOut) {
		length = int64(b.Maps[index].Value)
	}
	varies := has(rules.Size) && length > 2 && b.oneIn(3)
	if varies {
		b.alu(isa.Add, b.index, length-b.narrow(b.index, length/2).high+b.beyond())
	}
	base, offset := b.buffer(h, length, varies || has(rules.In, rules.InOrNull, rules.MapKey, rules.ValueIn))
	for n, arg := range h.Args {
		switch r := isa.R1 + isa.Reg(n); {
		case b.slips() && b.oneIn(4):
			b.copy(r, oneOf(b.Rand, ctx, isa.R10, b.sum))
		case arg == rules.Any:
			b.set(r, oneOf(b.Rand, 0, 0, 1, b.Int64N(128)))
		case arg == rules.Ctx:
			b.copy(r, ctx)
		case arg <= rules.RingMap:
			b.loadMap(r, index, isa.MapHandle)
		case arg == rules.Size && varies:
			b.copy(r, b.index)
		case arg == rules.Size:
			b.set(r, length+b.beyond())
		case arg == rules.LongOut:
			b.stackAddress(r, -40)
		default:
			b.copy(r, base)
			b.alu(isa.Add, r, offset)
		}
	}
	b.call(h.ID)
	if b.fold(isa.R0); has(rules.Out, rules.ValueOut) {
		b.load(1, isa.R0, base, offset+b.Int64N(length))
		b.fold(isa.R0)
	}
}

// buffer returns the last bytes of the stack or of a map's value.
func (b *builder) buffer(h *rules.Helper, length int64, filled bool) (isa.Reg, int64) {
	const fitsStack = 24
	if !slices.ContainsFunc(h.Args, func(a rules.Arg) bool { return a > rules.RingMap }) {
		return isa.R10, 0
	}
	if length > fitsStack || !b.Exact && b.oneIn(4) {
		index := b.mapLike(isa.Array, false)
		if room := int64(b.Maps[index].Value) - length; room >= 0 {
			b.loadMap(b.base, index, isa.MapValue)
			return b.base, room
		}
	}
	if length <= fitsStack && (filled || b.Exact) {
		b.fillStack(length)
	}
	return isa.R10, -length
}
