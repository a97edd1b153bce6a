package prog

import "github.com/quern-fuzz/quern/syzlang"

// Any is the type of a squashed value: a pointee that has lost its structure, and is just runs of
// bytes with resources between them. It is an array of a union whose first option, ANYBLOB, is the
// bytes; the others are ANYRES8, 16, 32 and 64, and ANYRESDEC, HEX and OCT. Its direction is always
// InOut, whatever the pointer's.
var Any = &syzlang.Array{
	Shape: syzlang.Shape{Name: "array", Align: 1, Varlen: true},
	Elem: &syzlang.Union{
		Shape: syzlang.Shape{Name: "ANYUNION", Align: 1, Varlen: true},
		Fields: []syzlang.Field{
			{Name: "ANYBLOB", Type: &syzlang.Buffer{Shape: syzlang.Shape{Name: "array", Align: 1, Varlen: true}}},
			anyOption("ANYRES8", 1, syzlang.LittleEndian),
			anyOption("ANYRES16", 2, syzlang.LittleEndian),
			anyOption("ANYRES32", 4, syzlang.LittleEndian),
			anyOption("ANYRES64", 8, syzlang.LittleEndian),
			anyOption("ANYRESDEC", 20, syzlang.DecimalText),
			anyOption("ANYRESHEX", 18, syzlang.HexText),
			anyOption("ANYRESOCT", 23, syzlang.OctalText),
		},
	},
}

// AnyResource is the kind of the resources in a squashed value. It belongs to no target, so its
// ID is -1.
var AnyResource = &syzlang.Resource{
	ID:      -1,
	Name:    "ANYRES",
	Special: []syzlang.Value{{Val: ^uint64(0)}, {Val: 0}},
}

func anyOption(name string, size uint64, format syzlang.Format) syzlang.Field {
	return syzlang.Field{
		Name: name,
		Type: &syzlang.ResourceRef{
			Scalar: syzlang.Scalar{
				Shape:  syzlang.Shape{Name: name, Size: size, Align: 1},
				Format: format,
				Bits:   uint8(8 * min(size, 8)),
			},
			Resource: AnyResource,
		},
		// A number cannot be read back from text.
		HasDir: format != syzlang.LittleEndian,
		Dir:    syzlang.In,
	}
}

// Squashed reports whether the pointee is of the type Any.
func (p *Pointer) Squashed() bool {
	g, ok := p.Elem.(*Group)
	return ok && g != nil && g.Of == Any
}

// elemDir is the direction of a Ptr's pointee.
func (p *Pointer) elemDir() syzlang.Dir {
	if p.Squashed() {
		return syzlang.InOut
	}
	return p.Of.(*syzlang.Ptr).Dir
}
