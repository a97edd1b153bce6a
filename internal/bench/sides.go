package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
)

// A bare VM has no watchdog but this: the longest that its boot may take.
const bareBootLimit = 5 * time.Minute

var errMeasured = errors.New("the run is complete")

// repeater is a client that runs one program over and over, and treats results as a campaign does.
type repeater struct {
	program  program
	duration time.Duration
	run      *Run
	stop     context.CancelCauseFunc

	recorder     cover.Recorder
	census       *cover.Census
	first, start time.Time
	cpuAtStart   float64
	done         bool
}

func (*repeater) Up(job.Features) {}

func (c *repeater) Next() *job.Job { return &job.Job{Prog: c.program.prog, Origin: "bench"} }

func (c *repeater) Down(o *job.Outage) {
	// A planned reboot is part of the path, and its time counts.
	if o.Cause != job.Planned {
		c.stop(fmt.Errorf("the VM went down: %s\n%s", o.Detail, vm.Printable(string(o.Log))))
	}
}

func (c *repeater) Deliver(r *job.Result) {
	if c.done {
		return
	}
	if err := c.count(r); err != nil {
		c.done = true
		c.stop(err)
	}
}

func (c *repeater) count(r *job.Result) error {
	if err := c.program.check(r); err != nil {
		return err
	}
	pcs := 0
	c.recorder.Begin()
	for i, input := range r.Job.Inputs() {
		c.recorder.Record(r.Calls[i].Trace, func(cover.Signal, cover.Block) bool { return false })
		// In a campaign each program is new.
		c.recorder.Credit(c.census, input+cover.Input(rand.Uint32()))
		pcs += len(r.Calls[i].Trace)
	}
	now := time.Now()
	if c.first.IsZero() {
		c.first = now
	}
	if c.start.IsZero() {
		var err error
		if now.Sub(c.first) >= warmUp {
			c.start = now
			c.cpuAtStart, err = cpuSeconds()
		}
		return err
	}
	c.run.Programs++
	c.run.PCs += uint64(pcs)
	if now.Sub(c.start) < c.duration {
		return nil
	}
	cpu, err := cpuSeconds()
	c.run.Seconds, c.run.CPUSeconds = now.Sub(c.start).Seconds(), cpu-c.cpuAtStart
	return cmp.Or(err, errMeasured)
}

// throughQuern measures r, and returns the accelerator that it ran on.
func (r *Run) throughQuern(ctx context.Context, cfg vm.Config, p program, duration time.Duration) (vm.Accel, error) {
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return cfg.Accel, err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = pool.Run(running, func(int) job.Client {
		return &repeater{program: p, duration: duration, run: r, stop: stop, census: cover.NewCensus(nil, nil)}
	})
	if err = cmp.Or(err, context.Cause(running)); errors.Is(err, errMeasured) {
		err = nil
	}
	return pool.Accel(), err
}

// bare measures r by adding up the lines that guest/floor prints.
func (r *Run) bare(ctx context.Context, cfg vm.Config, duration time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, bareBootLimit+warmUp+duration)
	defer cancel()
	cfg.Cmdline += " quern_floor=" + r.Program
	var warmed, cpuAtStart float64
	var cpuErr error
	err := vm.RunBare(ctx, cfg, guest.Floor, func(line []byte) bool {
		var programs, pcs uint64
		var seconds, cpu float64
		if _, err := fmt.Sscanf(string(line), "floor: %d programs %d pcs %f seconds", &programs, &pcs, &seconds); err != nil {
			return true
		}
		if warmed < warmUp.Seconds() {
			warmed += seconds
			cpuAtStart, cpuErr = cpuSeconds()
			return cpuErr == nil
		}
		r.Programs, r.PCs, r.Seconds = r.Programs+programs, r.PCs+pcs, r.Seconds+seconds
		if r.Seconds < duration.Seconds() {
			return true
		}
		cpu, cpuErr = cpuSeconds()
		r.CPUSeconds = cpu - cpuAtStart
		return false
	})
	if err != nil {
		return err
	}
	return cpuErr
}
