package syzlang

import (
	"cmp"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain seeds the property tests, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// checkOutcome loads any input, and checks that it yields placed errors or well-formed types.
func checkOutcome(t tester, text, consts string) {
	s := source("", "a.txt", text, "a.txt.const", consts)
	_, surveyErr := Survey(s)
	target, err := Load(s)
	if err != nil {
		for _, e := range errorList(t, err) {
			if e.File == "" || e.Cause == "" || (e.Line == 0) != (e.Column == 0) {
				t.Fatalf("a vague error: %+v", e)
			}
		}
		return
	}
	if surveyErr != nil && !strings.Contains(surveyErr.Error(), "limit") {
		t.Fatalf("it loads, but its survey fails: %v", surveyErr)
	}
	seen := map[Type]bool{}
	for _, call := range target.Calls {
		for _, arg := range call.Args {
			checkType(t, arg.Type, seen)
		}
	}
}

func checkType(t tester, typ Type, seen map[Type]bool) {
	if seen[typ] {
		return
	}
	seen[typ] = true
	shape := typ.Info()
	ok := shape.Name != "" && shape.Align > 0 && shape.Align&(shape.Align-1) == 0
	if s, isScalar := typ.(ScalarType); isScalar {
		ok = ok && s.Encoding().Bits > 0 && uint64(s.Encoding().Bits) <= min(64, 8*shape.Size)
	}
	switch typ := typ.(type) {
	case *Int:
		ok = ok && typ.Step > 0 && typ.Max-typ.Min <= typ.Mask()
	case *Const:
		ok = ok && typ.Value.Val <= typ.Mask()
	case *Flags:
		ok = ok && len(typ.Values) > 0
	case *Len:
		ok = ok && len(typ.Path) > 0 && typ.UnitBits > 0
	case *Proc:
		ok = ok && typ.Count > 0
	case *ResourceRef:
		ok = ok && len(typ.Resource.Special) > 0
	case *Buffer:
		for _, v := range typ.Values {
			ok = ok && (typ.Varlen || uint64(len(v)) == typ.Size)
		}
	case *Ptr:
		checkType(t, typ.Elem, seen)
	case *Array:
		ok = ok && typ.MinLen <= typ.MaxLen && (typ.Varlen || typ.Size == typ.MinLen*typ.Elem.Info().Size)
		checkType(t, typ.Elem, seen)
	case *Struct, *Union:
		ok = ok && len(fieldsOf(typ)) > 0
	}
	for _, f := range fieldsOf(typ) {
		inner := f.Type.Info()
		ok = ok && (shape.Varlen || !inner.Varlen && (isBitfield(f.Type) || f.Offset+inner.Size <= shape.Size))
		checkType(t, f.Type, seen)
	}
	if !ok {
		t.Fatalf("an ill-formed type: %s", show(typ))
	}
}

func TestEditedDescriptionsLoadOrFailCleanly(t *testing.T) {
	tokens := regexp.MustCompile(`[\w$]+|\s+|.`).FindAllString(sample, -1)
	isWord := func(s string) bool { return wordLen(s) > 0 }
	rapid.Check(t, func(t *rapid.T) {
		// Each edit is tried alone, since most are errors that would hide the others.
		for range 20 {
			edited := append([]string(nil), tokens...)
			i := rapid.IntRange(0, len(tokens)-1).Draw(t, "place")
			alike := func(s string) bool { return isWord(s) == isWord(tokens[i]) }
			if edited[i] = rapid.SampledFrom(tokens).Draw(t, "token"); !alike(edited[i]) {
				edited[i] = ""
			}
			checkOutcome(t, strings.Join(edited, ""), testConsts)
		}
	})
}

func TestOrderOfDeclarationsIsImmaterial(t *testing.T) {
	decls := regexp.MustCompile(`(?ms)^\w[^\n]*[{[]$.*?^[}\]].*?$|^\w.*?$`).FindAllString(sample, -1)
	want := mustLoad(t, sample)
	rapid.Check(t, func(t *rapid.T) {
		shuffled := rapid.Permutation(decls).Draw(t, "order")
		cut := rapid.IntRange(0, len(decls)).Draw(t, "cut")
		got, err := Load(
			source("x", "a.txt", strings.Join(shuffled[:cut], "\n"), "a.txt.const", testConsts),
			source("y", "b.txt", strings.Join(shuffled[cut:], "\n")))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("the target changed; error %v", err)
		}
	})
}

func TestConstFileRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k := Constant{rapid.Uint64().Draw(t, "value"), true}
		text := ConstFile(source("", "a.txt.const", testConsts).FS, "a.txt", map[string]Constant{"FOUR": k, "ONE": {}})
		target, err := Load(source("", "a.txt", "syz_a(a const[FOUR])\nsyz_b(a const[ONE])", "a.txt.const", string(text)))
		if err != nil || len(target.Calls) != 1 || target.Calls[0].Args[0].Type.(*Const).Value.Val != k.Val {
			t.Fatalf("%s\nwas misread; error %v", text, err)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add(sample, testConsts)
	f.Add(strings.ReplaceAll(typeDecls, ";", "\n")+"read(a choice, b ptr[in, pair[upto[2], within[1:2]]])", testConsts)
	for _, fault := range faults {
		f.Add(strings.NewReplacer(";", "\n", "^", "").Replace(fault.text), testConsts)
	}
	f.Fuzz(func(t *testing.T, text, consts string) { checkOutcome(t, text, consts) })
}

func BenchmarkLoad(b *testing.B) {
	text := "resource fd[int32]\n" + strings.ReplaceAll(ladder(
		"s%[1]d {;a fd;n len[b, int32];b array[optional[const[%[2]d, int32]]];};read$%[1]d(f fd, p ptr[in, s%[1]d], n bytesize[p]) fd", 10_000), ";", "\n")
	s := source("", "a.txt", text, "a.txt.const", testConsts)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Load(s); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkLoadDirectory compiles the descriptions in the directory that $QUERN_BENCH_DESCRIPTIONS
// names, or the built-in ones.
func BenchmarkLoadDirectory(b *testing.B) {
	dir := cmp.Or(os.Getenv("QUERN_BENCH_DESCRIPTIONS"), "../descriptions")
	b.ReportAllocs()
	for b.Loop() {
		target, err := Load(Source{Name: dir, FS: os.DirFS(dir)})
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(len(target.Calls)), "calls")
	}
}
