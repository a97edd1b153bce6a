package learn

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const described = `
resource safe[int32]: -1
modes = 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048
request {
	key	int32
	spare	int32
	mode	flags[modes, int32]
	count	len[items, int32]
	items	array[item]
}
item [
	small	int8
	large	int64
] [varlen]
syz_safe() safe
syz_other() safe
syz_ask(s safe, r ptr[in, request])
syz_idle()
`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func targetOf(text string) *syzlang.Target {
	return must(syzlang.Load(syzlang.Source{Name: "a", FS: fstest.MapFS{"a.txt": {Data: []byte(text)}}}))
}

var target = targetOf(described)

func parse(text string) *prog.Prog { return must(prog.Parse(target, "p", []byte(text))) }

func asking(maker, request string) []*sample {
	return samplesOf(parse(fmt.Sprintf("r0 = %s()\nsyz_ask(r0, %s)\n", maker, request)))
}

func TestShortestMutations(t *testing.T) {
	from := asking("syz_safe", "&AUTO={0x1, 0x2, 0x4, AUTO, [@small=0x1, @large=0x2]}")[1]
	for _, c := range []struct{ maker, request, want string }{
		{"syz_safe", "&(0x7f0000000400)={0x1, 0x2, 0x4, AUTO, [@small=0x1, @large=0x2]}", ""},
		{"syz_other", "&AUTO={0x9, 0x2, 0x8, AUTO, [@small=0x1, @large=0x2]}", "resource integer flags"},
		{"syz_safe", "&AUTO={0x1, 0x2, 0x4, AUTO, [@large=0x7, @small=0x1, @large=0x2]}", "array"},
		{"syz_safe", "&AUTO={0x1, 0x2, 0x4, 0x9, [@large=0x1, @large=0x2]}", "length option"},
		{"syz_safe", "&AUTO={0x1, 0x2, 0x4, AUTO, []}", "array array"},
		{"syz_safe", "0x0", "pointer"},
	} {
		var got []string
		for _, a := range (pair{from, asking(c.maker, c.request)[1]}).edits() {
			m, _ := mutate.MutatorOf(a.Type())
			got = append(got, m.String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("to %s: got %q, want %q", c.request, got, c.want)
		}
	}
}

func TestShortestWayBetweenPrograms(t *testing.T) {
	h := half{calls: map[*syzlang.Call][]*sample{}, endingIn: map[*syzlang.Call][][]*sample{}}
	h.add(samplesOf(parse("syz_other()\nsyz_other()\n")))
	from := samplesOf(parse("syz_idle()\nr0 = syz_safe()\nsyz_ask(r0, 0x0)\n"))
	to := samplesOf(parse("r0 = syz_safe()\nsyz_other()\nsyz_other()\nsyz_ask(r0, &AUTO)\nsyz_other()\nsyz_ask(r0, 0x0)\n"))
	want := []mutate.Mutator{mutate.Remove, mutate.Insert}
	if got := h.steps(from, to); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	want = []mutate.Mutator{mutate.Remove, mutate.Splice, mutate.Argument}
	if got := h.steps(from, to[:4]); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// keyed has programs that differ only in one field.
func keyed(n int) (programs []Input) {
	for key := range n {
		programs = append(programs, Input{Prog: parse(fmt.Sprintf("r0 = syz_safe()\nsyz_ask(r0, &AUTO={%#x, 0x2, 0x4, AUTO, []})\n", key))})
	}
	return programs
}

func TestWeightGoesToWhatTellsInputsApart(t *testing.T) {
	report := Fit(target, keyed(2*MinPairs))
	m, fields := report.File.Mutators, report.File.Fields
	if !report.Fitted() || m["integer"] < 2 || m["flags"] > 0.5 || m["argument"] < 2*mutate.Argument.DefaultWeight() || m["insert"] > mutate.Insert.DefaultWeight()/2 {
		t.Errorf("of %d pairs: %v", report.Pairs, m)
	}
	if fields["request.key"] < 1.5 || fields["request.spare"] != leastFactor {
		t.Errorf("fields: %v", fields)
	}
	w := must(decode("w", report.File.Text(), target))
	key := &target.Call("syz_ask").Args[1].Type.(*syzlang.Ptr).Elem.(*syzlang.Struct).Fields[0]
	if w.Mutators[mutate.Integer] != m["integer"] || w.Fields[key] != fields["request.key"] {
		t.Errorf("loaded %v", w)
	}
}

func TestATinyCorpusGivesTheDefaults(t *testing.T) {
	for _, size := range []int{0, 1, MinPairs - 1} {
		report := Fit(target, keyed(size))
		w := must(decode("w", report.File.Text(), target))
		for _, m := range mutate.Mutators() {
			if report.Fitted() || w.Mutators[m] != m.DefaultWeight() || len(w.Fields) > 0 {
				t.Fatalf("%d programs gave %v", size, w)
			}
		}
	}
}

func TestAnyCorpusGivesWeightsThatLoad(t *testing.T) {
	for _, source := range []syzlang.Source{descriptions.Source(), {Name: "every type", FS: os.DirFS("../../prog/testdata/descriptions")}} {
		target, r := must(syzlang.Load(source)), rand.New(rand.NewPCG(1, 1))
		engine := mutate.New(target, target.Calls, mutate.Parts{})
		var programs []Input
		for range 40 {
			seed := mutate.Seed{Input: mutate.Input{Prog: engine.Generate(r).Prog}}
			for range 10 {
				programs = append(programs, Input{Prog: engine.Mutate(r, seed).Prog}, Input{Prog: engine.Extend(r, seed.Input, len(seed.Prog.Calls)-1).Prog})
			}
		}
		report := Fit(target, programs)
		if _, err := decode("w", report.File.Text(), target); err != nil || !report.Fitted() {
			t.Errorf("%s: %d pairs, %v", source.Name, report.Pairs, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := Fit(target, keyed(2*MinPairs)).File.Text()
	path := filepath.Join(t.TempDir(), "w.toml")
	load := func(text []byte, target *syzlang.Target) (mutate.Weights, error) {
		if err := os.WriteFile(path, text, 0o644); err != nil {
			t.Fatal(err)
		}
		return Load(path, target)
	}
	want := must(load(text, target))
	if got, err := load(append([]byte("\ufeff\r\n"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n\r\n"))...), target); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("with a BOM and CRLF: %v", err)
	}
	if _, err := load(text, targetOf("# A comment.\n"+strings.Replace(described, "2048", "4096", 1))); err != nil {
		t.Errorf("with a comment and another constant: %v", err)
	}
	if _, err := load(text, targetOf(strings.Replace(described, "spare\tint32", "spare\tint64", 1))); err == nil || !strings.Contains(err.Error(), path+" was made for other") {
		t.Errorf("with other descriptions: %v", err)
	}
	for _, c := range []struct{ old, new, want string }{
		{"twin = 15.0", "twin = 15.0.0", "w.toml:"},
		{"twin = 15.0", "twin = 'much'", "w.toml:"},
		{"twin = 15.0", "twin = -1", `"twin" must be from`},
		{"twin = 15.0", "twin = nan", `"twin" must be from`},
		{"twin = 15.0", "twine = 15.0", `[mutators]: there is no "twine"`},
		{"request.key", "request.lock", `[fields]: there is no "request.lock"`},
		{"[fields]", "[members]", `unknown key "members"`},
		{"format = 1", "format = 2\nmore = 1", "has format 2"},
		{string(text), "", "holds no weights"},
		{string(text), strings.Repeat("#", maxSize+1), "w.toml"},
	} {
		_, err := load(bytes.Replace(text, []byte(c.old), []byte(c.new), 1), target)
		if !userinput.IsBad(err) || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.20s: got %v", c.new, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		cut := text[:rapid.IntRange(0, len(text)-2).Draw(t, "length")]
		if _, err := decode("w", cut, target); err == nil {
			t.Fatalf("took\n%s", cut)
		}
	})
}

func FuzzWeights(f *testing.F) {
	f.Add(Fit(target, keyed(2*MinPairs)).File.Text())
	f.Fuzz(func(t *testing.T, text []byte) {
		w, err := decode("w", text, target)
		if err != nil {
			return
		}
		engine := mutate.New(target, target.Calls, mutate.Parts{})
		engine.Weights = w
		if err := engine.Mutate(rand.New(rand.NewPCG(1, 1)), mutate.Seed{Input: mutate.Input{Prog: keyed(1)[0].Prog}}).Prog.Validate(); err != nil {
			t.Error(err)
		}
	})
}

func TestAnInputOfSeveralFindsIsSplit(t *testing.T) {
	var got []string
	for _, p := range (Input{parse("r0 = syz_safe()\nsyz_idle()\nsyz_ask(r0, 0x0)\nsyz_other()\nsyz_ask(r0, 0x0)\n"), []int{2, 3}}).finds() {
		got = append(got, string(p.Text()))
	}
	if want := []string{"r0 = syz_safe()\nsyz_ask(r0, 0x0)\n", "syz_other()\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
