// Package bpftest has what the tests of the eBPF packages share.
package bpftest

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
)

// Need skips a test for which a tool is missing, but fails it in CI.
func Need(t testing.TB, tool string) {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// Oracle returns a patient one on z3.
func Oracle(t testing.TB) *oracle.Oracle {
	t.Helper()
	Need(t, smt.DefaultCommand)
	solver, err := smt.Start("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(solver.Close)
	return &oracle.Oracle{Solver: solver, Limits: oracle.Patient, Rand: Rand(1)}
}

// Rand returns a seeded source.
func Rand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// Parse reads a listing that must be good.
func Parse(t testing.TB, text string) *isa.Program {
	t.Helper()
	p, err := isa.Parse(t.Name(), text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Program returns a generated program, after up to three rounds of mutation.
func Program(r *rand.Rand) *isa.Program {
	p := gen.Generate(r, gen.Options{})
	for range r.IntN(4) {
		p = gen.Mutate(r, p, p)
	}
	return p
}
