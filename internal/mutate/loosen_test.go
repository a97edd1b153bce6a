package mutate

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func TestAFrozenPrefixIsNeverChanged(t *testing.T) {
	var used [mutators]int
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog) {
		target, before := r.IntN(len(p.Calls)), p.Text()
		head := slices.Repeat(prog.Mask{true}, target+1)
		m := e.Continue(r, observed(r, p), target)
		if got := sound(t, m.Prog).Only(head).Text(); !bytes.Equal(got, p.Only(head).Text()) || !bytes.Equal(p.Text(), before) {
			t.Fatalf("the first %d calls of\n%sbecame\n%s", len(head), before, got)
		}
		for _, step := range m.Steps {
			used[step.Mutator]++
		}
		if around := e.Around(r, p.Calls[target].Desc); around.Prog != nil {
			if !slices.ContainsFunc(sound(t, around.Prog).Calls, func(c *prog.Call) bool { return c.Desc == p.Calls[target].Desc }) {
				t.Fatalf("no %s in\n%s", p.Calls[target].Desc.Name, around.Prog.Text())
			}
		}
	})
	if used[Remove] == 0 || used[Argument] == 0 || used[Vary] == 0 {
		t.Errorf("after the prefix, calls were not all removed, changed and added: %v", used)
	}
}

// byPath spells each value of a call under the way to it, with "right" for a length that is.
func byPath(c *prog.Call) (values map[string]string, paths map[prog.Arg]string) {
	fixed := c.Clone()
	fixed.FixLengths()
	var right []prog.Arg
	fixed.Walk(func(a prog.Arg, _ prog.Place) bool {
		right = append(right, a)
		return true
	})
	values, paths = map[string]string{}, map[prog.Arg]string{}
	children := map[prog.Arg]int{}
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		path := fmt.Sprint(paths[at.Parent], "/", children[at.Parent])
		if u, ok := at.Parent.(*prog.Union); ok {
			path += fmt.Sprint("@", u.Index)
		}
		children[at.Parent]++
		switch paths[a] = path; a := a.(type) {
		case *prog.Int:
			if values[path] = fmt.Sprint(a.Val); asLength(a) != nil && right[0].(*prog.Int).Val == a.Val {
				values[path] += " right"
			}
		case *prog.Res:
			values[path] = fmt.Sprint(a.Use, a.Val, a.Div, a.Add)
		case *prog.Pointer:
			if values[path] = "points"; a.Elem == nil {
				values[path] = fmt.Sprint(a.Special, a.Addr, a.Span)
			}
		case *prog.Data:
			values[path] = fmt.Sprintf("%x %d", a.Bytes, a.OutLen)
		case *prog.Group:
			values[path] = fmt.Sprint(len(a.Elems))
		case *prog.Union:
			values[path] = fmt.Sprint(a.Index)
		}
		right = right[1:]
		return true
	})
	return values, paths
}

func TestFrozenValuesAndCallsAreNeverChanged(t *testing.T) {
	mutants, changed, checked := 0, 0, 0
	check(t, func(t *rapid.T, e *Engine, r *rand.Rand, p *prog.Prog) {
		// A call's number rides in a property that no mutator touches, and that its copies keep.
		p = p.Clone()
		for i, c := range p.Calls {
			c.Props.Rerun = i + 1
		}
		target, before, percent := r.IntN(len(p.Calls)), p.Text(), r.IntN(101)
		needs := NewNeeds(p, target)
		for i := range needs.knobs {
			if s := &needs.knobs[i]; r.IntN(100) < percent {
				s.lost = 9
			} else {
				s.kept = float32(r.IntN(2))
			}
		}
		mutant := e.Loosen(r, observed(r, p), needs, r.IntN(5)).Prog
		if sound(t, mutant); !bytes.Equal(p.Text(), before) {
			t.Fatal("the seed was changed")
		}
		if mutants++; !bytes.Equal(mutant.Text(), before) {
			changed++
		}
		for i, call := range p.Calls {
			frozen := slices.DeleteFunc(slices.Clone(needs.knobs), func(s knob) bool { return s.call != i || !s.frozen() })
			same := slices.DeleteFunc(slices.Clone(mutant.Calls), func(c *prog.Call) bool { return c.Props.Rerun != i+1 })
			if len(frozen) > 0 && len(same) == 0 {
				t.Fatalf("call %d of\n%sis not in\n%s", i, before, mutant.Text())
			}
			want, paths := byPath(call)
			places := changeable(call)
			for _, c := range same {
				got, _ := byPath(c)
				for _, s := range frozen {
					if s.value == wholeCall {
						continue
					}
					checked++
					path := paths[*places[s.value].Slot]
					was, wasRight := strings.CutSuffix(want[path], " right")
					is, isRight := strings.CutSuffix(got[path], " right")
					if wasRight && !isRight || !wasRight && was != is {
						t.Fatalf("%s of call %d went from %s to %s:\n%sto\n%s", path, i, want[path], got[path], before, mutant.Text())
					}
				}
			}
		}
	})
	if changed < mutants*8/10 || checked < mutants {
		t.Errorf("%d of %d mutants differ, and %d values were checked", changed, mutants, checked)
	}
}

func TestNeedsAreLearned(t *testing.T) {
	e := engineFor(t, syzlang.Source{Name: "lock", FS: fstest.MapFS{
		"lock.txt":       {Data: []byte("resource lock[int32]: -1\nopen(mode int32) lock\nread(l lock)\ngetpid()\nioctl(l lock, code int32, size int32)\n")},
		"lock.txt.const": {Data: []byte("__NR_open = 2\n__NR_read = 0\n__NR_getpid = 39\n__NR_ioctl = 16\n")},
	}})
	p, err := prog.Parse(e.target, "seed", []byte("r0 = open(0x1)\ngetpid()\nread(r0)\nioctl(r0, 0x1badc0de, 0x2)\n"))
	if err != nil {
		t.Fatal(err)
	}
	// The block needs the code, on a lock that has been read.
	needs, r, sizes, hits := NewNeeds(p, 3), seeded(1), map[uint64]bool{}, 0
	for round := range 300 {
		trial, read := e.Loosen(r, Input{Prog: p}, needs, 2), map[prog.Var]bool{}
		reached := make(prog.Mask, len(trial.Prog.Calls))
		for i, c := range trial.Prog.Calls {
			switch c.Desc.Name {
			case "read":
				read[c.Args[0].(*prog.Res).Use] = c.Args[0].(*prog.Res).Use != prog.NoVar
			case "ioctl":
				if reached[i] = read[c.Args[0].(*prog.Res).Use] && c.Args[1].(*prog.Int).Val == 0x1badc0de; reached[i] {
					sizes[c.Args[2].(*prog.Int).Val] = true
				}
			}
		}
		if trial.Learn(reached); round >= 200 && slices.Contains(reached, true) {
			hits++
		}
	}
	frozen := map[[2]int]bool{}
	for _, s := range needs.knobs {
		frozen[[2]int{s.call, s.value}] = s.frozen()
	}
	if !frozen[[2]int{3, 1}] || !frozen[[2]int{2, wholeCall}] || frozen[[2]int{3, 2}] || frozen[[2]int{0, 0}] || frozen[[2]int{1, wholeCall}] || hits < 90 || len(sizes) < 100 {
		t.Errorf("frozen: %v; %d of the last 100 hit, and there were %d sizes", frozen, hits, len(sizes))
	}
}
