package breed

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var builtin = sync.OnceValues(func() (*syzlang.Target, error) { return syzlang.Load(descriptions.Source()) })

func subjects(t *testing.T, sequences int, names ...string) []*Subject {
	t.Helper()
	d, err := builtin()
	if err != nil {
		t.Fatal(err)
	}
	set, err := target.Load(names...)
	if err != nil {
		t.Fatal(err)
	}
	all, err := NewSubjects(set, d, sequences)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func checkGroup(t *testing.T, s *Subject, j *job.Job) {
	t.Helper()
	if err := j.Prog.Validate(); err != nil || len(j.Sequences) != s.Sequences {
		t.Fatalf("%v, %v\n%s", err, j.Sequences, j.Prog.Text())
	}
	made := map[prog.Var]int{}
	for i, c := range j.Prog.Calls {
		c.Uses(func(a *prog.Res) {
			if from := made[a.Use]; from >= 0 && from != j.SequenceOf(i) {
				t.Fatalf("call %d uses what another sequence makes\n%s", i, j.Prog.Text())
			}
		})
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { made[v] = j.SequenceOf(i) })
		if !slices.Contains(s.Choice.Enabled, c.Desc) {
			t.Fatalf("%s is not among the calls of %s", c.Desc.Name, s.Name)
		}
	}
}

func TestEveryTargetBreedsValidGroups(t *testing.T) {
	for _, s := range append(subjects(t, 2, target.Names()...), subjects(t, 4, "tty")...) {
		if len(s.Choice.Dropped) > 0 {
			t.Errorf("%s cannot make %v", s.Name, s.Choice.Dropped)
		}
		for _, breed := range []func(*rand.Rand, Seed) *job.Job{s.ByRules, s.AtRandom} {
			r := rand.New(rand.NewPCG(1, 2))
			var seed Seed
			for i := range 300 {
				var before []byte
				if i%20 == 0 {
					seed = Seed{Donor: seed.Group}
				} else {
					before = seed.Group.Prog.Text()
				}
				j := breed(r, seed)
				if checkGroup(t, s, j); before != nil && !bytes.Equal(before, seed.Group.Prog.Text()) {
					t.Fatal("the seed is changed")
				}
				seed.Group = j
			}
		}
	}
}

func TestEveryRuleChangesGroups(t *testing.T) {
	s, r := subjects(t, 2, "tmpfs")[0], rand.New(rand.NewPCG(1, 2))
	for _, rule := range rules {
		changed := 0
		for range 100 {
			seed := s.ByRules(r, Seed{})
			b := &breeding{Subject: s, Rand: r, parts: Split(seed), donor: s.ByRules(r, Seed{})}
			rule.apply(b)
			j := s.Join(b.parts)
			if checkGroup(t, s, j); !bytes.Equal(j.AppendEntry(nil, 0), seed.AppendEntry(nil, 0)) {
				changed++
			}
		}
		if changed < 40 {
			t.Errorf("%s changed %d groups of 100", rule.name, changed)
		}
	}
}

func TestScopesChooseTheirObjects(t *testing.T) {
	s, r := subjects(t, 2, "pipe")[0], rand.New(rand.NewPCG(1, 2))
	shared := map[Scope]int{}
	for scope := range Scopes {
		for range 300 {
			b := &breeding{Subject: s, Rand: r, parts: Parts{s.setups[1].Clone().Calls, nil, nil}}
			b.meet(scope)
			var first [2]prog.Var
			for i := range first {
				if a, ok := b.parts[i+1][len(b.parts[i+1])-1].Args[0].(*prog.Res); ok {
					first[i] = a.Use
				}
			}
			if first[0] == first[1] && first[0] != prog.NoVar {
				shared[scope]++
			}
		}
	}
	if shared[SameObject] < 3*shared[RelatedObjects] || shared[SameObject] < 2*shared[SameSubsystem] {
		t.Errorf("the first arguments are the same in %v of 300", shared)
	}
	calls := s.setups[1].Calls
	ends := s.engine.Objects(r, calls[:1])
	if related := s.engine.Related(r, calls, ends[0]); len(ends) != 2 || !slices.Equal(related, ends[1:]) {
		t.Errorf("of %v, %v are related to the first", ends, related)
	}
}

func TestATargetHasJustTheCallsThatItNames(t *testing.T) {
	d := subjects(t, 2, "tty")[0].descriptions
	s, err := NewSubject(&target.Target{Calls: []string{"openat$ptmx", "close", "poll"}}, d, 2)
	if err != nil || len(s.Choice.Enabled) != 3 {
		t.Fatalf("got %v, %v", s, err)
	}
	for want, bad := range map[string]target.Target{
		`x.toml: no call matches "nothing"`: {Calls: []string{"nothing"}},
		"x.toml, set-up 1:2:1: ":            {Calls: []string{"close"}, Setups: []string{"getpid()\nnothing()"}},
	} {
		bad.File = "x.toml"
		if _, err := NewSubject(&bad, d, 2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
