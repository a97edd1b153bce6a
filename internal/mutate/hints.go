package mutate

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Hint is a guess that a value of a call was one side of a comparison, and would pass as the other.
type Hint struct {
	// At is the comparison, and Want its other side.
	At   cover.Block
	Want uint64
	// Rivals is how many places hold the same value, and so may have been the one compared.
	Rivals int
	// Sure is set if the value can hardly have matched by chance.
	Sure bool

	spot spot
}

// A spot is some bytes of a value: the low ones of an integer, those at an offset of a buffer, or
// the fields of a struct from number offset on, which compilers compare as one word.
type spot struct {
	value, offset     int // the value counts in the order of Walk
	width             uint8
	swapped, inBuffer bool
}

const (
	// Only the head of a buffer is searched; that is where its structure mostly is.
	hintedBytes = 128
	// A value such as zero is everywhere, and only the first places are tried.
	maxRivals = 6
)

var widths = [...]uint8{8, 4, 2, 1}

func low(v uint64, width uint8) uint64 { return v & (^uint64(0) >> (64 - 8*width)) }

func swap(v uint64, width uint8) uint64 { return bits.ReverseBytes64(v) >> (64 - 8*width) }

// fits reports whether a value of size bytes is the zero or sign extension of its low width bytes.
func fits(v uint64, size, width uint8) bool {
	shift := 64 - 8*width
	return low(v, width) == low(v, size) || low(uint64(int64(v<<shift)>>shift), size) == low(v, size)
}

// isOdd is false for what is small or round, and so may be anything that the kernel counts.
func isOdd(v uint64, width uint8) bool {
	v = low(v, width)
	return min(v, low(-v, width)) > 0xff && bits.OnesCount64(v) > 2
}

type operand struct {
	value uint64
	width uint8
}

// Hints matches the comparisons that a call caused with its values. The surest guesses come first.
func Hints(c *prog.Call, comparisons []job.Comparison) []Hint {
	return match(spotsOf(c), comparisons, map[job.Comparison]bool{})
}

// match skips the comparisons that have been seen.
func match(spots map[operand][]spot, comparisons []job.Comparison, seen map[job.Comparison]bool) []Hint {
	var hints []Hint
	guess := func(made job.Comparison, have, want uint64) {
		// The kernel may have widened the value first. The widest match is the likeliest.
		for _, width := range widths {
			if width > made.Size || !fits(have, made.Size, width) || !fits(want, made.Size, width) {
				continue
			}
			rivals := spots[operand{low(have, width), width}]
			for _, s := range rivals[:min(len(rivals), maxRivals)] {
				hints = append(hints, Hint{At: made.At, Want: low(want, width), Rivals: len(rivals), Sure: len(rivals) == 1 && isOdd(have, width), spot: s})
			}
			if len(rivals) > 0 {
				return
			}
		}
	}
	for _, made := range comparisons {
		if made.A == made.B || seen[made] || !slices.Contains(widths[:], made.Size) {
			continue
		}
		seen[made] = true
		guess(made, made.B, made.A)
		if !made.Const {
			guess(made, made.A, made.B)
		}
	}
	slices.SortStableFunc(hints, func(a, b Hint) int { return cmp.Compare(a.Rivals, b.Rivals) })
	return hints
}

func spotsOf(c *prog.Call) map[operand][]spot {
	spots := map[operand][]spot{}
	add := func(v uint64, s spot) {
		v = low(v, s.width)
		spots[operand{v, s.width}] = append(spots[operand{v, s.width}], s)
		if other := swap(v, s.width); other != v {
			s.swapped = true
			spots[operand{other, s.width}] = append(spots[operand{other, s.width}], s)
		}
	}
	index := -1
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		index++
		if at.Dir == syzlang.Out {
			return true
		}
		for _, width := range widths {
			switch a := a.(type) {
			case *prog.Int:
				if isHinted(a.Of) && (8*width <= a.Of.Encoding().Bits || width == 1) {
					add(a.Val, spot{value: index, width: width})
				}
			case *prog.Group:
				for first := range a.Elems {
					var word uint64
					if eachOfWord(a, first, width, func(field *prog.Int, shift uint64) { word |= field.Value() << shift }) {
						add(word, spot{value: index, offset: first, width: width})
					}
				}
			case *prog.Data:
				head := a.Bytes[:min(len(a.Bytes), hintedBytes)]
				for at := 0; at+int(width) <= len(head) && a.Of.Kind == syzlang.Blob; at += min(int(width), 4) {
					var word [8]byte
					copy(word[:], head[at:])
					add(binary.LittleEndian.Uint64(word[:]), spot{value: index, offset: at, width: width, inBuffer: true})
				}
			}
		}
		return true
	})
	return spots
}

// eachOfWord visits the fields of a struct that make up a word, and reports whether there are several that do.
func eachOfWord(g *prog.Group, first int, width uint8, visit func(field *prog.Int, shift uint64)) bool {
	t, isStruct := g.Of.(*syzlang.Struct)
	if !isStruct {
		return false
	}
	var filled uint64
	for i := first; i < len(g.Elems) && filled < uint64(width); i++ {
		field, ok := g.Elems[i].(*prog.Int)
		if !ok || !isHinted(field.Of) || t.Fields[i].Offset != t.Fields[first].Offset+filled {
			return false
		}
		if s := field.Of.Encoding(); s.Bitfield || s.Format != syzlang.LittleEndian || s.Size >= uint64(width) {
			return false
		}
		visit(field, 8*filled)
		filled += field.Size()
	}
	return filled == uint64(width)
}

func isHinted(t syzlang.ScalarType) bool {
	switch t.(type) {
	case *syzlang.Int, *syzlang.Flags, *syzlang.Len:
		return true
	}
	return false
}

// Apply returns a copy of the call that the hint was made for, with the hint followed. It names no results.
func (h Hint) Apply(c *prog.Call) *prog.Call {
	c = anonymous(c)
	want, index := h.Want, -1
	if h.spot.swapped {
		want = swap(want, h.spot.width)
	}
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		if index++; index != h.spot.value {
			return true
		}
		switch a := a.(type) {
		case *prog.Int:
			a.Val = (a.Val - low(a.Val, h.spot.width) + want) & a.Of.Encoding().Mask()
		case *prog.Group:
			eachOfWord(a, h.spot.offset, h.spot.width, func(field *prog.Int, shift uint64) { field.Val = want >> shift & field.Of.Encoding().Mask() })
		case *prog.Data:
			copy(a.Bytes[h.spot.offset:], binary.LittleEndian.AppendUint64(nil, want)[:h.spot.width])
		}
		return true
	})
	// The value may decide a condition.
	reshaped := false
	c.FixConditions(func(t syzlang.Type, dir syzlang.Dir) prog.Arg {
		reshaped = true
		return prog.Default(t, dir)
	})
	if reshaped {
		c.FixLengths()
		c.FixConditions(prog.Default)
		c.Pack()
	}
	return c
}
