// Package breed makes groups: a set-up, and sequences that run together after it. It does no I/O.
package breed

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

// The most calls of a group's parts.
const (
	MaxSetup    = 12
	MaxSequence = 8
)

// Parts is a group as it is edited: the set-up, and then each sequence.
type Parts [][]*prog.Call

// Split returns a copy of a group's calls.
func Split(group *job.Job) Parts {
	p := group.Prog.Clone()
	p.NameOutputs()
	parts := make(Parts, 1+len(group.Sequences))
	for i := range parts {
		first, end := group.Span(i - 1)
		parts[i] = p.Calls[first:end:end]
	}
	return parts
}

// place returns that before call number at of a part.
func (g Parts) place(part, at int) mutate.Place {
	before := g[part][:at]
	if part > 0 {
		before = slices.Concat(g[0], before)
	}
	return mutate.Place{Before: before, Next: (&prog.Prog{Calls: slices.Concat(g...)}).NextVar()}
}

func (g Parts) insert(part, at int, calls []*prog.Call) {
	g[part] = slices.Insert(slices.Clone(g[part]), at, calls...)
}

// Join returns the group of a target. It cuts what is too long, and a sequence loses what it took from another.
func (s *Subject) Join(g Parts) *job.Job {
	j := &job.Job{Prog: &prog.Prog{Target: s.descriptions}, Origin: s.Name, Race: &job.Plan{}}
	if s.Volume != nil {
		j.Volume = s.Volume.Type
	}
	setup := g[0][:min(len(g[0]), MaxSetup)]
	j.Prog.Calls = slices.Clone(setup)
	for cpu, calls := range g[1:] {
		calls = calls[:min(len(calls), MaxSequence)]
		(&prog.Prog{Target: s.descriptions, Calls: slices.Concat(setup, calls)}).FixUses()
		j.Prog.Calls, j.Sequences = append(j.Prog.Calls, calls...), append(j.Sequences, job.Sequence{Calls: len(calls), CPU: cpu})
	}
	for _, c := range j.Prog.Calls {
		c.Props = prog.Props{}
	}
	// Calls that run at once must not share their arguments' memory.
	j.Prog.Pack()
	return j
}
