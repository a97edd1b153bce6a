package prog_test

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// TestMain fixes the seed, so that a failure repeats. -rapid.seed=0 picks a new one.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"),
		flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// drawer draws valid programs.
type drawer struct {
	t *rapid.T
	// kinds has the kind of Var i at index i-1. The first usable are defined by earlier calls.
	kinds    []*syzlang.Resource
	usable   int
	noSquash bool
	depth    int
}

func drawProg(t *rapid.T, target *syzlang.Target) *prog.Prog {
	d := drawer{t: t}
	p := &prog.Prog{Target: target}
	for range 1 + d.below(8) {
		desc := target.Calls[d.below(len(target.Calls))]
		if desc.Name == "ioctl$tables" {
			continue // Thousands of draws, and nothing that ioctl$triple lacks.
		}
		c := &prog.Call{Desc: desc, Props: prog.Props{Async: d.below(4) == 1, FailNth: d.below(3)}}
		d.usable, d.noSquash = len(d.kinds), desc.Attrs.NoSquash
		if desc.Ret != nil {
			c.Ret = d.define(desc.Ret.Resource)
		}
		for _, f := range desc.Args {
			c.Args = append(c.Args, d.value(f.Type, syzlang.In))
		}
		c.FixConditions(d.value)
		p.Calls = append(p.Calls, c)
	}
	p.Pack()
	return p
}

func (d *drawer) below(n int) int { return rapid.IntRange(0, n-1).Draw(d.t, "choice") }

func (d *drawer) number() uint64 { return rapid.Uint64().Draw(d.t, "number") }

func (d *drawer) define(kind *syzlang.Resource) prog.Var {
	d.kinds = append(d.kinds, kind)
	return prog.Var(len(d.kinds))
}

func (d *drawer) value(t syzlang.Type, dir syzlang.Dir) prog.Arg {
	d.depth++
	defer func() { d.depth-- }()
	a := prog.Default(t, dir)
	if d.depth > 8 || d.below(8) == 7 {
		return a
	}
	switch a := a.(type) {
	case *prog.Int:
		d.integer(a, dir)
	case *prog.Res:
		d.resource(a, dir)
	case *prog.Pointer:
		return d.pointer(t)
	case *prog.Data:
		d.data(a, dir)
	case *prog.Group:
		d.group(a, dir)
	case *prog.Union:
		a.Index = d.below(len(a.Of.Fields))
		a.Option = d.value(a.Of.Fields[a.Index].Type, a.Of.Fields[a.Index].DirIn(dir))
	}
	return a
}

func (d *drawer) integer(a *prog.Int, dir syzlang.Dir) {
	if dir == syzlang.Out {
		return
	}
	switch t := a.Of.(type) {
	case *syzlang.Csum:
	case *syzlang.Proc:
		a.Val = d.number() % t.Count
	default:
		a.Val = d.number()
	}
}

func (d *drawer) resource(a *prog.Res, dir syzlang.Dir) {
	if dir != syzlang.In {
		a.Def = d.define(a.Of.Resource)
	}
	if dir == syzlang.Out {
		return
	}
	for i, kind := range d.kinds[:d.usable] {
		if (kind.Is(a.Of.Resource) || a.Of.Resource == prog.AnyResource) && d.below(2) == 0 {
			a.Use, a.Val, a.Div, a.Add = prog.Var(i+1), 0, d.number()%3, d.number()%3
			return
		}
	}
	a.Val = d.number()
}

func (d *drawer) pointer(t syzlang.Type) *prog.Pointer {
	ptr, isPtr := t.(*syzlang.Ptr)
	switch choice := d.below(8); {
	case choice == 7:
		return &prog.Pointer{Of: t, Special: true, Addr: -uint64(d.below(prog.SpecialPointers))}
	case !isPtr:
		return &prog.Pointer{Of: t, Addr: uint64(d.below(100)) * prog.PageSize, Span: uint64(d.below(4)) * prog.PageSize}
	case choice == 6 && !d.noSquash:
		return &prog.Pointer{Of: t, Elem: d.value(prog.Any, syzlang.InOut)}
	}
	return &prog.Pointer{Of: t, Elem: d.value(ptr.Elem, ptr.Dir)}
}

func (d *drawer) data(a *prog.Data, dir syzlang.Dir) {
	content := rapid.SliceOfN(rapid.Byte(), 0, 12).Draw(d.t, "bytes")
	if a.Of.Varlen {
		a.Bytes = make([]byte, len(content)+d.below(20))
	}
	copy(a.Bytes, content)
	if dir == syzlang.Out {
		a.Bytes, a.OutLen = nil, a.Len()
	}
}

func (d *drawer) group(a *prog.Group, dir syzlang.Dir) {
	switch t := a.Of.(type) {
	case *syzlang.Struct:
		for i, f := range t.Fields {
			a.Elems[i] = d.value(f.Type, f.DirIn(dir))
		}
	case *syzlang.Array:
		if !t.Ranged {
			a.Elems = make([]prog.Arg, d.below(4))
		}
		for i := range a.Elems {
			a.Elems[i] = d.value(t.Elem, dir)
		}
	}
}

// normal returns a copy without what the text does not keep: the numbers of variables, and unused
// definitions. Cloning also makes empty slices nil.
func normal(p *prog.Prog) []*prog.Call {
	p = p.Clone()
	numbers := map[prog.Var]prog.Var{}
	for _, c := range p.Calls {
		c.Uses(func(a *prog.Res) {
			if numbers[a.Use] == prog.NoVar {
				numbers[a.Use] = prog.Var(len(numbers) + 1)
			}
		})
	}
	for _, c := range p.Calls {
		c.Ret, c.Comment = numbers[c.Ret], ""
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if res, ok := a.(*prog.Res); ok {
				res.Use, res.Def = numbers[res.Use], numbers[res.Def]
			}
			return true
		})
	}
	return p.Calls
}

// checkRoundTrip checks that p is valid, and that its text means the same program.
func checkRoundTrip(t rapid.TB, p *prog.Prog) {
	t.Helper()
	text := p.Text()
	if err := p.Validate(); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	if len(text) > prog.MaxText {
		return
	}
	again, err := prog.Parse(p.Target, "again", text)
	if err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	if !bytes.Equal(again.Text(), text) || !reflect.DeepEqual(normal(again), normal(p)) {
		t.Fatalf("the program changed from\n%sto\n%s", text, again.Text())
	}
}

// checkAnyText checks that Parse takes just the texts that Repair has nothing to say about, and that
// what Repair makes is valid.
func checkAnyText(t rapid.TB, target *syzlang.Target, text []byte) {
	t.Helper()
	_, strictErr := prog.Parse(target, "p", text)
	p, problems, err := prog.Repair(target, "p", text)
	if (strictErr == nil) != (err == nil && len(problems) == 0) {
		t.Fatalf("Parse says %v; Repair says %v and %v:\n%s", strictErr, problems, err, text)
	}
	if err == nil {
		checkRoundTrip(t, p)
	}
}

func TestRoundTrip(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, drawProg(t, target)) })
}

func TestOperationsKeepProgramsValid(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawProg(t, target)
		for len(p.Calls) > 0 {
			i := rapid.IntRange(0, len(p.Calls)-1).Draw(t, "call")
			p.Calls[i].FixLengths()
			p.Calls[i].Pack()
			checkRoundTrip(t, p)
			p.Remove(i)
		}
	})
}

func TestClonesShareNothing(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawProg(t, target)
		text := p.Text()
		byCall, byArg := &prog.Prog{Target: target}, p.Clone()
		for i, c := range p.Calls {
			byCall.Calls = append(byCall.Calls, c.Clone())
			for k, a := range c.Args {
				byArg.Calls[i].Args[k] = prog.CloneArg(a)
			}
		}
		clones := []*prog.Prog{p.Clone(), byCall, byArg}
		scribble(p, true)
		for _, clone := range clones {
			scribble(clone, false)
			if !bytes.Equal(clone.Text(), text) {
				t.Fatalf("a clone of\n%sis\n%s", text, clone.Text())
			}
		}
	})
}

// scribble writes past the end of every slice and, if inside is set, over every value too.
func scribble(p *prog.Prog, inside bool) {
	for _, c := range p.Calls {
		var values []prog.Arg
		c.Walk(func(a prog.Arg, _ prog.Place) bool { values = append(values, a); return true })
		for _, a := range values {
			switch a := a.(type) {
			case *prog.Data:
				_ = append(a.Bytes, 0xee)
				if inside {
					clear(a.Bytes)
				}
			case *prog.Group:
				_ = append(a.Elems, nil)
				if inside {
					clear(a.Elems)
				}
			}
			if inside {
				reflect.ValueOf(a).Elem().SetZero()
			}
		}
	}
}

func TestPackedValuesDoNotOverlap(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) {
		var end uint64
		for _, c := range drawProg(t, target).Calls {
			c.Walk(func(a prog.Arg, at prog.Place) bool {
				if at.Base != nil && at.Offset+a.Size() > at.Base.Elem.Size() {
					t.Fatalf("%s: %+v ends outside its pointee", c.Desc.Name, at)
				}
				if p, ok := a.(*prog.Pointer); ok && p.Elem != nil {
					if p.Addr < end || p.Addr%64 != 0 {
						t.Fatalf("%s: a pointee at %#x follows one that ends at %#x", c.Desc.Name, p.Addr, end)
					}
					end = p.Addr + max(p.Elem.Size(), 1)
				}
				return true
			})
		}
	})
}

func TestDamagedText(t *testing.T) {
	target := target(t)
	tokens := rapid.SampledFrom([]string{
		"", "0", "f", ", ", "nil", "AUTO", "r0", "<r0=>", "&AUTO=", "ANY=", "@value", "{}", "[]", "'", `"`, `\`, "/9", ")", "\n",
	})
	rapid.Check(t, func(t *rapid.T) {
		text := drawProg(t, target).Text()
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			from := rapid.IntRange(0, len(text)).Draw(t, "from")
			to := min(from+rapid.IntRange(0, 4).Draw(t, "length"), len(text))
			text = slices.Replace(text, from, to, []byte(tokens.Draw(t, "token"))...)
		}
		checkAnyText(t, target, text)
	})
}

// Giving a call the arguments of another is the worst that a change of descriptions can do.
func TestRepairFitsAnyArguments(t *testing.T) {
	target := target(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawProg(t, target)
		for _, c := range p.Calls {
			c.Desc = &syzlang.Call{Name: target.Calls[rapid.IntRange(0, len(target.Calls)-1).Draw(t, "call")].Name}
		}
		repaired, _, err := prog.Repair(target, "p", p.Text())
		if err != nil {
			t.Fatalf("%v:\n%s", err, p.Text())
		}
		checkRoundTrip(t, repaired)
	})
}

func FuzzParse(f *testing.F) {
	target := target(f)
	f.Add([]byte(sample))
	for line := range bytes.Lines([]byte(sample)) {
		f.Add(line)
	}
	f.Add([]byte("> # note\r\nioctl$packet(&AUTO={4, nil, @value=1, AUTO}) (rerun: 2) # note"))
	f.Add([]byte(`ioctl$image(&AUTO="$eJwDAAAAAAE=")`))
	f.Fuzz(func(t *testing.T, text []byte) { checkAnyText(t, target, text) })
}
