package breed

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Subject is a target with its calls and set-ups. Once they are enabled, it is safe for concurrent use.
type Subject struct {
	*target.Target
	Choice *calls.Choice
	// Sequences is how many a new group has.
	Sequences int

	descriptions *syzlang.Target
	setups       []*prog.Prog
	engine       *mutate.Engine
}

// NewSubject checks a target against the descriptions.
func NewSubject(t *target.Target, descriptions *syzlang.Target, sequences int) (*Subject, error) {
	s := &Subject{Target: t, Sequences: sequences, descriptions: descriptions}
	for i, text := range t.Setups {
		p, err := prog.Parse(descriptions, fmt.Sprintf("%s, set-up %d", t.File, i+1), []byte(text))
		if err != nil {
			return nil, userinput.Bad(err)
		}
		if len(p.Calls) > MaxSetup {
			return nil, userinput.Errorf("%s: set-up %d has more than %d calls", t.File, i+1, MaxSetup)
		}
		p.NameOutputs()
		s.setups = append(s.setups, p)
	}
	choice, err := choose(t, descriptions)
	if err == nil {
		err = s.Enable(choice)
	}
	if err != nil {
		return nil, userinput.Errorf("%s: %w", t.File, err)
	}
	return s, nil
}

// NewSubjects is NewSubject for each target.
func NewSubjects(targets target.Set, descriptions *syzlang.Target, sequences int) (all []*Subject, err error) {
	for _, t := range targets {
		s, err := NewSubject(t, descriptions, sequences)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

// choose enables just the calls whose whole names match: to a target, "close" is not every driver's, and what
// makes a resource that it only may take is a distraction.
func choose(t *target.Target, descriptions *syzlang.Target) (*calls.Choice, error) {
	matches := func(name string) bool {
		return slices.ContainsFunc(t.Calls, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // calls.Choose reports a bad one
			return matched
		})
	}
	skip, others := slices.Clone(t.SkipCalls), map[*syzlang.Call]string{}
	for _, c := range descriptions.Calls {
		if matches(c.Name) {
			continue
		}
		if others[c] = "not among the target's calls"; matches(c.Base) {
			skip = append(skip, c.Name)
		}
	}
	choice, err := calls.Choose(descriptions, t.Calls, skip)
	if err != nil {
		return nil, err
	}
	return choice.Without(others)
}

// Enable replaces the calls, as when a kernel has been asked which it has.
func (s *Subject) Enable(choice *calls.Choice) error {
	s.Choice, s.engine = choice, mutate.New(s.descriptions, choice.Enabled, mutate.Parts{Flags: true, Resources: true, State: true})
	if s.engine.Files = choice.Files; !s.engine.CanGenerate() {
		return userinput.Errorf("none of the calls of the target %s can be generated", s.Name)
	}
	return nil
}

// Learn takes how long a group ran, so that slow calls are made less often.
func (s *Subject) Learn(r *job.Result) {
	s.engine.Learn(mutate.Mutant{Prog: r.Job.Prog}, r.Calls, r.Elapsed)
}

// Example returns a call with likely arguments, or nil.
func (s *Subject) Example(r *rand.Rand, desc *syzlang.Call) *prog.Call {
	if m := s.engine.Around(r, desc); m.Prog != nil {
		for _, c := range m.Prog.Calls {
			if c.Desc == desc {
				return c
			}
		}
	}
	return nil
}

// Descriptions returns those that its programs are of.
func (s *Subject) Descriptions() *syzlang.Target { return s.descriptions }
