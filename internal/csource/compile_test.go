package csource

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

var (
	seed  = flag.Uint64("seed", 1, "of the generated programs")
	scale = flag.Int("scale", 1, "multiplies the number of generated programs")
)

// varied gives a program threads, faults, credentials and overlapping data, now and then.
func varied(r *rand.Rand, p *prog.Prog) Step {
	switch r.IntN(4) {
	case 0:
		p = mutate.Collide(r, p)
	case 1:
		p = mutate.WithFaults(p, r.IntN(len(p.Calls)), 1+r.IntN(9), 2)
	}
	step := Step{Prog: p}
	for range p.Calls {
		step.Blocked = append(step.Blocked, r.IntN(10) == 0)
	}
	if r.IntN(8) == 0 {
		step.Credentials = &job.Credentials{UID: r.Uint32(), GID: r.Uint32(), Capabilities: r.Uint64()}
	}
	if r.IntN(8) == 0 {
		overlap(r, p)
	}
	return step
}

// overlap piles up the pointees of each call.
func overlap(r *rand.Rand, p *prog.Prog) {
	for _, c := range p.Calls {
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if ptr, ok := a.(*prog.Pointer); ok && ptr.Elem != nil {
				ptr.Addr = r.Uint64N(16)
			}
			return true
		})
	}
}

func TestGeneratedProgramsCompile(t *testing.T) {
	for name, want := range map[string]func(*syzlang.Call) bool{
		"built-in": func(c *syzlang.Call) bool { return !isOdd(c) },
		"odd":      isOdd,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(*seed, 0))
			var sources [][]byte
			// Files of one program show a missing header or an unused helper; the others cover more for less.
			for range *scale {
				for _, count := range []int{1, 1, 1, 2, 20, 20} {
					repro := Reproducer{Repeat: r.IntN(2) == 0}
					for _, p := range generate(t, r, count, want) {
						repro.Steps = append(repro.Steps, varied(r, p))
					}
					repro.Setup = Setup(r.Uint32()&r.Uint32()) & FullSetup
					sources = append(sources, write(t, repro))
				}
			}
			compile(t, sources, "-S")
		})
	}
}

func TestEveryHelperCompilesAlone(t *testing.T) {
	t.Parallel()
	var sources [][]byte
	for _, name := range slices.AppendSeq(strings.Fields(`try_load load as_text exit_in_child fail_nth start_thread start_racing wait_for_threads
		run set_ids add_tap add_device add_bluetooth keep_first_network become_nobody enter_user_namespace`), maps.Keys(guest.PseudoCalls())) {
		w := &writer{used: map[string]bool{name: true}, functions: []string{"void *used = " + name + ";\n"}}
		sources = append(sources, []byte(w.file("")))
	}
	compile(t, sources, "-S")
}

func TestNamesAvoidEveryMacroOfTheHeaders(t *testing.T) {
	t.Parallel()
	includes := "#define _GNU_SOURCE\n"
	for _, header := range helpers().headers {
		includes += "#include <" + header + ">\n"
	}
	for _, compiler := range compilers() {
		cmd := exec.CommandContext(t.Context(), compiler, "-dM", "-E", "-")
		cmd.Stdin = strings.NewReader(includes)
		macros, err := cmd.Output()
		found := regexp.MustCompile(`(?m)^#define ([a-z][a-z0-9_]*) `).FindAllStringSubmatch(string(macros), -1)
		if err != nil || len(found) == 0 {
			t.Fatal(found, err)
		}
		for _, m := range found {
			if name := m[1]; identifier(name) == name && !likeMacro.MatchString(name) {
				t.Errorf("%s: a field named %s would meet a macro", compiler, name)
			}
		}
	}
}
