package mutate

import (
	"math/bits"
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// flagSet is what a set of flags turns out to be: independent bits, an enumeration, or a mixture of both.
type flagSet struct {
	// always has the bits that all its values share.
	always uint64
	// Each of these is on or off. Like those of a field, they are indices in the type's values.
	bits   []int
	fields []flagField
	// Presets are values that only name several of the bits at once.
	presets []int
}

// A flagField is some bits that hold one of several values.
type flagField struct {
	mask   uint64
	values []int
}

// span returns all the bits from the lowest of v to its highest.
func span(v uint64) uint64 {
	return ^uint64(0) >> bits.LeadingZeros64(v) &^ (v&-v - 1)
}

func classify(t *syzlang.Flags) *flagSet {
	set := &flagSet{always: t.Mask()}
	for _, v := range t.Values {
		set.always &= v.Val
	}
	var distinct []int
	var rest []uint64
	for i, v := range t.Values {
		if v := v.Val & t.Mask() &^ set.always; !slices.Contains(rest, v) {
			distinct, rest = append(distinct, i), append(rest, v)
		}
	}
	// 0, 1 and 2 could be bits too, but are more often a count.
	if slices.Max(rest)-slices.Min(rest) == uint64(len(rest)-1) && len(rest) != 2 {
		set.fields = []flagField{{t.Mask() &^ set.always, distinct}}
		return set
	}
	for _, mask := range fieldMasks(rest) {
		field := flagField{mask: mask}
		for i, v := range rest {
			if v&^mask == 0 {
				field.values = append(field.values, distinct[i])
			}
		}
		set.fields = append(set.fields, field)
	}
	for i, v := range rest {
		switch {
		case slices.ContainsFunc(set.fields, func(f flagField) bool { return v&^f.mask == 0 }):
		case bits.OnesCount64(v) == 1:
			set.bits = append(set.bits, distinct[i])
		case v != 0:
			set.presets = append(set.presets, distinct[i])
		}
	}
	return set
}

// fieldMasks finds the runs of bits in which values of several bits are too many to be mere presets.
func fieldMasks(values []uint64) (masks []uint64) {
	isField := func(mask uint64) bool {
		single, several := 0, 0
		for _, v := range values {
			if v&^mask == 0 && bits.OnesCount64(v) == 1 {
				single++
			} else if v&^mask == 0 && v != 0 {
				several++
			}
		}
		return single <= 2*several+1
	}
	for _, v := range values {
		mask := span(v)
		if bits.OnesCount64(v) < 2 || !isField(mask) {
			continue
		}
		masks = slices.DeleteFunc(masks, func(other uint64) bool {
			if other&mask == 0 {
				return false
			}
			mask |= other
			return true
		})
		masks = append(masks, mask)
	}
	// An enumeration may end on a power of two.
	for i, mask := range masks {
		next := mask + mask&-mask
		taken := slices.ContainsFunc(masks, func(other uint64) bool { return other&next != 0 })
		if next != 0 && !taken && slices.Contains(values, mask) && slices.Contains(values, next) && !slices.Contains(values, next<<1) {
			masks[i] |= next
		}
	}
	return masks
}

// each visits the values that v is made of.
func (s *flagSet) each(t *syzlang.Flags, v uint64, visit func(index int)) {
	for _, i := range s.bits {
		if v&t.Values[i].Val&^s.always != 0 {
			visit(i)
		}
	}
	for _, f := range s.fields {
		if at := slices.IndexFunc(f.values, func(i int) bool { return (t.Values[i].Val^v)&f.mask&^s.always == 0 }); at >= 0 {
			visit(f.values[at])
		}
	}
}

// flagsOf makes a value for a set of flags.
func (b *builder) flagsOf(t *syzlang.Flags) uint64 {
	f := b.types[t]
	if !b.parts.Flags || f == nil {
		return b.flags(t)
	}
	set := f.flags
	v := set.always
	switch n := b.IntN(100); {
	case n < 1:
		return b.integer(t.Bits)
	case n < 2:
		return 0
	case n < 8 && len(set.presets) > 0:
		v |= t.Values[pick(b.dice, set.presets)].Val
	case len(set.bits) == 0, n < 22, n < 45 && len(set.fields) > 0:
	case n < 93:
		for more := true; more; more = b.percent(45) {
			v |= t.Values[b.among(f, set.bits)].Val
		}
	default:
		for _, i := range set.bits {
			v |= t.Values[i].Val * b.Uint64N(2)
		}
	}
	for i, field := range set.fields {
		// Where there are several, most are for special cases.
		if i == 0 || b.percent(40) {
			v = b.withOneOf(t, field, v)
		}
	}
	return v & t.Mask()
}

func (b *builder) withOneOf(t *syzlang.Flags, field flagField, v uint64) uint64 {
	f := b.types[t]
	one := t.Values[b.among(f, field.values)].Val
	switch n := b.IntN(100); {
	case n < 3:
		// The descriptions may lack a newer one.
		one += field.mask & -field.mask
	case n < 8:
		// Nor is it certain that these are not bits.
		one |= t.Values[pick(b.dice, field.values)].Val
	}
	return v&^field.mask | one&field.mask | f.flags.always
}

// changedFlags turns one bit over, or gives one field another value.
func (b *builder) changedFlags(t *syzlang.Flags, old uint64) uint64 {
	f := b.types[t]
	set, v := f.flags, old
	for tries := 4; v == old && tries > 0; tries-- {
		// A field has several values to try, so it counts as several bits.
		const bitsPerField = 4
		switch n := b.IntN(len(set.bits) + bitsPerField*len(set.fields) + 1); {
		case n < len(set.bits):
			v ^= t.Values[b.among(f, set.bits)].Val &^ set.always
		case n < len(set.bits)+bitsPerField*len(set.fields):
			v = b.withOneOf(t, pick(b.dice, set.fields), v)
		default:
			v = b.flagsOf(t)
		}
	}
	return v & t.Mask()
}
