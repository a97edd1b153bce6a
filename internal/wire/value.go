package wire

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// registerValue looks through the unions that an argument may be wrapped in.
func registerValue(a prog.Arg) prog.Arg {
	for {
		u, ok := a.(*prog.Union)
		if !ok {
			return a
		}
		a = u.Option
	}
}

func inRegister(a prog.Arg) uint64 {
	switch a := registerValue(a).(type) {
	case *prog.Int:
		return inByteOrder(a.Of.Encoding(), a.Value())
	case *prog.Res:
		return inByteOrder(&a.Of.Scalar, fallback(a))
	case *prog.Pointer:
		return a.Address()
	}
	return 0
}

// fallback is what a resource is unless its variable gets a value.
func fallback(res *prog.Res) uint64 {
	if res.Use != prog.NoVar {
		return res.Of.Resource.Special[0].Val
	}
	return res.Val
}

func inByteOrder(t *syzlang.Scalar, v uint64) uint64 {
	if t.Format == syzlang.BigEndian {
		return bits.ReverseBytes64(v) >> (64 - 8*t.Size)
	}
	return v
}

// content returns the encoded bytes of base's pointee, which are none if they are not sent.
func (e *Encoded) content(base *prog.Pointer) []byte {
	for _, r := range slices.Backward(e.regions) {
		if r.ptr == base && r.at != 0 {
			return e.Bytes[r.at : r.at+int(r.size)]
		}
	}
	return nil
}

// store lays a value in its pointee. It reports whether that is a checksum, still to be computed.
func (e *Encoded) store(a prog.Arg, at prog.Place) bool {
	content := e.content(at.Base)
	// A bitfield's unit may reach past the end of a packed struct, so every copy is a clipped one.
	dst := content[min(at.Offset, uint64(len(content))):]
	switch a := a.(type) {
	case *prog.Int:
		if at.Dir == syzlang.Out {
			return false
		}
		if _, sum := a.Of.(*syzlang.Csum); sum {
			return true
		}
		putScalar(dst, a.Of.Encoding(), at.Field, a.Value())
	case *prog.Res:
		if at.Dir != syzlang.Out {
			putScalar(dst, &a.Of.Scalar, at.Field, fallback(a))
		}
		if a.Use != prog.NoVar || a.Def != prog.NoVar {
			e.refs = append(e.refs, reference{a, at.Base.Addr + at.Offset})
		}
	case *prog.Pointer:
		if at.Dir != syzlang.Out || a.Elem != nil {
			var word [8]byte
			le.PutUint64(word[:], a.Address())
			copy(dst, word[:])
		}
	case *prog.Data:
		copy(dst, a.Bytes)
	}
	return false
}

func putScalar(dst []byte, t *syzlang.Scalar, field *syzlang.Field, v uint64) {
	switch t.Format {
	case syzlang.DecimalText:
		copy(dst, fmt.Sprintf("%020d", v))
	case syzlang.HexText:
		copy(dst, fmt.Sprintf("0x%016x", v))
	case syzlang.OctalText:
		copy(dst, fmt.Sprintf("%023o", v))
	default:
		v &= t.Mask()
		if t.Bitfield && field != nil {
			v <<= field.BitOffset
		}
		v = inByteOrder(t, v)
		// The bytes start as zero, and a bitfield shares them with its neighbours.
		for i := range min(int(t.Size), len(dst)) {
			dst[i] |= byte(v >> (8 * i))
		}
	}
}

// Pointees returns the bytes that the executor writes behind each pointer of c, with defaults in
// place of variables. A buffer that only the kernel writes has none.
func Pointees(c *prog.Call) (map[*prog.Pointer][]byte, error) {
	var e Encoded
	if _, err := e.opsBefore(c); err != nil {
		return nil, err
	}
	pointees := make(map[*prog.Pointer][]byte, len(e.regions))
	for _, r := range e.regions {
		if r.at != 0 {
			pointees[r.ptr] = e.Bytes[r.at : r.at+int(r.size)]
		}
	}
	return pointees, nil
}
