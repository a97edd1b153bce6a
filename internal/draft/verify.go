package draft

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// verify compares every record, as syzlang has compiled it, with DWARF.
func verify(target *syzlang.Target, records []*record) error {
	compiled := map[string]syzlang.Type{}
	for _, call := range target.Calls {
		for _, arg := range call.Args {
			collect(arg.Type, compiled)
		}
	}
	for _, r := range records {
		t := compiled[r.name]
		if t == nil {
			return fmt.Errorf("no call uses %s", r.name)
		}
		if err := r.compare(t); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
	}
	return nil
}

// collect gathers the structs and unions that t leads to, by name.
func collect(t syzlang.Type, into map[string]syzlang.Type) {
	switch t := t.(type) {
	case *syzlang.Ptr:
		collect(t.Elem, into)
	case *syzlang.Array:
		collect(t.Elem, into)
	case *syzlang.Struct, *syzlang.Union:
		if name := t.Info().Name; into[name] == nil {
			into[name] = t
			for _, f := range fieldsOf(t) {
				collect(f.Type, into)
			}
		}
	}
}

func fieldsOf(t syzlang.Type) []syzlang.Field {
	switch t := t.(type) {
	case *syzlang.Struct:
		return t.Fields
	case *syzlang.Union:
		return t.Fields
	}
	return nil
}

func (r *record) compare(t syzlang.Type) error {
	// C's size of an open struct may count padding that its flexible array lies in.
	if shape := t.Info(); shape.Varlen != r.open || !r.open && int64(shape.Size) != r.c.ByteSize {
		return fmt.Errorf("%d bytes, not %d", shape.Size, r.c.ByteSize)
	}
	compiled := fieldsOf(t)
	for _, f := range r.fields {
		if f.c == nil {
			continue
		}
		i := slices.IndexFunc(compiled, func(c syzlang.Field) bool { return c.Name == f.name })
		if i < 0 {
			return fmt.Errorf("%s is missing", f.name)
		}
		got := compiled[i]
		bit, bits := int64(8*got.Offset)+int64(got.BitOffset), int64(8*got.Type.Info().Size)
		wantBit, wantBits := firstBit(f.c), 8*min(f.c.Type.Size(), r.c.ByteSize)
		if scalar, ok := got.Type.(syzlang.ScalarType); ok {
			bits = int64(scalar.Encoding().Bits)
		}
		if r.isBitfield(f) {
			wantBits = f.c.BitSize
		}
		if bit != wantBit || bits != wantBits && !f.open {
			return fmt.Errorf("%s has %d bits at bit %d, not %d at %d", f.name, bits, bit, wantBits, wantBit)
		}
	}
	return nil
}
