package hunt

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
)

const (
	// The JIT is on for one phase in jitEvery, since switching is slow, and so is compiling.
	phaseLength = 500
	jitEvery    = 4
	// The verifier takes seconds over a loop that runs longer than this.
	longRun = 500
)

type worker struct {
	*Hunt
	session           *job.Session
	rand              *rand.Rand
	judge             judge.Judge
	recorder, preview cover.Recorder
	// last is the job of the last trial.
	last *job.Job
}

func (h *Hunt) work(ctx context.Context, session *job.Session, index uint64) error {
	solver, err := smt.Start(h.Solver)
	if err != nil {
		return err
	}
	defer solver.Close()
	w := &worker{Hunt: h, session: session, rand: rand.New(rand.NewPCG(h.Seed, index))}
	w.judge = judge.Judge{Oracle: &oracle.Oracle{Solver: solver, Limits: oracle.Hasty, Rand: w.rand}, Sampling: h.Sampling}
	for n, more := h.draw(); more; n, more = h.draw() {
		start, restarts := time.Now(), solver.Restarts
		t, done := w.takeSuspect()
		if done == nil {
			t, done = w.compose(n), func() {}
		}
		t.Stages.Generate = time.Since(start).Seconds()
		if err := w.test(ctx, &t); err != nil {
			return err
		}
		if err := h.fileCrashes(session.TakeOutages(nil), trial.Trial{}); err != nil {
			return err
		}
		if t.Reply != nil {
			if err := h.corpus.offer(t, &w.recorder); err != nil {
				return err
			}
		}
		if h.record(t, solver.Restarts-restarts); strings.HasPrefix(t.Verdict.Doubt, oracle.ErrDisagreement.Error()) {
			h.Note(t.Verdict.Doubt + ", on this program:\n" + t.Program.Text())
		}
		if t.Title != "" {
			if err := w.file(ctx, writeup.Case{Trial: t.Trial, Reply: t.Reply, Judgement: t.Judgement}); err != nil {
				return err
			}
		}
		done()
	}
	return nil
}

func (w *worker) compose(n uint64) Test {
	t := Test{Trial: trial.Trial{LogLevel: 2, JIT: n/phaseLength%jitEvery == jitEvery-1}}
	scene := interp.NewScene(w.rand)
	for {
		t.Program, t.Origin = w.program(t.JIT)
		t.Program.CPUs = w.Machine.CPUs
		run := interp.Run(t.Program, interp.Options{Scene: scene, Steps: longRun})
		if judge.Comparable(run) {
			t.Scene = &scene
		}
		if t.Origin == stored || !w.runsLong(t.Program, run) {
			return t
		}
		t.Scene = nil
	}
}

// runsLong also tries inputs that take every helper's success, which a scene may not.
func (w *worker) runsLong(p *isa.Program, run interp.Outcome) bool {
	return run.Fate == rules.Cut || interp.Run(p, interp.Options{Choose: func(rules.Key) uint64 { return 1 }, Steps: longRun}).Fate == rules.Cut
}

func (w *worker) program(jit bool) (*isa.Program, string) {
	if p := w.corpus.nextUntried(); p != nil {
		return p, stored
	}
	// The JIT is tested only by results.
	fresh := gen.Generate(w.rand, gen.Options{Exact: w.rand.IntN(8) == 0 || jit && w.rand.IntN(2) == 0})
	switch parent, choice := w.corpus.parent(w.rand), w.rand.IntN(10); {
	case parent != nil && choice < 4:
		return gen.Mutate(w.rand, parent, fresh), mutated
	case choice == 4:
		return gen.Mutate(w.rand, fresh, fresh), mutated
	}
	return fresh, generated
}

// Execute implements job.Executor.
func (w *worker) Execute(ctx context.Context, j *job.Job) (*job.Result, error) {
	w.ledger.Ran(0, 1)
	w.last = j
	return w.session.Execute(ctx, j)
}

// test fills in what comes of a trial, and files any crash.
func (w *worker) test(ctx context.Context, t *Test) (err error) {
	if t.Reply, err = t.Run(ctx, w); errors.Is(err, trial.ErrNoVerdict) {
		t.Outcome, t.Verdict = NoVerdict, oracle.Verdict{Answer: oracle.Unknown, Doubt: err.Error()}
		return w.fileCrashes(w.session.TakeOutages(w.last), t.Trial)
	} else if err != nil {
		return err
	}
	if w.delegate(ctx, t) {
		t.Outcome, t.Stages.Guest = Delegated, t.Reply.Elapsed.Seconds()
	} else {
		t.compare(&w.judge)
	}
	return nil
}

func (t *Test) compare(j *judge.Judge) {
	start := time.Now()
	j.Spent = oracle.Spent{}
	t.Judgement = j.Compare(t.Trial, t.Reply)
	t.Spent = j.Spent
	s := &t.Stages
	s.Guest, s.Concrete, s.Symbolic, s.Solver = t.Reply.Elapsed.Seconds(), t.Spent.Concrete.Seconds(), t.Spent.Symbolic.Seconds(), t.Spent.Solver.Seconds()
	s.Log = time.Since(start).Seconds() - s.Concrete - s.Symbolic - s.Solver
}
