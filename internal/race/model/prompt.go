package model

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/prog"
)

// What a prompt has room for.
const (
	MaxPairs    = 8
	maxExamples = 60
	maxLine     = 400
)

// Access is one side of a pair that a group has shown.
type Access struct {
	Call     int
	Writes   bool
	Function string
}

// Question asks for variants of a group.
type Question struct {
	Subject *breed.Subject
	Group   *job.Job
	Pairs   [][2]Access
	Scope   breed.Scope
	// Seed decides which calls are shown, and how.
	Seed uint64
}

const role = `You write tests for the Linux kernel's concurrency. A test is a set-up, and then sequences of system calls that
start at the same moment, each on its own CPU. A good test makes different sequences touch the same kernel state.
Calls are written one to a line, in syzkaller's program text. Write a pointer as &AUTO=VALUE and a length as AUTO.
A sequence may use the resources (r0, r1, ...) of the set-up and its own, and none of another sequence.`

var policies = [breed.Scopes]string{
	breed.SameObject:     "Make the sequences work on one and the same object, with operations that conflict.",
	breed.RelatedObjects: "Make the sequences work on different objects that are joined in the kernel, such as two ends, a parent and its child, or two opens of one thing.",
	breed.SameSubsystem:  "Make the sequences work on separate objects, with operations that meet in state that the whole subsystem shares.",
}

func (q Question) text() string {
	var b strings.Builder
	s := q.Subject
	fmt.Fprintf(&b, "# Subsystem\n%s.\n%s\n# Allowed calls, each with example arguments\n", s.About, s.Notes)
	r := rand.New(rand.NewPCG(q.Seed, 0))
	for _, i := range r.Perm(len(s.Choice.Enabled))[:min(len(s.Choice.Enabled), maxExamples)] {
		desc := s.Choice.Enabled[i]
		line := desc.Name + "(...)\n"
		if c := s.Example(r, desc); c != nil {
			if text := (&prog.Prog{Target: s.Descriptions(), Calls: []*prog.Call{c}}).Only(prog.Mask{true}).Text(); len(text) <= maxLine {
				line = string(text)
			}
		}
		b.WriteString(strings.TrimSuffix(line, "\n"))
		for n, kind := range desc.Needs {
			b.WriteString([]string{" # takes ", ", "}[min(n, 1)] + kind.Name)
		}
		b.WriteString("\n")
	}
	lines := strings.SplitAfter(string(q.Group.Prog.Text()), "\n")
	for part := -1; part < len(q.Group.Sequences); part++ {
		first, end := q.Group.Span(part)
		fmt.Fprintf(&b, "\n# %s\n%s", partName(part), strings.Join(lines[first:end], ""))
	}
	b.WriteString("\n# Accesses that came close in it\n")
	for _, ends := range q.Pairs {
		fmt.Fprintf(&b, "%s, and %s\n", q.describe(ends[0]), q.describe(ends[1]))
	}
	fmt.Fprintf(&b, "\n# Task\n%s Change all sequences together, and look for other accesses than those above.\n"+
		"Answer in JSON with 2 or 3 variants. Each has a set-up of at most %d calls, and %d sequences of 1 to %d calls.\n",
		policies[q.Scope], breed.MaxSetup, s.Sequences, breed.MaxSequence)
	return b.String()
}

func partName(part int) string {
	if part < 0 {
		return "Set-up"
	}
	return fmt.Sprintf("Sequence %d", part+1)
}

func (q Question) describe(a Access) string {
	by, what := "a kernel thread", "a read"
	if a.Call != job.NoCall {
		by = q.Group.Prog.Calls[a.Call].Desc.Name
	}
	if a.Writes {
		what = "a write"
	}
	return fmt.Sprintf("%s in %s by %s", what, a.Function, by)
}
