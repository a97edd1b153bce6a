package syzlang

// Dir says whether the kernel reads a value, writes it, or both.
type Dir uint8

// The directions.
const (
	In Dir = iota
	Out
	InOut
)

// Type is a compiled type: one of *Int, *Const, *Flags, *Len, *Proc, *Csum, *ResourceRef, *Vma,
// *Ptr, *Buffer, *Array, *Struct and *Union. Types are immutable and shared, and form cycles
// through pointers.
type Type interface {
	Info() *Shape
}

// Shape is what every type has.
type Shape struct {
	// Name is the built-in's name ("int32"), or the declared name of a resource, struct or union.
	// A template's instance is named with its arguments: "optional[int32]".
	Name string
	// Size is in bytes. For a bitfield it is the storage unit's; for a fmt type, the text's.
	// For a variable-length struct it counts each variable-length field as empty; for other
	// variable-length types it is zero.
	Size     uint64
	Align    uint64
	Varlen   bool
	Optional bool
}

// Info returns the shape itself.
func (s *Shape) Info() *Shape { return s }

// Format says how an integer is laid out in memory.
type Format uint8

// The formats. The text ones are fixed-width: %020d, 0x%016x and %023o.
const (
	LittleEndian Format = iota
	BigEndian
	DecimalText
	HexText
	OctalText
)

// ScalarType is a Type whose value is one integer: *Int, *Const, *Flags, *Len, *Proc, *Csum or
// *ResourceRef.
type ScalarType interface {
	Type
	Encoding() *Scalar
}

// Scalar is what every integer-valued type has.
type Scalar struct {
	Shape
	Format Format
	// Bits is the width of the value: a bitfield's length, or eight times the integer's size.
	Bits     uint8
	Bitfield bool
}

// Encoding returns the scalar itself.
func (s *Scalar) Encoding() *Scalar { return s }

// Mask has a bit set for each bit of the value.
func (s *Scalar) Mask() uint64 { return ^uint64(0) >> (64 - s.Bits) }

// Value is an integer, with the name of the constant that it was written as, if any.
type Value struct {
	Name string
	Val  uint64
}

// Int is an integer with no stated meaning.
type Int struct {
	Scalar
	// If Ranged, the values are Min, Min+Step, ... up to Max. A negative bound is sign-extended
	// to 64 bits, so Max-Min is the span either way. Step is at least 1.
	Ranged         bool
	Min, Max, Step uint64
	// MinName and MaxName are the constants that the bounds were written as, if any.
	MinName, MaxName string
}

// Const is a fixed integer.
type Const struct {
	Scalar
	Value Value
}

// Flags is an integer made from a named set of values. The set is never empty.
type Flags struct {
	Scalar
	Set    string
	Values []Value
	// Bitmask is set if no two values share a bit.
	Bitmask bool
}

// LenKind says what a Len measures.
type LenKind uint8

// The kinds of length.
const (
	LenElements LenKind = iota // len: an array's elements, anything else's bytes
	LenUnits                   // bytesize, bytesizeN, bitsize: the size in units of UnitBits
	LenOffset                  // offsetof: the field's offset in its struct, in bytes
)

// Path leads from a field to another value. Its first element is a sibling field or argument,
// "parent", "syscall", or the name of an enclosing struct or union (a template's without its
// arguments). The rest are field names or "parent"; pointers are followed.
type Path []string

// The path elements that are not names.
const (
	PathParent  = "parent"
	PathSyscall = "syscall"
)

// Len is the length or offset of another value.
type Len struct {
	Scalar
	Kind     LenKind
	UnitBits uint64
	Path     Path
}

// Proc is an integer from a small range that belongs to one process: Start + [0, Count).
type Proc struct {
	Scalar
	Start, Count uint64
}

// Csum is an Internet checksum of the value that Path leads to.
type Csum struct {
	Scalar
	Path Path
	// Pseudo adds the enclosing IP header's pseudo-header, for Protocol.
	Pseudo   bool
	Protocol uint64
}

// ResourceRef is a place that takes or yields a resource.
type ResourceRef struct {
	Scalar
	Resource *Resource
}

// Vma is a pointer to whole pages. MaxPages is zero if their number is free.
type Vma struct {
	Shape
	MinPages, MaxPages uint64
}

// Ptr is a pointer to a value.
type Ptr struct {
	Shape
	Dir  Dir
	Elem Type
}

// BufferKind says what a Buffer holds.
type BufferKind uint8

// The kinds of buffer.
const (
	Blob            BufferKind = iota // array[int8], and void, which has the fixed size zero
	String                            // string, stringnoz
	Filename                          // string[filename]
	Glob                              // a file name that matches Pattern
	Text                              // machine code of the kind named by Pattern
	CompressedImage                   // a zlib-compressed disk image
)

// Buffer is a run of bytes.
type Buffer struct {
	Shape
	Kind BufferKind
	// If Ranged, a variable-length Blob has MinLen to MaxLen bytes.
	Ranged         bool
	MinLen, MaxLen uint64
	// Values are the choices of a String, as they lie in memory: terminated and padded.
	Values       []string
	Unterminated bool
	Pattern      string
}

// Array is a run of values of one type.
type Array struct {
	Shape
	Elem Type
	// If Ranged, it has MinLen to MaxLen elements.
	Ranged         bool
	MinLen, MaxLen uint64
}

// Field is a member of a struct or union, or an argument of a call.
type Field struct {
	Name string
	Type Type
	// If HasDir, Dir replaces the direction of the enclosing value. Fields from out_overlay on
	// are Out, and those before them In.
	HasDir bool
	Dir    Dir
	// Offset is where the field, or a bitfield's storage unit, starts in its struct, counting each
	// variable-length field before it as empty. It restarts from zero at out_overlay.
	Offset uint64
	// BitOffset is a bitfield's shift within its storage unit. The unit may overlap other fields
	// and, in a packed struct, reach past the struct's end: only the bitfield's bits may be written.
	BitOffset uint8
	// Cond, on a union's option, must hold for the option to be chosen. Its paths start from the
	// union, as those of a Len in the option would. A conditional field of a struct is compiled
	// to a Union with Conditional set.
	Cond *Expr
}

// DirIn returns the field's direction inside a value whose direction is outer.
func (f *Field) DirIn(outer Dir) Dir {
	if f.HasDir {
		return f.Dir
	}
	return outer
}

// Struct is a sequence of fields. Padding is not among them.
type Struct struct {
	Shape
	Fields []Field
	// RoundTo is what a variable-length struct's size is rounded up to; at least 1.
	RoundTo uint64
	// Overlay is the index of the out_overlay field, or zero if there is none.
	Overlay int
}

// Union is one of several options. A fixed-size one is as large as its largest option; the padding
// that C would add is in the offsets of its struct, or in its Size if it is an array's element.
type Union struct {
	Shape
	Fields []Field
	// Conditional marks the variable-length union that stands for a struct's conditional field.
	// Its options are "value", with the condition, and "void"; exactly one fits at any time. It
	// is no scope of its own: paths inside it start from the enclosing struct.
	Conditional bool
	// Whole, if not nil, is the same union with the options that were dropped only because a const
	// has no value here. Nothing should choose them, but programs from elsewhere may name them.
	// Its own Whole is itself.
	Whole *Union
}

// Op is an operator of a condition.
type Op uint8

// The operators, and the two kinds of leaf.
const (
	OpConst Op = iota // Val
	OpValue           // the integer that Path leads to
	OpEqual
	OpNotEqual
	OpAnd // bitwise
	OpOr  // logical
)

// Expr is a condition, which holds if it is not zero.
type Expr struct {
	Op          Op
	Val         uint64
	Path        Path
	Left, Right *Expr
}
