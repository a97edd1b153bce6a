package mutate

import (
	"encoding/binary"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// How far a buffer with a wide range goes past its least length.
const largestDraw = 512

func (b *builder) buffer(t *syzlang.Buffer, dir syzlang.Dir) *prog.Data {
	if dir == syzlang.Out {
		return &prog.Data{Of: t, OutLen: b.bufferLen(t)}
	}
	var content []byte
	switch {
	case len(t.Values) > 0 && b.types[t] != nil:
		content = []byte(t.Values[b.among(b.types[t], b.types[t].usable)])
	case len(t.Values) > 0:
		content = []byte(pick(b.dice, t.Values))
	case t.Kind == syzlang.Filename:
		content = terminated(t, b.filename())
	case t.Kind == syzlang.Glob && len(b.Files[t.Pattern]) > 0:
		content = terminated(t, pick(b.dice, b.Files[t.Pattern]))
	case t.Kind == syzlang.Glob:
		content = terminated(t, t.Pattern)
	case t.Kind == syzlang.String:
		content = terminated(t, b.word())
	case t.Kind != syzlang.CompressedImage:
		content = make([]byte, b.bufferLen(t))
		b.fill(content)
	}
	b.current().bytes += len(content)
	return &prog.Data{Of: t, Bytes: fitted(t, content)}
}

func (b *builder) bufferLen(t *syzlang.Buffer) uint64 {
	switch {
	case !t.Varlen:
		return t.Size
	case b.current().bytes > maxCallBytes:
		return t.MinLen
	case t.Ranged:
		return b.within(b.size(), t.MinLen, t.MaxLen, largestDraw)
	}
	return b.size()
}

func terminated(t *syzlang.Buffer, s string) []byte {
	if !t.Unterminated {
		s += "\x00"
	}
	return []byte(s)
}

// fitted pads or cuts content to a length that the type allows.
func fitted(t *syzlang.Buffer, content []byte) []byte {
	n := uint64(len(content))
	switch {
	case !t.Varlen:
		n = t.Size
	case t.Ranged:
		n = min(max(n, t.MinLen), t.MaxLen)
	}
	return append(content, make([]byte, n-min(n, uint64(len(content))))...)[:n]
}

func (b *builder) word() string {
	const letters = "abcxyz019_-.,:=%# "
	word := make([]byte, b.IntN(12))
	for i := range word {
		word[i] = letters[b.IntN(len(letters))]
	}
	return string(word)
}

// garble makes a few small changes to some bytes, in place where it can.
func (d dice) garble(b []byte) []byte {
	for again := true; again; again = d.percent(40) {
		at := d.IntN(len(b) + 1)
		width := min(1<<d.IntN(4), len(b)-at)
		var word [8]byte
		switch n := d.IntN(100); {
		case width == 0 || n < 15:
			added := make([]byte, 1+d.IntN(16))
			d.fill(added)
			b = slices.Insert(b, at, added...)
		case n < 30:
			b = slices.Delete(b, at, at+1+d.IntN(len(b)-at))
		case n < 50:
			b[at] ^= 1 << d.IntN(8)
		case n < 65:
			b[at] += byte(d.IntN(9) - 4)
		default:
			binary.LittleEndian.PutUint64(word[:], d.integer(uint8(8*width)))
			copy(b[at-at%width:], word[:width])
		}
	}
	return b
}
