package csource

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var loadTarget = sync.OnceValues(func() (*syzlang.Target, error) {
	return syzlang.Load(descriptions.Source(), syzlang.Source{Name: "odd", FS: os.DirFS("testdata/descriptions")})
})

// target has the built-in descriptions and the odd ones.
func target(t *testing.T) *syzlang.Target {
	t.Helper()
	target, err := loadTarget()
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func parse(t *testing.T, text string) *prog.Prog {
	t.Helper()
	p, err := prog.Parse(target(t), "p", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func write(t *testing.T, r Reproducer) []byte {
	t.Helper()
	source, err := Write(r)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func isOdd(c *syzlang.Call) bool { return strings.Contains(c.Name, "$odd") }

// generate makes and mutates programs from the calls that want accepts.
func generate(t *testing.T, r *rand.Rand, count int, want func(*syzlang.Call) bool) []*prog.Prog {
	t.Helper()
	var enabled []*syzlang.Call
	for _, c := range target(t).Calls {
		if wire.CanRun(c) == nil && !c.Attrs.Disabled && want(c) {
			enabled = append(enabled, c)
		}
	}
	engine := mutate.New(target(t), enabled, mutate.Parts{})
	programs := make([]*prog.Prog, count)
	for i := range programs {
		programs[i] = engine.Generate(r).Prog
		for range r.IntN(3) {
			programs[i] = engine.Mutate(r, mutate.Seed{Input: mutate.Input{Prog: programs[i]}}).Prog
		}
	}
	return programs
}

// compilers are cc, and clang where there is one.
func compilers() []string {
	if _, err := exec.LookPath("clang"); err != nil {
		return []string{"cc"}
	}
	return []string{"cc", "clang"}
}

// compile fails the test if a compiler has anything to say. Nothing is ever run.
func compile(t *testing.T, sources [][]byte, flags ...string) {
	t.Helper()
	dir := t.TempDir()
	args := append([]string{"-Wall", "-Wextra", "-Werror", "-pthread"}, flags...)
	for i, source := range sources {
		name := fmt.Sprintf("%d.c", i)
		if err := os.WriteFile(filepath.Join(dir, name), source, 0o644); err != nil {
			t.Fatal(err)
		}
		args = append(args, name)
	}
	for _, compiler := range compilers() {
		cmd := exec.CommandContext(t.Context(), compiler, args...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil || len(output) > 0 {
			t.Errorf("%s: %v\n%.4000s", compiler, err, output)
		}
	}
}
