package oracle

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/spec"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// A search finds every path of one program. Each run follows a model of the inputs, and notes the terms that
// decided its way. For each of those it then asks for a model that agrees up to there and differs there.
// The search is complete when no such question is open.
type search struct {
	*Oracle
	term.Builder
	program  *isa.Program
	sample   *spec.Sample
	deadline time.Time
	vars     map[rules.Key]*term.Term
	answers  map[string]answer
	reached  []bool
	doubted  string
	// given, if set, overrides the model.
	given func(rules.Key) uint64

	// Of the current run:
	model     term.Model
	eval      term.Evaluator
	decisions []decision
	decided   map[*term.Term]bool
	used      []rules.Key
	steps     int
}

type decision struct {
	of        *term.Term
	condition *term.Term
}

// A question asks for a model that makes some decisions as they were, and gives the next a new value.
type question struct {
	before []decision
	of     *term.Term
	// differs says that the value is none of the earlier ones.
	differs *term.Term
	model   term.Model
}

type answer struct {
	sat    bool
	vars   []*term.Term
	values []uint64
}

func (o *Oracle) newSearch(p *isa.Program, sample *spec.Sample) *search {
	return &search{Oracle: o, program: p, sample: sample, deadline: time.Now().Add(o.Limits.Total), reached: make([]bool, len(p.Insns)),
		vars: map[rules.Key]*term.Term{}, answers: map[string]answer{}, decided: map[*term.Term]bool{}}
}

func (s *search) isLate() bool {
	select {
	case <-s.Done:
		return true
	default:
		return time.Now().After(s.deadline)
	}
}

func (s *search) doubt(why string) {
	if s.doubted == "" {
		s.doubted = why
	}
}

// Input implements spec.Path.
func (s *search) Input(key rules.Key, bits int) *term.Term {
	v := s.vars[key]
	if v == nil {
		v = s.Var(bits)
		if s.vars[key] = v; s.given != nil {
			s.model = s.model.With(v, s.given(key))
			s.eval.Use(s.model)
		}
	}
	s.used = append(s.used, key)
	return v
}

// Decide implements spec.Path.
func (s *search) Decide(t *term.Term) uint64 {
	value := s.eval.Eval(t)
	if t.Op == term.Const || s.decided[t] {
		return value
	}
	condition := t
	switch {
	case t.May != 1:
		condition = s.Equal(t, s.Const(value))
	case value == 0:
		condition = s.Not(t)
	}
	s.decided[t], s.decisions = true, append(s.decisions, decision{t, condition})
	return value
}

// Step implements spec.Path.
func (s *search) Step(pc int) bool {
	if s.sample != nil && (s.steps == len(s.sample.Path) || s.sample.Path[s.steps] != pc) {
		return false
	}
	s.reached[pc] = true
	s.steps++
	return s.steps <= s.Limits.Steps && (s.steps%256 != 0 || !s.isLate())
}

func (s *search) run(model term.Model) (rules.Ending, *term.Term) {
	s.model, s.decisions, s.used, s.steps = model, nil, s.used[:0], 0
	s.eval.Use(model)
	clear(s.decided)
	s.Spent.Paths++
	return spec.Run(&s.Builder, s.program, s.sample, s)
}

// inputs returns those of the run that has just ended.
func (s *search) inputs() []rules.Input {
	inputs := make([]rules.Input, len(s.used))
	for i, key := range s.used {
		inputs[i] = rules.Input{Key: key, Value: s.eval.Eval(s.vars[key])}
	}
	return inputs
}

// paths yields the end of each.
func (s *search) paths(yield func(rules.Ending) bool) {
	start, solving := time.Now(), s.Spent.Solver
	defer func() { s.Spent.Symbolic += time.Since(start) - (s.Spent.Solver - solving) }()
	var open []question
	var asked question
	for count := 1; ; count++ {
		end, _ := s.run(asked.model)
		if !yield(end) {
			return
		}
		for n := len(asked.before); n < len(s.decisions); n++ {
			d := s.decisions[n]
			differs := s.Not(d.condition)
			if d.of == asked.of {
				if d.of.May == 1 {
					continue
				}
				differs = s.Both(asked.differs, differs)
			}
			// The other values of an offset wait, since they are many and a broken rule would end the search.
			if q := (question{s.decisions[:n], d.of, differs, s.model}); d.of.May == 1 {
				open = append(open, q)
			} else {
				open = slices.Insert(open, 0, q)
			}
		}
		for found := false; !found; {
			switch {
			case len(open) == 0:
				return
			case count >= s.Limits.Paths:
				s.doubt(fmt.Sprintf("there are more than %d paths", s.Limits.Paths))
				return
			case s.isLate():
				s.doubt(fmt.Sprintf("its paths take longer than %v", s.Limits.Total))
				return
			}
			asked, open = open[len(open)-1], open[:len(open)-1]
			asked.model, found = s.ask(asked)
		}
	}
}

// relevant returns the conditions that share variables with the new one, which comes last. The others stay
// true by themselves.
func (q question) relevant() []*term.Term {
	vars := q.differs.Vars
	for last := uint64(0); last != vars; {
		last = vars
		for _, d := range q.before {
			if d.condition.Vars&vars != 0 {
				vars |= d.condition.Vars
			}
		}
	}
	var conditions []*term.Term
	for _, d := range q.before {
		if d.condition.Vars&vars != 0 {
			conditions = append(conditions, d.condition)
		}
	}
	return append(conditions, q.differs)
}

func (s *search) ask(q question) (term.Model, bool) {
	conditions := q.relevant()
	var key []byte
	for _, c := range conditions {
		key = binary.AppendUvarint(key, uint64(c.ID))
	}
	a, known := s.answers[string(key)]
	if !known {
		a = s.solve(term.NewQuery(conditions), q.model)
		s.answers[string(key)] = a
	}
	return a.over(q.model), a.sat
}

func (a answer) over(model term.Model) term.Model {
	if !a.sat {
		return nil
	}
	model = slices.Clone(model)
	for i, v := range a.vars {
		model = model.With(v, a.values[i])
	}
	return model
}

// A guess costs a microsecond, and a query a millisecond.
const guesses = 48

func (s *search) solve(q *term.Query, near term.Model) answer {
	a := answer{vars: q.Of(term.Var), sat: true}
	if len(a.vars) > 0 && s.guessAt(q, near, &a) {
		return a
	}
	defer since(time.Now(), &s.Spent.Solver)
	for _, rough := range []bool{true, false} {
		if rough && !q.IsCostly() {
			continue
		}
		s.Spent.Queries++
		var err error
		if a.values, a.sat, err = s.Solver.Solve(q.Script(rough), a.vars, s.Limits.Query); err != nil {
			s.doubt(err.Error())
		}
		if !a.sat || q.Holds(&s.eval, a.over(near)) {
			return a
		}
	}
	s.doubt("the solver gave a model that does not hold")
	return answer{}
}

func (s *search) guessAt(q *term.Query, near term.Model, a *answer) bool {
	var constants []uint64
	for _, c := range q.Of(term.Const) {
		constants = append(constants, c.Value)
	}
	var model term.Model
	for n := range guesses {
		model = append(model[:0], near...)
		for range 1 + n%3 {
			model = model.With(a.vars[s.Rand.IntN(len(a.vars))], s.guess(constants))
		}
		if q.Holds(&s.eval, model) {
			for _, v := range a.vars {
				a.values = append(a.values, s.eval.Eval(v))
			}
			return true
		}
	}
	return false
}
