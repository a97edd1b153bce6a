// Package mutate makes programs: from nothing, from other programs, and from what the kernel compared.
// It learns from the corpus and from results what pays. It does no I/O, never changes a program that it
// is given, and takes its randomness from the caller.
package mutate

import (
	"math"
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// MaxCalls is how long a program may grow. One that is longer already can still be changed.
const MaxCalls = 40

// Parts say which ideas an engine uses.
type Parts struct {
	// Arguments changes values, and chooses options, by how much they can vary.
	Arguments bool
	// Complexity chooses the calls to add or change by how much their arguments can vary.
	Complexity bool
	// Flags treats sets of bits, enumerations and mixtures as what they are.
	Flags bool
	// Resources adds calls by asking what can be done to a live resource.
	Resources bool
	// Graft takes resources, calls and values from the corpus, and connects them.
	Graft bool
	// State follows the files, descriptors, addresses and mappings that calls have left.
	State bool
	// Markov adds the calls that have followed or influenced others.
	Markov bool
	// Adapt favours the mutators, calls and choices that have paid.
	Adapt bool
}

// Engine makes programs from a set of calls. It is safe for concurrent use.
type Engine struct {
	*catalog
	*learning
	parts Parts
	// Files has the matches of each glob's pattern. It and Weights may be set before the engine is used.
	Files   map[string][]string
	Weights Weights
}

// catalog is what follows from the descriptions of the enabled calls.
type catalog struct {
	target *syzlang.Target
	calls  []*syzlang.Call
	// By resource: the calls that make it or a kind derived from it, those of them that need the
	// shortest chain of other calls, and the calls that take exactly it.
	makers, simplest, takers [][]*syzlang.Call
	// byPath are the calls that take a file's name, which joins calls as a resource does.
	byPath []*syzlang.Call
	byBase map[string][]*syzlang.Call
	about  []callFacts
	types  map[syzlang.Type]*facts
	clock  *syzlang.Call
}

type callFacts struct {
	takesPath, generated bool
	// complexity is 1 on average.
	complexity float64
}

// New returns an engine for some of a target's calls.
func New(target *syzlang.Target, enabled []*syzlang.Call, parts Parts) *Engine {
	return &Engine{catalog: newCatalog(target, enabled), learning: newLearning(target), parts: parts}
}

func newCatalog(target *syzlang.Target, enabled []*syzlang.Call) *catalog {
	table := func() [][]*syzlang.Call { return make([][]*syzlang.Call, len(target.Resources)) }
	seeded, survey := table(), newSurvey(target, enabled)
	e := &catalog{
		target: target, makers: table(), simplest: table(), takers: table(), byBase: map[string][]*syzlang.Call{},
		about: make([]callFacts, len(target.Calls)), types: survey.types,
	}
	e.surveyCalls(survey, enabled)
	for _, c := range enabled {
		if c.Attrs.NoGenerate {
			list(seeded, c)
			continue
		}
		if e.about[c.ID].takesPath {
			e.byPath = append(e.byPath, c)
		}
		if c.Name == "clock_gettime" {
			e.clock = c
		}
		e.calls, e.byBase[c.Base], e.about[c.ID].generated = append(e.calls, c), append(e.byBase[c.Base], c), true
		list(e.makers, c)
		for _, r := range c.Takes {
			e.takers[r.ID] = append(e.takers[r.ID], c)
		}
	}
	for grown := true; grown; {
		grown = false
		round := table()
		for _, c := range e.calls {
			if !slices.ContainsFunc(c.Needs, func(r *syzlang.Resource) bool { return e.makers[r.ID] != nil && e.simplest[r.ID] == nil }) {
				list(round, c)
			}
		}
		for id, makers := range round {
			if e.simplest[id] == nil && makers != nil {
				e.simplest[id], grown = makers, true
			}
		}
	}
	// What only a seed makes is used where a program has it, and nowhere else.
	if free := slices.DeleteFunc(slices.Clone(e.calls), func(c *syzlang.Call) bool {
		return slices.ContainsFunc(c.Needs, func(r *syzlang.Resource) bool { return seeded[r.ID] != nil && e.makers[r.ID] == nil })
	}); len(free) > 0 {
		e.calls = free
	}
	return e
}

func (e *catalog) surveyCalls(s *survey, enabled []*syzlang.Call) {
	total := 0.0
	for _, c := range enabled {
		about, variety := &e.about[c.ID], 1.0
		for _, f := range c.Args {
			arg := s.of(f.Type)
			about.takesPath, variety = about.takesPath || arg.hasFilename, variety+arg.variety
		}
		// Code grows more slowly than the arguments that it parses.
		about.complexity = math.Sqrt(variety)
		total += about.complexity
	}
	for i := range e.about {
		e.about[i].complexity = max(e.about[i].complexity, 1) * float64(max(len(enabled), 1)) / max(total, 1)
	}
}

// list enters a call under each resource that it makes, and their ancestors.
func list(table [][]*syzlang.Call, c *syzlang.Call) {
	for _, r := range c.Makes {
		for ; r != nil; r = r.Parent {
			if listed := table[r.ID]; len(listed) == 0 || listed[len(listed)-1] != c {
				table[r.ID] = append(listed, c)
			}
		}
	}
}

// CanGenerate is false if every call is marked no_generate.
func (e *Engine) CanGenerate() bool { return len(e.calls) > 0 }
