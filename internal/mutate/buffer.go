package mutate

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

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

// filename stays inside the program's own directory, where everything is undone afterwards.
func (b *builder) filename() string {
	name := "/file" + strconv.Itoa(min(b.IntN(3), b.IntN(3)))
	switch n := b.IntN(100); {
	case n < 6:
		return "."
	case n < 7:
		const nameMax = 255
		return "./" + strings.Repeat("a", nameMax+b.IntN(2))
	case n < 8:
		return ""
	case len(b.files) == 0 || n < 25:
		return "." + name
	case n < 35:
		return pick(b.dice, b.files) + name
	}
	return pick(b.dice, b.files)
}

// appendFiles adds the relative paths that a call mentions.
func appendFiles(files []string, c *prog.Call) []string {
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		if d, ok := a.(*prog.Data); ok && d.Of.Kind != syzlang.Blob && bytes.HasPrefix(d.Bytes, []byte("./")) {
			if name, _, _ := bytes.Cut(d.Bytes, []byte{0}); !slices.Contains(files, string(name)) {
				files = append(files, string(name))
			}
		}
		return true
	})
	return files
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
