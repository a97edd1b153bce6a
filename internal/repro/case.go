// Package repro turns a crash into reproducers, and tests kernels with them.
//
// Every trial runs on a kernel that has run nothing else, and counts only if it gives the same
// title. A reproduction finds the programs that matter (locate.go), takes away what it can
// (calls.go, values.go), writes C and tries that in a VM (c.go), and measures a rate. What it has is
// stored after each trial, so another process can go on from there.
package repro

import (
	"bytes"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// rounds is how often a case that repeats is run in one trial.
const rounds = 100

// Case is a reproducer in programs. Neither it nor its jobs change; each step makes another.
type Case struct {
	Heading
	// Jobs are nearly always one. There are more if one leaves behind what a later one needs.
	Jobs []*job.Job
	// Repeat is for races and counters.
	Repeat bool
}

var repeatLine = regexp.MustCompile(`(?m)^[ \t>]*# Repeat\b`)

// A heading is not looked for further into a history.
const maxHeading = 16 << 10

// Text returns the case as a program with comments, or as a history if it has several or any options.
func (c Case) Text() []byte {
	text := fmt.Appendf(nil, "# Title: %s\n", c.Title)
	if cmdline := strings.Join(strings.Fields(c.Machine.Cmdline), " "); cmdline != "" {
		text = fmt.Appendf(text, "# Cmdline: %s\n", cmdline)
	}
	if c.Machine.CPUs > 1 {
		text = fmt.Appendf(text, "# CPUs: %d\n", c.Machine.CPUs)
	}
	if c.Machine.Sandbox != job.NoSandbox {
		text = fmt.Appendf(text, "# Sandbox: %s\n", c.Machine.Sandbox)
	}
	text = append(text, c.hardware("# ")...)
	if c.Repeat {
		text = append(text, "# Repeat until it crashes.\n"...)
	}
	if len(c.Jobs) == 1 && isPlain(c.Jobs[0]) {
		return c.Jobs[0].Prog.AppendText(text)
	}
	for i, j := range c.Jobs {
		named := *j
		named.Origin = "repro"
		text = named.AppendEntry(text, i)
	}
	return bytes.TrimSuffix(text, []byte("\n"))
}

func isPlain(j *job.Job) bool {
	return j.Collect == job.Blocks && j.Seed == 0 && j.Credentials == nil && len(j.Sequences) == 0 && j.Volume == ""
}

// Script is the text of a case, a plain program or a history, cut into its jobs.
type Script struct {
	Heading
	Repeat  bool
	Entries []job.Entry
}

// ParseScript checks every program of a text. The name is for errors.
func ParseScript(t *syzlang.Target, name string, text []byte) (Script, error) {
	head := text[:min(len(text), maxHeading)]
	s := Script{Repeat: repeatLine.Match(head), Heading: readHeading(func(name string) string {
		if m := regexp.MustCompile(`(?m)^[ \t>]*# ` + name + `: (.*\S)`).FindSubmatch(head); m != nil {
			return string(m[1])
		}
		return ""
	})}
	var err error
	if s.Entries, err = job.SplitHistory(name, text); err != nil {
		return s, err
	}
	calls := 0
	for _, e := range s.Entries {
		j, err := e.Parse(t)
		if err != nil {
			return s, err
		}
		calls += len(j.Prog.Calls)
	}
	if calls == 0 {
		return s, fmt.Errorf("%s: the program has no calls", name)
	}
	return s, nil
}

// jobsOf parses entries as they are wanted. One that no longer fits the descriptions is left out.
func jobsOf(t *syzlang.Target, entries []job.Entry) iter.Seq[*job.Job] {
	return func(yield func(*job.Job) bool) {
		for _, e := range entries {
			if j, err := e.Parse(t); err == nil && !yield(j) {
				return
			}
		}
	}
}

// Case parses the programs.
func (s Script) Case(t *syzlang.Target) Case {
	return Case{s.Heading, slices.Collect(jobsOf(t, s.Entries)), s.Repeat}
}

func (s Script) feed(t *syzlang.Target) iter.Seq[*job.Job] {
	if s.Repeat {
		return s.Case(t).feed()
	}
	return jobsOf(t, s.Entries)
}

// feed returns the jobs of one trial.
func (c Case) feed() iter.Seq[*job.Job] {
	return func(yield func(*job.Job) bool) {
		for round := uint32(0); round == 0 || c.Repeat && round < rounds; round++ {
			for _, j := range c.Jobs {
				again := *j
				// Colliding calls meet at another point each time.
				if again.Seed += round * 7919; !yield(&again) {
					return
				}
			}
		}
	}
}

// Calls counts those of all its programs.
func (c Case) Calls() int {
	n := 0
	for _, j := range c.Jobs {
		n += len(j.Prog.Calls)
	}
	return n
}

// clone returns a copy that may be changed until it is tried.
func (c Case) clone() Case {
	c.Jobs = slices.Clone(c.Jobs)
	for i, j := range c.Jobs {
		copied := *j
		copied.Prog = j.Prog.Clone()
		c.Jobs[i] = &copied
	}
	return c
}

// with returns the case with another program in place of that of job i.
func (c Case) with(i int, p *prog.Prog) Case {
	changed := *c.Jobs[i]
	changed.Prog = p
	c.Jobs = slices.Clone(c.Jobs)
	c.Jobs[i] = &changed
	return c
}
