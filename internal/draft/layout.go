package draft

import (
	"debug/dwarf"
	"fmt"
)

// firstBit returns where a field begins in its struct.
func firstBit(f *dwarf.StructField) int64 {
	if f.BitSize > 0 && f.ByteSize > 0 {
		// DWARF 2 to 4 count from the most significant bit of the storage unit.
		return 8*(f.ByteOffset+f.ByteSize) - f.BitOffset - f.BitSize
	}
	return 8*f.ByteOffset + f.DataBitOffset
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// naturalBit returns where syzlang puts a field that follows the given bit.
func naturalBit(f *field, after int64, packed bool) int64 {
	unit := 8 * f.align
	switch {
	case f.c.BitSize > 0 && (packed || after%unit+f.c.BitSize <= unit):
		return after
	case packed:
		return roundUp(after, 8)
	}
	return roundUp(after, unit)
}

// layOut adds the attributes and padding that put a struct's fields where the compiler has them.
// DWARF does not say why a field is where it is: unnamed bitfields and attributes leave only gaps.
func (r *record) layOut(taken names) {
	packed := false
	r.align = 1
	for _, f := range r.fields {
		r.align = max(r.align, f.align)
		packed = packed || naturalBit(f, firstBit(f.c), false) != firstBit(f.c)
	}
	if packed = packed || r.c.ByteSize%r.align != 0; packed {
		r.align, r.attrs = 1, []string{"packed"}
	}
	var placed []*field
	var bit int64
	padTo := func(end int64) {
		for bit < end {
			width := min(end-bit, 8-bit%8)
			text := fmt.Sprintf("const[0, int8:%d]", width)
			if width == 8 {
				width = (end - bit) / 8 * 8
				text = zeros(width / 8)
			}
			placed, bit = append(placed, &field{name: taken.fresh("gap"), form: form{text, 1}}), bit+width
		}
	}
	for _, f := range r.fields {
		start := firstBit(f.c)
		if naturalBit(f, bit, packed) != start {
			padTo(start)
		}
		if placed, bit = append(placed, f), start+f.c.BitSize; f.c.BitSize == 0 {
			bit += 8 * f.c.Type.Size()
		}
	}
	if !r.open && roundUp(bit, 8*r.align) != 8*r.c.ByteSize {
		padTo(8 * r.c.ByteSize)
	}
	r.fields = placed
}

// overlap gives a union the size that the compiler does.
func (r *record) overlap() {
	var largest int64
	r.align = 1
	for _, f := range r.fields {
		// A packed union may be smaller than the integer that its bitfield is declared in.
		if f.c.Type.Size() > r.c.ByteSize {
			f.form, f.guess = form{fmt.Sprintf("array[int8, %d]", r.c.ByteSize), 1}, ""
		}
		r.align, largest = max(r.align, f.align), max(largest, min(f.c.Type.Size(), r.c.ByteSize))
	}
	if len(r.fields) == 0 {
		r.fields = []*field{{name: "gap", form: form{zeros(r.c.ByteSize), 1}}}
	} else if largest != r.c.ByteSize || largest%r.align != 0 {
		r.attrs = []string{fmt.Sprintf("size[%d]", r.c.ByteSize)}
	}
}

func zeros(bytes int64) string { return fmt.Sprintf("array[const[0, int8], %d]", bytes) }
