package syzlang

import (
	"debug/elf"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestLayout covers what C cannot say, or says otherwise. Offsets are in bits.
func TestLayout(t *testing.T) {
	const odd = "odd [;a array[int8, 5];b int32;];"
	for _, c := range []struct {
		text, shape string
		offsets     []uint64
	}{
		{"s {;a int8;b int32;} [size[20]]", "s 20/4", []uint64{0, 32}},
		{"s [;a int8;b int32;] [size[6]]", "s 6/4", []uint64{0, 0}},
		{"s {;a int64;b int32;} [align[4]]", "s 12/4", []uint64{0, 64}},
		{"s {;a int8;b array[int32];}", "s 4/4 varlen", []uint64{0, 32}},
		{"s {;a int64;b int8;c string;}", "s 9/8 varlen", []uint64{0, 64, 72}},
		{"s {;a int8;b t;c int16;} [packed, align[4]];t {;a int64;b string;}", "s 3/4 varlen round 4", []uint64{0, 8, 8}},
		{"s {;a int8;b int32 (if[value[a]]);}", "s 4/4 varlen", []uint64{0, 32}},
		{"s {;a int8;b int8;c int64 (out_overlay);d int8;}", "s 16/8", []uint64{0, 8, 0, 64}},
		{"s {;a int32;b string;c int8 (out_overlay);}", "s 4/4 varlen", []uint64{0, 32, 0}},
		{"s {;a int8;b array[t];};t {;a int64;b s;}", "s 8/8 varlen", []uint64{0, 64}},
		{"s {;a int8;b void;c fmt[hex, int64];}", "s 19/1", []uint64{0, 8, 8}},
		{"s [;a int8;b string;c int16;] [varlen]", "s 0/2 varlen", []uint64{0, 0, 0}},
		{odd + "type s odd", "odd 5/4", []uint64{0, 0}},
		{odd + "type s array[odd]", "array 0/4 varlen (odd 8/4)", nil},
	} {
		typ := pointee(t, "s", c.text)
		var offsets []uint64
		for _, f := range fieldsOf(typ) {
			offsets = append(offsets, 8*f.Offset+uint64(f.BitOffset))
		}
		if show(typ) != c.shape || !slices.Equal(offsets, c.offsets) {
			t.Errorf("%s:\n got %s at %v\nwant %s at %v", c.text, show(typ), offsets, c.shape, c.offsets)
		}
	}
}

func TestConditionsChooseAUnionsSize(t *testing.T) {
	for _, c := range []struct{ union, want string }{
		{"[;a int64 (if[value[s:kind]]);b int16;]", "u 0/8 varlen"},
		{"[;a array[int8] (if[value[s:kind]]);b int16;]", "u 0/2 varlen"},
		{"[;a int16be (if[value[s:kind]]);b int16;]", "u 2/2"},
		{"[;a int64 (if[value[s:kind]]);b int16;] [size[16]]", "u 16/8"},
		{"[;a int64;b int16;]", "u 8/8"},
	} {
		if got := show(fieldsOf(pointee(t, "s", "s {;kind int8;body u;};u "+c.union))[1].Type); got != c.want {
			t.Errorf("%s: got %s, want %s", c.union, got, c.want)
		}
	}
}

func TestPackedBigEndianBitfieldsShareAUnit(t *testing.T) {
	fields := fieldsOf(pointee(t, "s", "s {;a int8;b int16be:12;c int16be:4;} [packed]"))
	if c := fields[2]; c.Offset != 1 || c.BitOffset != 12 {
		t.Errorf("the second bitfield is at %d, shifted by %d", c.Offset, c.BitOffset)
	}
}

// twins writes the same random types in both languages. The C has, for each type tN, a variable
// tN_shape with its size, its alignment and its fields' offsets, and for each bitfield fM a value
// tN_fM in which only that field's bits are set.
type twins struct {
	rng    *rand.Rand
	syz, c strings.Builder
	// names are the C spellings of the types so far, and aligns their alignments or more.
	names  []string
	aligns []int
}

func (w *twins) declare() {
	n := len(w.names)
	union := w.rng.IntN(5) == 0
	packed := !union && w.rng.IntN(3) == 0
	name, brackets := fmt.Sprint("struct t", n), "{}"
	if union {
		name, brackets = fmt.Sprint("union t", n), "[]"
	}
	fmt.Fprintf(&w.syz, "syz_t%d(p ptr[in, array[t%[1]d]])\nt%[1]d %c\n", n, brackets[0])
	fmt.Fprintf(&w.c, "%s {\n", name)
	align, offsets, probes := 1, "", ""
	for i := range 1 + w.rng.IntN(7) {
		size := 1 << w.rng.IntN(4)
		syz, c, suffix := fmt.Sprint("int", 8*size), fmt.Sprintf("__UINT%d_TYPE__", 8*size), ""
		kind := w.rng.IntN(8)
		if kind < 4 && !union {
			width := 1 + w.rng.IntN(8*size)
			if packed {
				width = min(width, 57) // a wider one could span nine bytes
			}
			syz, suffix = fmt.Sprint(syz, ":", width), fmt.Sprint(":", width)
			offsets += ", 0"
			probes += fmt.Sprintf("const %s t%d_f%d = {.f%[3]d = -1};\n", name, n, i)
		} else {
			if kind == 4 && n > 0 {
				inner := w.rng.IntN(min(n, 40))
				syz, c, size = fmt.Sprint("t", inner), w.names[inner], w.aligns[inner]
			}
			if count := w.rng.IntN(12); count > 0 && count < 6 {
				syz, suffix = fmt.Sprintf("array[%s, %d]", syz, count), fmt.Sprintf("[%d]", count)
			}
			offsets += fmt.Sprintf(", __builtin_offsetof(%s, f%d)", name, i)
		}
		align = max(align, size)
		fmt.Fprintf(&w.syz, "f%d %s\n", i, syz)
		fmt.Fprintf(&w.c, "%s f%d%s;\n", c, i, suffix)
	}
	var syzAttrs, cAttrs []string
	if packed {
		syzAttrs, cAttrs, align = append(syzAttrs, "packed"), append(cAttrs, "packed"), 1
	}
	if !union && w.rng.IntN(4) == 0 {
		align <<= w.rng.IntN(3) // C cannot lower an alignment
		syzAttrs, cAttrs = append(syzAttrs, fmt.Sprintf("align[%d]", align)), append(cAttrs, fmt.Sprintf("aligned(%d)", align))
	}
	fmt.Fprintf(&w.syz, "%c %s\n", brackets[1], strings.TrimSuffix("["+strings.Join(syzAttrs, ", ")+"]", "[]"))
	fmt.Fprintf(&w.c, "} __attribute__((%s));\n", strings.Join(cAttrs, ", "))
	fmt.Fprintf(&w.c, "const unsigned long t%d_shape[] = {sizeof(%s), _Alignof(%[2]s)%s};\n%s", n, name, offsets, probes)
	w.names, w.aligns = append(w.names, name), append(w.aligns, align)
}

// compileC returns the contents of each variable, as a little-endian number.
func compileC(t *testing.T, text string) map[string]*big.Int {
	object := filepath.Join(t.TempDir(), "layout.o")
	cmd := exec.Command("gcc", "-w", "-c", "-o", object, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(text)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
	f, err := elf.Open(object)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	symbols, err := f.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	variables := map[string]*big.Int{}
	for _, sym := range symbols {
		if elf.ST_TYPE(sym.Info) != elf.STT_OBJECT {
			continue
		}
		data := make([]byte, sym.Size)
		if _, err := f.Sections[sym.Section].ReadAt(data, int64(sym.Value)); err != nil {
			t.Fatal(err)
		}
		slices.Reverse(data)
		variables[sym.Name] = new(big.Int).SetBytes(data)
	}
	return variables
}

func TestLayoutMatchesGCC(t *testing.T) {
	w := &twins{rng: rand.New(rand.NewPCG(1, 2))}
	for range 1000 {
		w.declare()
	}
	variables := compileC(t, w.c.String())
	target := mustLoad(t, w.syz.String())
	for n := range w.names {
		name := fmt.Sprint("t", n)
		word := func(i int) uint64 { return new(big.Int).Rsh(variables[name+"_shape"], uint(64*i)).Uint64() }
		// As an array's element, a union has C's padding.
		typ := target.Call("syz_" + name).Args[0].Type.(*Ptr).Elem.(*Array).Elem
		if shape := typ.Info(); shape.Size != word(0) || shape.Align != word(1) {
			t.Errorf("got %s, want %d/%d", show(typ), word(0), word(1))
		}
		for i, f := range fieldsOf(typ) {
			if !isBitfield(f.Type) {
				if f.Offset != word(2+i) {
					t.Errorf("%s.%s is at %d, want %d", name, f.Name, f.Offset, word(2+i))
				}
				continue
			}
			s := f.Type.(ScalarType).Encoding()
			got := new(big.Int).Lsh(new(big.Int).SetUint64(s.Mask()), uint(8*f.Offset)+uint(f.BitOffset))
			if want := variables[name+"_"+f.Name]; got.Cmp(want) != 0 || uint64(f.BitOffset+s.Bits) > 8*s.Size {
				t.Errorf("%s.%s has the bits %#x in a unit of %d bytes, want %#x", name, f.Name, got, s.Size, want)
			}
		}
	}
}
