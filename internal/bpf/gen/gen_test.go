package gen_test

import (
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

func TestEachMutatorChangesOnlyItsCopy(t *testing.T) {
	r := bpftest.Rand(1)
	for _, m := range gen.Mutators {
		changed := 0
		for range 500 {
			parent := gen.Generate(r, gen.Options{})
			before, p := parent.Text(), parent.Clone()
			applied := m.Apply(r, p, parent)
			after := bpftest.Parse(t, p.Text()).Text()
			if parent.Text() != before || !applied && after != before {
				t.Fatalf("%s has changed what it should not:\n%s", m.Name, before)
			}
			if after != before {
				changed++
			}
		}
		if changed < 5 {
			t.Errorf("%s has changed %d programs", m.Name, changed)
		}
	}
}

func TestExactProgramsHaveAResult(t *testing.T) {
	r, decided := bpftest.Rand(2), 0
	for range 1000 {
		run := interp.Run(gen.Generate(r, gen.Options{Exact: true}), interp.Options{Scene: interp.NewScene(r)})
		if run.Fate == rules.Exited && !run.Guessed {
			decided++
		}
	}
	if decided < 900 {
		t.Errorf("a scene decides %d of 1000", decided)
	}
}
