package hunt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/ledger"
)

// A title goes back to a kernel's nodes no more often than this, since common ones come many times a second.
const suspectEvery = 20 * time.Second

// Solver is a hunt without VMs, which judges the trials of other nodes.
type Solver struct {
	Config
	Jobs   Queue
	ledger *ledger.Ledger

	mu    sync.Mutex
	stats Stats
	sent  map[[2]string]time.Time
}

// NewSolver uses no Runner. VMs is how many judge at a time.
func NewSolver(cfg Config, jobs Queue) (*Solver, error) {
	l, err := ledger.Open(cfg.Terms)
	return &Solver{Config: cfg, Jobs: jobs, ledger: l, sent: map[[2]string]time.Time{}, stats: Stats{Outcomes: map[judge.Outcome]uint64{}}}, err
}

// Run judges until a limit is reached or ctx ends, which is no error.
func (s *Solver) Run(ctx context.Context) error {
	checkpoint := func() error { return s.ledger.Record.SetEffort(s.ledger.Totals().Effort) }
	tasks := []ledger.Task{func(ctx context.Context) error { return s.ledger.Every(ctx, checkpointEvery, checkpoint) }}
	for n := range s.VMs {
		tasks = append(tasks, func(ctx context.Context) error { return s.work(ctx, uint64(n)) })
	}
	s.ledger.Begin()
	err := s.ledger.Run(ctx, tasks...)
	return cmp.Or(err, checkpoint())
}

func (s *Solver) work(ctx context.Context, index uint64) error {
	solver, err := smt.Start(s.Solver)
	if err != nil {
		return err
	}
	defer solver.Close()
	j := judge.Judge{Oracle: &oracle.Oracle{Solver: solver, Limits: oracle.Hasty, Rand: rand.New(rand.NewPCG(s.Seed, index))}, Sampling: s.Sampling}
	for ctx.Err() == nil {
		job, done := s.Jobs.Take()
		if job == nil {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		t := Test{Reply: job.Reply}
		if t.Trial, err = job.trial(); err != nil || job.Reply == nil {
			s.Jobs.Reject(errors.Join(err, errors.New("it is no trial with a reply")))
			done()
			continue
		}
		t.compare(&j)
		if job.Reply = nil; !s.record(t, job.Back) || s.Jobs.GiveTo(ctx, job.Back, job) {
			done()
			continue
		}
		// It will come again, and must not then be taken for a repeat.
		s.mu.Lock()
		delete(s.sent, [2]string{job.Back, t.Title})
		s.mu.Unlock()
	}
	return nil
}

// record reports whether the test is to go back.
func (s *Solver) record(t Test, back string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Stages.Guest = 0
	s.ledger.Ran(1, 0)
	s.stats.add(t)
	key := [2]string{back, t.Title}
	if t.Title == "" || time.Since(s.sent[key]) < suspectEvery || s.Suppressions.Match(finding.Report{Title: t.Title, Text: t.Detail}) {
		return false
	}
	maps.DeleteFunc(s.sent, func(_ [2]string, at time.Time) bool { return time.Since(at) > suspectEvery })
	s.sent[key] = time.Now()
	return true
}

// Stats may be called at any time.
func (s *Solver) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Totals, stats.Outcomes = s.ledger.Totals(), maps.Clone(stats.Outcomes)
	return stats
}
