package mutate

import (
	"encoding/binary"

	"github.com/quern-fuzz/quern/prog"
)

// damage returns a compressed disk image with a few words changed, or the same if it is none.
// An image is mostly zeros that nothing reads, so the words are beside bytes that are not.
func (d dice) damage(compressed []byte) []byte {
	image, err := prog.Inflate(compressed)
	if err != nil {
		return compressed
	}
	const grain = 32
	var used []int
	var last [grain]byte
	for at := 0; at+grain <= len(image); at += grain {
		// Nor is there much to gain in a run of one pattern, such as a bitmap's padding.
		if chunk := [grain]byte(image[at:]); chunk != last && chunk != [grain]byte{} {
			used, last = append(used, at), chunk
		}
	}
	for again := len(used) > 0; again; again = d.percent(60) {
		width := 1 << d.IntN(3)
		word := image[pick(d, used)+d.IntN(grain/width)*width:][:width]
		switch n := d.IntN(100); {
		case n < 35:
			word[d.IntN(width)] ^= 1 << d.IntN(8)
		case n < 55:
			word[0] += byte(d.IntN(9) - 4)
		default:
			copy(word, binary.LittleEndian.AppendUint64(nil, d.integer(uint8(8*width))))
		}
	}
	return prog.Deflate(image)
}
