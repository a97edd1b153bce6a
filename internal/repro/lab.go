package repro

import (
	"context"
	"iter"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
)

// Lab runs each trial on a kernel that has run nothing else. It returns a nil outage if that survives.
type Lab interface {
	Run(ctx context.Context, t Trial) (*job.Outage, error)
	RunC(ctx context.Context, s vm.Standalone) (*job.Outage, error)
}

// Trial is some jobs to run in order.
type Trial struct {
	Jobs iter.Seq[*job.Job]
	// Linger is how long the kernel has to report after the last.
	Linger time.Duration
	// Boot asks for a VM that boots, rather than a copy of one that has.
	Boot bool
	// Each, if set, sees the results.
	Each func(*job.Result)
}

// VMs is the Lab of a pool. Each trial has a VM of its own, besides those that the pool may be running.
type VMs struct{ *vm.Pool }

// RunC implements Lab.
func (v VMs) RunC(ctx context.Context, s vm.Standalone) (*job.Outage, error) {
	ran, err := v.RunStandalone(ctx, s)
	if err != nil {
		return nil, err
	}
	return ran.Outage, nil
}

// Run implements Lab. A trial whose QEMU is killed says nothing about its programs, and is made again.
func (v VMs) Run(ctx context.Context, t Trial) (*job.Outage, error) {
	for tries := 1; ; tries++ {
		if o, err := v.runOnce(ctx, t); err != nil || o == nil || o.Cause != job.Broken || tries == flakyRuns {
			return o, err
		}
	}
}

func (v VMs) runOnce(ctx context.Context, t Trial) (*job.Outage, error) {
	pool := v.Single()
	if t.Boot {
		pool = pool.WithoutSnapshots()
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	next, release := iter.Pull(t.Jobs)
	defer release()
	c := &trialClient{Trial: t, next: next, stop: stop}
	if err := pool.Run(running, func(int) job.Client { return c }); err != nil {
		return nil, err
	}
	return c.outage, ctx.Err()
}

type trialClient struct {
	Trial
	next func() (*job.Job, bool)
	stop func()
	last *job.Job
	// closing ends the worker, so that all it holds is released.
	closing *job.Job
	outage  *job.Outage
}

func (*trialClient) Up(job.Features) {}

func (c *trialClient) Next() *job.Job {
	if j, more := c.next(); more {
		c.last = j
		return j
	}
	if c.last == nil {
		c.stop()
	}
	if c.closing != nil || c.last == nil {
		return nil
	}
	c.closing = &job.Job{Prog: &prog.Prog{Target: c.last.Prog.Target}, Isolation: job.FreshWorker, Origin: "repro"}
	return c.closing
}

func (c *trialClient) Deliver(r *job.Result) {
	if r.Job == c.closing {
		time.AfterFunc(c.Linger, c.stop)
	} else if c.Each != nil {
		c.Each(r)
	}
}

func (c *trialClient) Down(o *job.Outage) {
	if o.Cause != job.Planned {
		c.outage = o
	}
	if o.Running == c.closing {
		o.Running, o.Progress = c.last, nil
	}
	c.stop()
}
