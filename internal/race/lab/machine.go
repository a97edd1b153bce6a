// Package lab does the experiments on a race: it makes two accesses meet, finds out what harm their order does,
// and makes the least case that meets again on a fresh kernel.
package lab

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

// MaxHistory is how many groups are kept from before a run.
const MaxHistory = 100

// Trial is a result, with what surrounds it.
type Trial struct {
	*job.Result
	// Crash is set if the VM went down in it.
	Crash *job.Outage
	// Before has the last other groups of the boot, as GroupText gives them. It may not be changed.
	Before []string
}

// Machine is one VM at the service of one goroutine.
type Machine struct {
	job.Queue
	crashed func(*job.Outage)

	mu      sync.Mutex
	recent  []string
	last    *prog.Prog
	outage  *job.Outage
	spoiled bool
}

// Lab starts VMs.
type Lab struct {
	// NewVM returns a runner of one more VM, which has run nothing.
	NewVM func() job.Runner
	// Crashed, if set, hears of every VM that goes down unplanned.
	Crashed func(*job.Outage)
	Names   *Names
}

// With keeps a fresh VM running for as long as use takes.
func (l *Lab) With(ctx context.Context, use func(context.Context, *Machine) error) error {
	m := &Machine{crashed: l.Crashed}
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error { return l.NewVM().Run(running, func(int) job.Client { return client{m} }) })
	group.Go(func() error {
		defer stop()
		return use(ctx, m)
	})
	return group.Wait()
}

type client struct{ *Machine }

func (client) Up(job.Features)       {}
func (client) Deliver(r *job.Result) { r.Job.Done(r) }

func (c client) Down(o *job.Outage) {
	if o.Cause != job.Planned && c.crashed != nil {
		c.crashed(o)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outage = o; o.Cause == job.Planned {
		c.outage = nil
	}
	c.last = nil
}

// GroupText returns a job as a history has it, without its schedule.
func GroupText(j *job.Job) string {
	return string(Group(j).AppendEntry(nil, 0))
}

// Group returns a job without its schedule.
func Group(j *job.Job) *job.Job {
	return &job.Job{Prog: j.Prog, Sequences: j.Sequences, Volume: j.Volume, Origin: j.Origin, Race: &job.Plan{}}
}

// trial notes that a job has run. The jobs that an outage took still count for the boot that ended.
func (m *Machine) trial(r *job.Result) Trial {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := Trial{Result: r.Clone()}
	if r.Ending == job.Lost && m.outage != nil && m.outage.Running == r.Job {
		t.Crash = m.outage
	}
	if m.last == nil && r.Ending != job.Lost {
		m.recent = nil
	}
	if len(m.recent) > 10*MaxHistory {
		m.recent = slices.Clone(m.recent[len(m.recent)-MaxHistory-1:])
	}
	if r.Ending != job.Lost && m.last != r.Job.Prog {
		m.recent, m.last = append(m.recent, GroupText(r.Job)), r.Job.Prog
	}
	end := len(m.recent)
	if r.Ending != job.Lost {
		end--
	}
	t.Before = m.recent[max(0, end-MaxHistory):end:end]
	return t
}

// isFresh reports whether the next run is the first of a boot.
func (m *Machine) isFresh() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spoiled || m.last == nil
}

// Run runs copies of some jobs, in order.
func (m *Machine) Run(ctx context.Context, jobs ...*job.Job) ([]Trial, error) {
	trials := make([]Trial, len(jobs))
	done := make(chan struct{}, len(jobs))
	for i, j := range jobs {
		own := *j
		own.Done = func(r *job.Result) {
			trials[i] = m.trial(r)
			done <- struct{}{}
		}
		if m.spoiled {
			own.Isolation, m.spoiled = job.FreshVM, false
		}
		m.Push(&own)
	}
	for range jobs {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	for i := range trials {
		if trials[i].Accesses == nil {
			trials[i].Accesses = &job.AccessLog{}
		}
		// The holder has gone on to use what was freed, so nothing that ran after it counts.
		if slices.ContainsFunc(trials[i].Accesses.Met, func(s job.Side) bool { return s.Kind.Has(job.Free) }) {
			m.spoiled = true
			rest, err := m.Run(ctx, jobs[i+1:]...)
			return append(trials[:i+1], rest...), err
		}
	}
	return trials, nil
}
