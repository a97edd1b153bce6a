package mutate

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var everyType = syzlang.Source{Name: "every type", FS: os.DirFS("../../prog/testdata/descriptions")}

func engineFor(t testing.TB, source syzlang.Source) *Engine {
	t.Helper()
	target, err := syzlang.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	return New(target, target.Calls)
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// check runs a property on programs of both sets of descriptions.
func check(t *testing.T, property func(t *rapid.T, e *Engine, r *rand.Rand)) {
	for _, source := range []syzlang.Source{descriptions.Source(), everyType} {
		e := engineFor(t, source)
		t.Run(source.Name, rapid.MakeCheck(func(t *rapid.T) {
			property(t, e, seeded(rapid.Uint64().Draw(t, "seed")))
		}))
	}
}

// sound returns the program as it comes back from its text.
func sound(t *rapid.T, p *prog.Prog) *prog.Prog {
	text := p.Text()
	if err := p.Validate(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	parsed, err := prog.Parse(p.Target, "mutant", text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	if again := parsed.Text(); !bytes.Equal(again, text) {
		t.Fatalf("the text changed from\n%sto\n%s", text, again)
	}
	return parsed
}

func TestEachMutatorKeepsProgramsSound(t *testing.T) {
	for _, mutator := range mutators {
		t.Run(mutator.name, func(t *testing.T) {
			tries, changes := 0, 0
			check(t, func(t *rapid.T, e *Engine, r *rand.Rand) {
				p := sound(t, e.Generate(r))
				for range 4 {
					before := p.Text()
					m := e.begin(r, Seed{Prog: p, Donor: e.Generate})
					if mutator.apply(m) {
						tries++
					}
					if !bytes.Equal(p.Text(), before) {
						t.Fatal("the seed was changed")
					}
					if p = sound(t, m.p); !bytes.Equal(p.Text(), before) {
						changes++
					}
					if len(p.Calls) > MaxCalls {
						t.Fatalf("%d calls", len(p.Calls))
					}
				}
			})
			if changes == 0 || changes < tries*6/10 {
				t.Errorf("%d of %d reported changes were real", changes, tries)
			}
		})
	}
}

func TestLongDescentStaysSound(t *testing.T) {
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand) {
		p := e.Generate(r)
		for range 20 {
			p = e.Mutate(r, Seed{Prog: p, Donor: e.Generate})
		}
		sound(t, p)
		sound(t, Collide(r, p))
		sound(t, e.Mark(r, p, r.IntN(len(p.Calls))))
		sound(t, e.Extend(r, p, r.IntN(len(p.Calls))))
		sound(t, WithFaults(Collide(r, p), r.IntN(len(p.Calls)), 3, 4))
	})
}

func TestSquashedValuesStaySound(t *testing.T) {
	e := engineFor(t, everyType)
	p := parse(t, e, "r0 = socket()", `ioctl$layout(&(0x7f0000000000)=ANY=[@ANYBLOB="0102", @ANYRES32=r0, @ANYRESHEX=r0])`)
	rapid.Check(t, func(t *rapid.T) {
		sound(t, e.Mutate(seeded(rapid.Uint64().Draw(t, "seed")), Seed{Prog: p}))
	})
}

func TestRecursiveAndLargeTypes(t *testing.T) {
	for _, described := range []string{
		"syz_tree(p ptr[in, node])\nnode {\n\tv\tint8\n\tkids\tarray[node]\n}\n",
		"syz_big(p ptr[in, array[int8, 65536]])\n",
	} {
		e := engineFor(t, syzlang.Source{Name: "odd", FS: fstest.MapFS{"odd.txt": {Data: []byte(described)}}})
		r := seeded(1)
		p := e.Generate(r)
		if size := len(p.Text()); size > wire.MaxJobSize {
			t.Errorf("generated %d bytes of text from %s", size, described)
		}
		for range 100 {
			p = e.Mutate(r, Seed{Prog: p})
			p.Calls = p.Calls[:1]
			if err := p.Validate(); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestFrozenCallsStay(t *testing.T) {
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand) {
		p := e.Generate(r)
		frozen := prog.Mask(rapid.SliceOfN(rapid.Bool(), 1, len(p.Calls)).Draw(t, "frozen"))
		m := e.begin(r, Seed{Prog: p, Frozen: frozen, Donor: e.Generate})
		original := slices.Clone(m.p.Calls)
		for range 30 {
			pick(m.dice, mutators).apply(m)
		}
		kept := make(prog.Mask, len(m.p.Calls))
		for i, c := range m.p.Calls {
			kept[i] = slices.Contains(m.frozen, c)
			if i < m.firstGap() && !slices.Contains(original, c) {
				t.Fatalf("call %d was added before a frozen one", i)
			}
		}
		if got, want := m.p.Only(kept).Text(), p.Only(p.WithSources(frozen)).Text(); !bytes.Equal(got, want) {
			t.Fatalf("the frozen calls changed from\n%sto\n%s", want, got)
		}
	})
}

func TestGeneratedPrograms(t *testing.T) {
	e, r := engineFor(t, descriptions.Source()), seeded(1)
	seen := map[*syzlang.Call]bool{}
	inputs, linked := 0, 0
	for range 16 * len(e.calls) {
		p := e.Generate(r)
		if err := new(wire.Encoded).Encode(&job.Job{Prog: p}, wire.Limits{CPUs: 1}); err != nil {
			t.Fatalf("%v\n%s", err, p.Text())
		}
		for _, c := range p.Calls {
			seen[c.Desc] = true
			c.Walk(func(a prog.Arg, at prog.Place) bool {
				if res, ok := a.(*prog.Res); ok && at.Dir != syzlang.Out {
					if inputs++; res.Use != prog.NoVar {
						linked++
					}
				}
				if d, ok := a.(*prog.Data); ok && d.Of.Kind == syzlang.Filename && (bytes.HasPrefix(d.Bytes, []byte("/")) || bytes.Contains(d.Bytes, []byte(".."))) {
					t.Fatalf("the path %q leads out of the working directory", d.Bytes)
				}
				return true
			})
		}
	}
	if missed := slices.DeleteFunc(slices.Clone(e.calls), func(c *syzlang.Call) bool { return seen[c] }); len(missed) > 0 {
		t.Errorf("%d of %d calls were not generated, such as %s", len(missed), len(e.calls), missed[0].Name)
	}
	if linked < inputs*85/100 {
		t.Errorf("only %d of %d resources come from a call", linked, inputs)
	}
}

func TestOnlyEnabledCallsAreMade(t *testing.T) {
	target := engineFor(t, everyType).target
	enabled := []*syzlang.Call{target.Call("socket"), target.Call("close")}
	e, r := New(target, append(enabled, target.Call("ioctl$image"))), seeded(1)
	for range 100 {
		for _, c := range e.Mutate(r, Seed{Prog: e.Generate(r)}).Calls {
			if !slices.Contains(enabled, c.Desc) {
				t.Fatalf("made %s", c.Desc.Name)
			}
		}
	}
	if New(target, []*syzlang.Call{target.Call("ioctl$image")}).CanGenerate() {
		t.Error("a no_generate call can be generated")
	}
}

func TestSameSeedSameProgram(t *testing.T) {
	e := engineFor(t, descriptions.Source())
	text := func(seed uint64) string {
		r := seeded(seed)
		return string(e.Mutate(r, Seed{Prog: e.Generate(r), Donor: e.Generate}).Text())
	}
	if first := text(1); first != text(1) || first == text(2) {
		t.Error("the program does not follow from the seed")
	}
}

func parse(t *testing.T, e *Engine, lines ...string) *prog.Prog {
	t.Helper()
	p, err := prog.Parse(e.target, "test", []byte(strings.Join(lines, "\n")))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestCollideKeepsResults(t *testing.T) {
	e := engineFor(t, everyType)
	p := parse(t, e, "r0 = socket()", "listen(r0)", "close(r0)")
	for seed := range uint64(50) {
		mutant := Collide(seeded(seed), p)
		i := slices.IndexFunc(mutant.Calls, func(c *prog.Call) bool { return c.Props.Async })
		if i < 0 || i == len(mutant.Calls)-1 || isUsed(mutant, i) {
			t.Fatalf("nothing collides, or a result is lost:\n%s", mutant.Text())
		}
	}
}

// followed returns p up to call number i, with a hint for that followed.
func followed(p *prog.Prog, i int, h Hint) *prog.Prog {
	return &prog.Prog{Target: p.Target, Calls: append(slices.Clone(p.Calls[:i]), h.Apply(p.Calls[i]))}
}

func TestHints(t *testing.T) {
	e := engineFor(t, everyType)
	const scalars = "ioctl$scalars(&(0x7f0000000000)={0xfe, 0x1234, 0x42, 0x3, 0x7, 0x9})"
	const write = `write(0xffffffffffffffff, &(0x7f0000000000)="00000000efbeadde", 0x8)`
	for name, c := range map[string]struct {
		call     string
		made     job.Comparison
		old, new string
	}{
		"constant":       {scalars, job.Comparison{Size: 4, Const: true, A: 0x5678, B: 0x1234}, "0x1234", "0x5678"},
		"either side":    {scalars, job.Comparison{Size: 4, A: 0x1234, B: 0x5678}, "0x1234", "0x5678"},
		"byte order":     {scalars, job.Comparison{Size: 4, Const: true, A: 0x78560000, B: 0x34120000}, "0x1234", "0x5678"},
		"sign extended":  {scalars, job.Comparison{Size: 4, Const: true, A: 0xfffffff0, B: 0xfffffffe}, "0xfe", "0xf0"},
		"in a buffer":    {write, job.Comparison{Size: 4, Const: true, A: 0xcafef00d, B: 0xdeadbeef}, "efbeadde", "0df0feca"},
		"too wide":       {call: scalars, made: job.Comparison{Size: 4, Const: true, A: 0x10000, B: 0xfe}},
		"the code's own": {call: scalars, made: job.Comparison{Size: 4, Const: true, A: 0x1234, B: 0x5678}},
		"a const":        {call: scalars, made: job.Comparison{Size: 2, Const: true, A: 0x43, B: 0x42}},
		"garbage":        {call: scalars, made: job.Comparison{Size: 200, A: 1, B: 0x1234}},
	} {
		p := parse(t, e, c.call)
		var got, want []string
		for _, h := range Hints(p.Calls[0], []job.Comparison{c.made, c.made}) {
			got = append(got, strings.TrimSpace(string(followed(p, 0, h).Text())))
		}
		if c.old != "" {
			want = []string{strings.Replace(c.call, c.old, c.new, 1)}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestHintedProgramsAreSound(t *testing.T) {
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand) {
		p := e.Generate(r)
		i := r.IntN(len(p.Calls))
		var made []job.Comparison
		for v := range uint64(4) {
			made = append(made, job.Comparison{Size: pick(dice{r}, widths[:]), A: dice{r}.integer(8), B: v})
		}
		for _, h := range Hints(p.Calls[i], made) {
			sound(t, followed(p, i, h))
		}
	})
}

func BenchmarkMutate(b *testing.B) {
	e, r := engineFor(b, descriptions.Source()), seeded(1)
	p := e.Generate(r)
	for b.Loop() {
		e.Mutate(r, Seed{Prog: p, Donor: func(*rand.Rand) *prog.Prog { return p }})
	}
}

func TestSlowCallsAreChosenLessOften(t *testing.T) {
	e, r := engineFor(t, everyType), seeded(1)
	slow, quick := e.target.Call("ioctl$triple"), e.target.Call("ioctl$port")
	count := func(programs int) (slows, quicks int) {
		for range programs {
			p := e.Generate(r)
			elapsed := time.Duration(len(p.Calls)) * time.Millisecond
			for _, c := range p.Calls {
				switch c.Desc {
				case slow:
					slows, elapsed = slows+1, elapsed+30*time.Millisecond
				case quick:
					quicks++
				}
			}
			e.Observe(p, elapsed)
		}
		return slows, quicks
	}
	count(300)
	if slows, quicks := count(2000); slows == 0 || slows > quicks/8 {
		t.Errorf("the slow call was made %d times, and a quick one %d", slows, quicks)
	}
}
