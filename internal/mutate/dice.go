package mutate

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/quern-fuzz/quern/syzlang"
)

// dice draws numbers and bytes of the sorts that kernel code treats specially.
type dice struct{ *rand.Rand }

func (d dice) percent(n int) bool { return d.IntN(100) < n }

func pick[T any](d dice, from []T) T { return from[d.IntN(len(from))] }

// late picks an index below n, the later the likelier.
func (d dice) late(n int) int { return max(d.IntN(n), d.IntN(n)) }

// upTo picks from 0 to limit, which may be the largest number.
func (d dice) upTo(limit uint64) uint64 {
	if limit == ^uint64(0) {
		return d.Uint64()
	}
	return d.Uint64N(limit + 1)
}

// integer is small, or beside a power of two, far more often than chance would have it.
func (d dice) integer(bits uint8) uint64 {
	var v uint64
	switch n := d.IntN(100); {
	case n < 15:
	case n < 50:
		v = d.Uint64N(12)
	case n < 62:
		v = d.Uint64N(256)
	case n < 68:
		v = d.Uint64N(8192)
	case n < 84:
		v = 1<<d.IntN(int(bits)) + d.Uint64N(3) - 1
	case n < 92:
		v = -d.Uint64N(5) - 1
	default:
		v = d.Uint64() >> d.IntN(64)
	}
	return v & (^uint64(0) >> (64 - bits))
}

func (d dice) inRange(t *syzlang.Int) uint64 {
	steps := (t.Max - t.Min) / t.Step
	var step uint64
	switch n := d.IntN(100); {
	case n < 1:
		// A range often keeps a call from being slow or harmful, so it is seldom left, and mostly by one step.
		return pick(d, []uint64{t.Min - t.Step, t.Max + t.Step, d.integer(t.Bits)}) & t.Mask()
	case n < 12:
	case n < 22:
		step = steps
	case n < 40:
		step = d.upTo(min(steps, 16))
	default:
		step = d.upTo(steps)
	}
	return (t.Min + step*t.Step) & t.Mask()
}

func (d dice) flags(t *syzlang.Flags) uint64 {
	switch n := d.IntN(100); {
	case n < 1:
		return d.integer(t.Bits)
	case n < 3 || t.Bitmask && n < 20:
		return 0
	}
	v := pick(d, t.Values).Val
	more := 8
	if t.Bitmask {
		more = 45
	}
	for d.percent(more) {
		v |= pick(d, t.Values).Val
	}
	return v & t.Mask()
}

// size is that of a buffer. Every byte is copied into the guest, so few are large.
func (d dice) size() uint64 {
	switch n := d.IntN(100); {
	case n < 5:
		return 0
	case n < 55:
		return 1 + d.Uint64N(16)
	case n < 90:
		return d.Uint64N(128)
	case n < 98:
		return d.Uint64N(1024)
	}
	return 4090 + d.Uint64N(12)
}

// within fits a length, drawn with no range in mind, into one.
func (d dice) within(n, least, most, largest uint64) uint64 {
	span := most - least
	if n > span || span <= largest && d.percent(50) {
		n = d.upTo(min(span, largest))
	}
	return least + n
}

// fill makes the bytes zeros, noise, or words that could be the fields of a struct.
func (d dice) fill(b []byte) {
	kind := d.IntN(4)
	for at := 0; at < len(b) && kind > 0; at += 4 {
		word := d.Uint32()
		if kind == 1 {
			word = uint32(d.integer(32))
		}
		var bytes [4]byte
		binary.LittleEndian.PutUint32(bytes[:], word)
		copy(b[at:], bytes[:])
	}
}

// weighted picks in proportion to weights, of which one must be above zero.
func weighted[T any](d dice, from []T, weight func(T) float64) (picked T) {
	total := 0.0
	for _, item := range from {
		if w := weight(item); w > 0 {
			if total += w; d.Float64()*total <= w {
				picked = item
			}
		}
	}
	return picked
}

// sample is weighted among a bounded number of items, so that long lists cost no more than short ones.
func sample[T any](d dice, from []T, weight func(T) float64) T {
	var drawn [48]T
	if len(from) <= len(drawn) {
		return weighted(d, from, weight)
	}
	for i := range drawn {
		drawn[i] = pick(d, from)
	}
	return weighted(d, drawn[:], weight)
}
