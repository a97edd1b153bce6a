// Package oracle says whether an eBPF program is safe, by running the specification on every path.
package oracle

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/spec"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// Solver is what smt.Solver does.
type Solver interface {
	Solve(script string, vars []*term.Term, limit time.Duration) (values []uint64, sat bool, err error)
}

// Limits say when to give up.
type Limits struct {
	// Query is the time of one query, and Total that of one program.
	Query, Total time.Duration
	// Paths are those of one program, and Steps the instructions of one path.
	Paths, Steps int
}

// The limits for one program of a user's, and for one of a stream.
var (
	Patient = Limits{Query: 10 * time.Second, Total: time.Minute, Paths: 100_000, Steps: 100_000}
	Hasty   = Limits{Query: 500 * time.Millisecond, Total: time.Second, Paths: 2000, Steps: 2000}
)

// Oracle is not safe for concurrent use.
type Oracle struct {
	Solver Solver
	Limits Limits
	Rand   *rand.Rand
	// Done, once closed, ends each search at its next path.
	Done <-chan struct{}
	// Spent adds up over its life.
	Spent Spent
}

// Spent is an oracle's effort. The times do not overlap.
type Spent struct {
	Concrete, Symbolic, Solver time.Duration
	Paths, Queries             int
}

// Answer is the oracle's word on a program.
type Answer string

// The answers.
const (
	Safe    Answer = "safe"
	Unsafe  Answer = "unsafe"
	Unknown Answer = "unknown"
)

// Verdict is an answer with its grounds.
type Verdict struct {
	Answer Answer
	// Ending and Witness, if it is unsafe, are the interpreter's.
	rules.Ending
	Witness []rules.Input
	// Doubt says why not every path was followed to its end, if so.
	Doubt string
	// Reached says of each slot whether a path ran it. It is nil unless all were followed.
	Reached []bool
	// Runs are the inputs of some different runs.
	Runs [][]rules.Input
}

const (
	concreteRuns = 8
	keptRuns     = concreteRuns + 24
)

// Anywhere is the slot for a Check that any violation answers.
const Anywhere = -1

// Check judges a program. It prefers a violation at the slot at, and so goes on after any other.
func (o *Oracle) Check(p *isa.Program, at int) Verdict {
	v := o.Try(p, at)
	if v.settles(at) {
		return v
	}
	return o.Prove(p, at, v)
}

func (v *Verdict) settles(at int) bool { return v.Answer == Unsafe && (at == Anywhere || v.PC == at) }

func (v *Verdict) convict(run interp.Outcome, at int) {
	if v.Answer != Unsafe || run.PC == at {
		v.Answer, v.Ending, v.Witness = Unsafe, run.Ending, run.Inputs
	}
}

// Try is the first half of Check: a few concrete runs. It never answers Safe.
func (o *Oracle) Try(p *isa.Program, at int) Verdict {
	defer since(time.Now(), &o.Spent.Concrete)
	v := Verdict{Answer: Unknown}
	constants := constantsOf(p)
	for n := 0; n < concreteRuns && !v.settles(at); n++ {
		run := interp.Run(p, interp.Options{Choose: o.chooser(n, constants), Steps: o.Limits.Steps})
		if v.Runs = append(v.Runs, run.Inputs); run.Fate == rules.Broke {
			v.convict(run, at)
		}
	}
	return v
}

func since(start time.Time, total *time.Duration) { *total += time.Since(start) }

func constantsOf(p *isa.Program) []uint64 {
	constants := []uint64{0}
	for _, i := range p.All() {
		if i.IsBranch() {
			constants = append(constants, uint64(i.Imm))
		}
	}
	return constants
}

func (o *Oracle) guess(constants []uint64) uint64 {
	if len(constants) > 0 && o.Rand.IntN(2) == 0 {
		return constants[o.Rand.IntN(len(constants))] + uint64(o.Rand.IntN(3)-1)
	}
	return interp.Edge(o.Rand)
}

// chooser gives the first run all zeros, which makes the plainest witness, and the second all ones.
func (o *Oracle) chooser(run int, constants []uint64) func(rules.Key) uint64 {
	chosen := map[rules.Key]uint64{}
	return func(key rules.Key) uint64 {
		if run < 2 {
			return -uint64(run)
		}
		if _, has := chosen[key]; !has {
			if chosen[key] = o.guess(constants); key.Source == rules.Success {
				chosen[key] = min(o.Rand.Uint64N(6), 1)
			}
		}
		return chosen[key]
	}
}

// Prove is the second half of Check, which goes on from what Try has found.
func (o *Oracle) Prove(p *isa.Program, at int, v Verdict) Verdict {
	s := o.newSearch(p, nil)
	for end := range s.paths {
		inputs := s.inputs()
		switch {
		case end.Fate == rules.Unmodelled:
			s.doubt(fmt.Sprintf("at %d: %s is not modelled", end.PC, end.Detail))
		case end.Fate == rules.Exited:
			if len(v.Runs) < keptRuns {
				v.Runs = append(v.Runs, inputs)
			}
		case v.Answer != Unsafe || end.PC == at && end.Fate == rules.Broke:
			s.replay(&v, end, inputs, at)
		case end.Fate == rules.Cut:
			s.doubt("a path is too long")
		}
		if v.settles(at) {
			return v
		}
	}
	if v.Doubt = s.doubted; v.Doubt == "" {
		v.Reached = s.reached
		if v.Answer != Unsafe {
			v.Answer = Safe
		}
	}
	return v
}

// replay believes a violation only if the interpreter has it too.
func (s *search) replay(v *Verdict, end rules.Ending, inputs []rules.Input, at int) {
	run := interp.Run(s.program, interp.Options{Choose: interp.Given(inputs)})
	switch {
	case end.Fate == rules.Cut:
		if s.doubt(fmt.Sprintf("a path has more than %d instructions, or takes too long", s.Limits.Steps)); run.Fate == rules.Broke {
			v.convict(run, at)
		}
	case run.Fate == rules.Broke && run.Rule == end.Rule && run.PC == end.PC:
		v.convict(run, at)
	default:
		s.doubt(fmt.Sprintf("%v: the specification breaks %s at %d, but the interpreter %s at %d", ErrDisagreement, end.Rule, end.PC,
			cmp.Or(string(run.Rule), "nothing"), run.PC))
	}
}

// ErrDisagreement says that the two semantics differ. Its text starts the Doubt of such a verdict.
var ErrDisagreement = errors.New("a fault in Quern")

// CheckSample judges only the last instruction of a sample's path, in any state that the sample allows. So
// Safe speaks of that one instruction, and Unsafe of a state that the program may never have.
func (o *Oracle) CheckSample(p *isa.Program, sample *spec.Sample) Answer {
	s := o.newSearch(p, sample)
	for end := range s.paths {
		switch {
		case end.Fate == rules.Broke && s.steps == len(sample.Path):
			return Unsafe
		case end.Fate == rules.Broke, end.Fate == rules.Unmodelled:
			return Unknown
		}
	}
	if s.doubted != "" {
		return Unknown
	}
	return Safe
}

// Follow runs the specification on given inputs, and has the solver work out each branch and the result.
// If verbatim, no term is simplified first.
func (o *Oracle) Follow(p *isa.Program, inputs []rules.Input, verbatim bool) (rules.Ending, uint64, error) {
	s := o.newSearch(p, nil)
	s.Verbatim, s.given = verbatim, interp.Given(inputs)
	end, result := s.run(nil)
	out := s.Var(64)
	var conditions []*term.Term
	if result != nil {
		conditions = append(conditions, s.Equal(out, result))
	}
	for _, d := range s.decisions {
		conditions = append(conditions, d.condition)
	}
	for _, key := range s.used {
		conditions = append(conditions, s.Equal(s.vars[key], s.Const(s.eval.Eval(s.vars[key]))))
	}
	q := term.NewQuery(conditions)
	wanted := slices.DeleteFunc(q.Of(term.Var), func(v *term.Term) bool { return v != out })
	values, sat, err := o.Solver.Solve(q.Script(false), wanted, o.Limits.Query)
	switch {
	case err != nil:
		return end, 0, err
	case !sat:
		return end, 0, fmt.Errorf("%w: the solver takes another path", ErrDisagreement)
	}
	return end, append(values, 0)[0], nil
}
