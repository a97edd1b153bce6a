// Package csource writes programs as standalone C that a kernel developer can read. It does no I/O.
//
// The C passes the kernel the same bytes as the executor. It takes no constant and no struct from
// the host's headers, except in its set-up.
package csource

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Step is one program of a reproducer.
type Step struct {
	Prog *prog.Prog
	// Blocked are the calls that were seen to block, so that the program went on without them.
	Blocked prog.Mask
	// Credentials are those of root if nil.
	Credentials *job.Credentials
}

// Reproducer is all that goes into one C file.
type Reproducer struct {
	Title string
	// For the heading: the kernel's release, what was added to its command line, and the VM's CPUs.
	Kernel, Cmdline string
	CPUs            int
	Sandbox         job.Sandbox
	// Steps run one after another, each in a process of its own.
	Steps []Step
	// Repeat runs the steps without end. It implies Directory and IPC where the calls suggest them.
	Repeat bool
	Setup  Setup
}

// A writer gathers the sections of the file.
type writer struct {
	// used are the names taken from the helpers and the C library.
	used      map[string]bool
	constants map[string]constant
	// definitions are those of the current step's descriptions.
	definitions map[string]syzlang.Definition
	// undefined are the members and variables whose names a header may have made macros.
	undefined map[string]bool
	// structs maps a struct's name and body to its type.
	structs                          map[string]string
	tags, functionNames, sharedNames scope
	shared                           []sharedResource
	types, functions                 []string
	sandbox                          job.Sandbox
	world                            network
}

func newWriter() *writer {
	return &writer{
		used: map[string]bool{}, constants: map[string]constant{}, undefined: map[string]bool{},
		structs: map[string]string{}, tags: scope{}, functionNames: scope{}, sharedNames: scope{},
	}
}

func (w *writer) use(name string) string {
	w.used[name] = true
	return name
}

// Write returns the source of r. It fails for a program that the executor could not run.
func Write(r Reproducer) ([]byte, error) {
	if len(r.Steps) == 0 {
		return nil, errors.New("a reproducer needs a program")
	}
	for i, step := range r.Steps {
		if err := step.Prog.Validate(); err != nil {
			return nil, fmt.Errorf("program %d: %w", i+1, err)
		}
	}
	if r.Repeat {
		r.Setup |= Likely(r.Steps) & (Directory | IPC)
	}
	w := newWriter()
	w.sandbox, w.world = r.Sandbox, networkOf(r.Steps)
	names := []string{"reproduce"}
	for i, step := range r.Steps {
		if len(r.Steps) > 1 {
			names = append(names[:i], fmt.Sprintf("step%d", i+1))
		}
		if err := w.writeStep(names[i], step, r.Setup); err != nil {
			return nil, fmt.Errorf("program %d: %w", i+1, err)
		}
	}
	w.writeMain(r, names)
	return []byte(w.file(heading(r))), nil
}

func (w *writer) writeMain(r Reproducer, steps []string) {
	var f function
	f.add(w.globalSetup(r.Setup)...)
	var runs []string
	for _, step := range steps {
		runs = append(runs, "run("+step+");")
	}
	switch {
	case r.Repeat:
		w.use("run")
		f.add("for (;;)" + body(runs))
	case len(steps) > 1:
		w.use("run")
		f.add(runs...)
	default:
		f.add("if (fork() == 0)"+body([]string{steps[0] + "();", "_exit(0);"}), w.use("wait")+"(NULL);")
	}
	if !r.Repeat {
		f.add("/* The exit has closed everything. Give deferred work time to run. */", "sleep(1);", "return 0;")
	}
	w.functions = append(w.functions, f.define("int main(void)"))
}

// file puts the helpers before the constants, so that they see only the host's.
func (w *writer) file(heading string) string {
	w.use("close") // for unistd.h, which every reproducer needs
	headers, definitions := helpers().extract(w.used)
	includes := "#define _GNU_SOURCE\n"
	for _, header := range headers {
		includes += "#include <" + header + ">\n"
	}
	sections := slices.Concat([]string{heading, includes}, definitions)
	if len(w.constants) > 0 {
		sections = append(sections, w.defines(headers))
	}
	sections = append(sections, w.types...)
	if len(w.shared) > 0 {
		sections = append(sections, w.sharedStruct())
	}
	return strings.Join(append(sections, w.functions...), "\n")
}
