package mutate

import (
	"bytes"
	"flag"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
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

var given = flag.String("descriptions", "", "test the properties of mutators with the descriptions in this `directory`")

var everything = Parts{true, true, true, true, true, true, true, true}

func engineFor(t testing.TB, source syzlang.Source) *Engine {
	t.Helper()
	target, err := syzlang.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	return New(target, target.Calls, everything)
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func seedOf(p *prog.Prog) Seed { return Seed{Input: Input{Prog: p}} }

func donorOf(e *Engine) func(*rand.Rand) *prog.Prog {
	return func(r *rand.Rand) *prog.Prog { return e.Generate(r).Prog }
}

func mutant(e *Engine, r *rand.Rand, p *prog.Prog) *prog.Prog {
	return e.Mutate(r, Seed{Input: Input{Prog: p}, Donor: donorOf(e)}).Prog
}

// observed gives a program's calls any outcomes.
func observed(r *rand.Rand, p *prog.Prog) Input {
	in := Input{Prog: p}
	for range p.Calls {
		in.Outcomes = append(in.Outcomes, pick(dice{r}, []job.Outcome{job.Worked, job.Worked, job.Worked, job.Failed, job.Waited, job.Unknown}))
	}
	return in
}

// seasoned returns an engine that has a corpus, its seeds among them, and has seen results of every sort.
var seasoned = func() func(testing.TB, syzlang.Source) (*Engine, []*prog.Prog) {
	engines, corpora := map[string]*Engine{}, map[string][]*prog.Prog{}
	return func(t testing.TB, source syzlang.Source) (*Engine, []*prog.Prog) {
		if engines[source.Name] == nil {
			e, r := engineFor(t, source), seeded(1)
			var corpus []*prog.Prog
			seeds, _ := fs.Glob(source.FS, "seeds/*")
			tests, _ := fs.Glob(source.FS, "test/*")
			for _, name := range append(seeds, tests...) {
				text, _ := fs.ReadFile(source.FS, name)
				if p, _, err := prog.Repair(e.target, name, text); err == nil && len(p.Calls) > 0 && len(p.Calls) < MaxCalls && len(text) < 32<<10 {
					corpus = append(corpus, p)
				}
			}
			for range 200 {
				m := e.Generate(r)
				seen := make([]job.Call, len(m.Prog.Calls))
				for i := range seen {
					seen[i] = job.Call{Status: job.Returned, Errno: syscall.Errno(r.IntN(2)), NewBlocks: r.IntN(20) / 19, Rarest: 1 << r.IntN(10)}
				}
				e.Learn(m, seen, time.Duration(1+r.IntN(20))*time.Millisecond)
				corpus = append(corpus, m.Prog)
			}
			for _, p := range corpus {
				e.Add(observed(r, p), r.Perm(len(p.Calls)))
				e.Minimized(pick(dice{r}, p.Calls).Desc, []*syzlang.Call{p.Calls[0].Desc}, nil)
			}
			engines[source.Name], corpora[source.Name] = e, corpus
		}
		return engines[source.Name], corpora[source.Name]
	}
}()

// check runs a property on programs of each set of descriptions, with all parts on or with any.
func check(t *testing.T, property func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog)) {
	sources := []syzlang.Source{descriptions.Source(), everyType}
	if *given != "" {
		sources = []syzlang.Source{{Name: "given", FS: os.DirFS(*given)}}
	}
	for _, source := range sources {
		whole, corpus := seasoned(t, source)
		t.Run(source.Name, rapid.MakeCheck(func(t *rapid.T) {
			e, r := *whole, seeded(rapid.Uint64().Draw(t, "seed"))
			if r.IntN(3) == 0 {
				e.parts = rapid.Make[Parts]().Draw(t, "parts")
			}
			property(t, &e, r, pick(dice{r}, corpus))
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

func TestEachMutatorOfProgramsKeepsThemSound(t *testing.T) {
	for mutator, apply := range changers {
		t.Run(mutator.String(), func(t *testing.T) {
			tries, changes := 0, 0
			check(t, func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog) {
				for range 4 {
					before, longest := p.Text(), max(len(p.Calls), MaxCalls)
					m := e.begin(r, Seed{Input: observed(r, p), Donor: donorOf(e)})
					if apply(m) {
						tries++
					}
					if !bytes.Equal(p.Text(), before) {
						t.Fatal("the seed was changed")
					}
					if p = sound(t, m.p); !bytes.Equal(p.Text(), before) {
						changes++
					}
					if len(p.Calls) > longest {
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

func TestEveryMutatorKeepsADescentSound(t *testing.T) {
	var used [mutators]int
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog) {
		take := func(m Mutant) *prog.Prog {
			for _, step := range m.Steps {
				if used[step.Mutator]++; step.Reason() == "" {
					t.Fatalf("%s gives no reason", step.Mutator)
				}
			}
			return sound(t, m.Prog)
		}
		take(e.Generate(r))
		for range 3 {
			target := r.IntN(len(p.Calls))
			take(e.Extend(r, observed(r, p), target))
			longer := take(e.Append(r, observed(r, p), target))
			if head := longer.Only(slices.Repeat(prog.Mask{true}, len(p.Calls))); !bytes.Equal(head.Text(), p.Text()) {
				t.Fatalf("a tail changed\n%sto\n%s", p.Text(), head.Text())
			}
			for range 5 {
				p = take(e.Mutate(r, Seed{Input: observed(r, p), Donor: donorOf(e)}))
			}
		}
		sound(t, Collide(r, p))
		sound(t, e.Mark(r, p, r.IntN(len(p.Calls))))
		sound(t, WithFaults(Collide(r, p), r.IntN(len(p.Calls)), 3, 4))
	})
	for _, m := range Mutators() {
		// Few programs have an image, and it has a test of its own.
		if used[m] == 0 && m != Image && *given == "" {
			t.Errorf("%s was never used", m)
		}
	}
}

func TestSquashedValuesStaySound(t *testing.T) {
	e := engineFor(t, everyType)
	p := parse(t, e, "r0 = socket()", `ioctl$layout(&(0x7f0000000000)=ANY=[@ANYBLOB="0102", @ANYRES32=r0, @ANYRESHEX=r0])`,
		`ioctl$layout(&(0x7f0000000000)=ANY=[@ANYRES32=<r1=>0x0])`, "close(r1)")
	e.Add(Input{Prog: p}, []int{1, 2, 3})
	rapid.Check(t, func(t *rapid.T) {
		r := seeded(rapid.Uint64().Draw(t, "seed"))
		sound(t, e.Mutate(r, seedOf(p)).Prog)
		sound(t, e.Extend(r, Input{Prog: p}, r.IntN(len(p.Calls))).Prog)
	})
}

func TestRecursiveAndLargeTypes(t *testing.T) {
	for _, described := range []string{
		"syz_tree(p ptr[in, node])\nnode {\n\tv\tint8\n\tkids\tarray[node]\n}\n",
		"syz_big(p ptr[in, array[int8, 65536]])\n",
	} {
		e := engineFor(t, syzlang.Source{Name: "odd", FS: fstest.MapFS{"odd.txt": {Data: []byte(described)}}})
		r := seeded(1)
		p := e.Generate(r).Prog
		if size := len(p.Text()); size > wire.MaxJobSize {
			t.Errorf("generated %d bytes of text from %s", size, described)
		}
		for range 100 {
			p = e.Mutate(r, seedOf(p)).Prog
			p.Calls = p.Calls[:1]
			if err := p.Validate(); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestFrozenCallsStay(t *testing.T) {
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog) {
		frozen := prog.Mask(rapid.SliceOfN(rapid.Bool(), 1, len(p.Calls)).Draw(t, "frozen"))
		m := e.begin(r, Seed{observed(r, p), frozen, donorOf(e)})
		original := slices.Clone(m.p.Calls)
		for range 30 {
			changers[Mutator(r.IntN(len(changers)))](m)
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
	for range 8 * len(e.calls) {
		m := e.Generate(r)
		p := m.Prog
		// Nothing is new to this kernel, so what has not been tried stands out.
		e.Learn(m, slices.Repeat([]job.Call{{Status: job.Returned, Rarest: 100}}, len(p.Calls)), time.Millisecond)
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
	e, r := New(target, append(enabled, target.Call("ioctl$image")), everything), seeded(1)
	for range 100 {
		for _, c := range mutant(e, r, e.Generate(r).Prog).Calls {
			if !slices.Contains(enabled, c.Desc) {
				t.Fatalf("made %s", c.Desc.Name)
			}
		}
	}
	if New(target, []*syzlang.Call{target.Call("ioctl$image")}, everything).CanGenerate() {
		t.Error("a no_generate call can be generated")
	}
}

func TestSameSeedSameProgram(t *testing.T) {
	text := func(seed uint64) string {
		e, r := engineFor(t, descriptions.Source()), seeded(seed)
		return string(mutant(e, r, e.Generate(r).Prog).Text())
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
	check(t, func(t *rapid.T, _ *Engine, r *rand.Rand, p *prog.Prog) {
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

func TestSlowCallsAreChosenLessOften(t *testing.T) {
	e, r := engineFor(t, everyType), seeded(1)
	e.parts = Parts{}
	slow, quick := e.target.Call("ioctl$triple"), e.target.Call("ioctl$port")
	count := func(programs int) (slows, quicks int) {
		for range programs {
			m := e.Generate(r)
			p := m.Prog
			elapsed := time.Duration(len(p.Calls)) * time.Millisecond
			for _, c := range p.Calls {
				switch c.Desc {
				case slow:
					slows, elapsed = slows+1, elapsed+30*time.Millisecond
				case quick:
					quicks++
				}
			}
			e.Learn(m, make([]job.Call, len(p.Calls)), elapsed)
		}
		return slows, quicks
	}
	count(300)
	if slows, quicks := count(2000); slows == 0 || slows > quicks/8 {
		t.Errorf("the slow call was made %d times, and a quick one %d", slows, quicks)
	}
}

func TestARepeatedCallDoesNotOvershootItsCost(t *testing.T) {
	e := engineFor(t, everyType)
	quick, slow := parse(t, e, "socket()"), parse(t, e, strings.Repeat("close(0x0)\n", 20))
	for range 5 {
		for range 20 {
			e.costs.observe(quick, time.Millisecond)
		}
		e.costs.observe(slow, 60*time.Millisecond)
		// It takes 3 ms, where the average call takes 2.
		if got := e.costs.of(slow.Calls[0].Desc); got < 1.4 || got > 1.6 {
			t.Errorf("its cost is %.2f, want 1.5", got)
		}
	}
}

func TestVariablesDoNotRunOutOverGenerations(t *testing.T) {
	e, r := engineFor(t, sockets), seeded(1)
	p := parse(t, e, bound)
	for range 200 {
		e.Add(Input{Prog: p.Clone()}, []int{len(p.Calls) - 1})
		Join(p, p.Clone())
		p = e.Mutate(r, Seed{Input: Input{Prog: p}, Donor: func(*rand.Rand) *prog.Prog { return p }}).Prog
		if err := p.Validate(); err != nil || p.NextVar() > 10_000 {
			t.Fatalf("%d variables, %v", p.NextVar(), err)
		}
		last := append(make(prog.Mask, len(p.Calls)-1), true)
		p = p.Only(p.WithSources(last))
	}
}
