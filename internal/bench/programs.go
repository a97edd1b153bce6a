package bench

import (
	"embed"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

//go:embed programs
var programFiles embed.FS

// The programs; guest/floor has the same calls under the same names.
const (
	plain    = "plain"
	blocking = "blocking"
)

// What a call does, unless its trailing comment says otherwise.
const succeeded = "success"

type program struct {
	name string
	prog *prog.Prog
	// For each call: succeeded, "blocked" or an errno's name.
	outcomes []string
}

func loadPrograms() ([]program, error) {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		return nil, err
	}
	programs := []program{{name: plain}, {name: blocking}}
	for i := range programs {
		p := &programs[i]
		path := "programs/" + p.name + ".syz"
		text, err := programFiles.ReadFile(path)
		if err == nil {
			p.prog, err = prog.Parse(target, path, text)
		}
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			call, comment, stated := strings.Cut(line, "#")
			if !stated {
				comment = succeeded
			}
			if strings.TrimSpace(call) != "" {
				p.outcomes = append(p.outcomes, strings.TrimSpace(comment))
			}
		}
	}
	return programs, nil
}

func outcomeOf(c *job.Call) string {
	switch {
	case !c.Status.Has(job.Returned):
		return "no return"
	case c.Errno != 0:
		return unix.ErrnoName(c.Errno)
	case len(c.Trace) == 0:
		return "no trace"
	case c.Status.Has(job.Blocked):
		return "blocked"
	}
	return succeeded
}

// check refuses a run that did other work than the floor does: a call that fails is cheaper.
func (p program) check(r *job.Result) error {
	if r.Ending == job.Lost || r.Ending == job.Invalid {
		return fmt.Errorf("the program was %s", r.Ending)
	}
	for i, want := range p.outcomes {
		if got := outcomeOf(&r.Calls[i]); got != want {
			return fmt.Errorf("call %d (%s) gave %s, not %s", i+1, p.prog.Calls[i].Desc.Name, got, want)
		}
	}
	return nil
}
