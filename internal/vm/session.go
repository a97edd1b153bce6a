package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/wire"
)

// Neither side rings a bell, which would cost the guest more than a call does. The host keeps
// enough work queued to cover its own delays, and looks again when a third of that is done.
const (
	workAhead = 30 * time.Millisecond
	minAhead  = 4
	minPoll   = 200 * time.Microsecond
	maxPoll   = 8 * time.Millisecond
)

// Large programs reboot a VM before its share of jobs is done, rather than fill the host's memory.
const maxHistory = 32 << 20

// session is one boot of a VM.
type session struct {
	cfg    *Config
	vm     *booted
	client job.Client
	// Jobs that the client has given and no VM has started.
	waiting []*job.Job
	// quiet is how long the console must be silent for a report to be over.
	quiet time.Duration

	history *job.History
	// The jobs that finished last, by number, in case a report is read late.
	recent [wire.QueueSlots]*job.Job
	// When a report's first line was read, the guest had started this many jobs, plus one.
	reportedAt atomic.Uint64
	fatal      atomic.Pointer[string]
	jobTime    time.Duration
	progress   time.Time
}

// run returns an error if the executor or QEMU failed before any job had finished.
func (s *session) run(ctx context.Context) error {
	var err error
	if s.history, err = job.NewHistory(); err != nil {
		return err
	}
	s.vm.console.restart(s.watch)
	s.jobTime, s.progress = workAhead/minAhead, time.Now()
	s.client.Up(s.vm.features)
	// A report that has begun is read to its end, whatever else stops.
	for ctx.Err() == nil || s.reportedAt.Load() != 0 {
		if outage := s.step(ctx); outage != nil {
			return s.end(ctx, outage)
		}
		time.Sleep(min(max(time.Duration(s.vm.inFlight())*s.jobTime/3, s.leastPoll()), maxPoll))
	}
	return nil
}

// An idle VM should not keep the host busy.
func (s *session) leastPoll() time.Duration {
	if s.vm.inFlight() == 0 {
		return 5 * minPoll
	}
	return minPoll
}

// watch runs in the console's goroutine, while the guest is still printing the line.
func (s *session) watch(line []byte) bool {
	if m := fatalLine.FindSubmatch(line); m != nil {
		s.fatal.Store(new(Printable(string(m[1]))))
	}
	if !s.cfg.IsReport(line) {
		return false
	}
	s.reportedAt.CompareAndSwap(0, uint64(s.vm.word(wire.ControlStarted).Load())+1)
	return true
}

// step moves results out and jobs in. It returns an outage if this boot is over.
func (s *session) step(ctx context.Context) *job.Outage {
	// Read first: once QEMU has exited, all that it printed has been watched.
	exited := s.vm.hasExited()
	err := s.collect()
	switch {
	case s.reportedAt.Load() != 0:
		s.vm.drainConsole(context.WithoutCancel(ctx), s.quiet)
		return &job.Outage{Cause: job.Reported}
	case err != nil:
		return &job.Outage{Cause: job.Broken, Detail: err.Error()}
	case exited:
		return s.explainExit()
	case s.vm.inFlight() > 0 && time.Since(s.progress) > s.cfg.Silence+s.vm.slot(s.vm.acked).Timeout:
		return s.explainSilence(ctx)
	}
	idle, start := s.vm.inFlight() == 0, time.Now()
	if !s.fill() && s.vm.inFlight() == 0 {
		return &job.Outage{Cause: job.Planned}
	}
	// The time that the client took is no silence of the VM's.
	if s.progress = s.progress.Add(time.Since(start)); idle {
		s.progress = time.Now()
	}
	return nil
}

// collect delivers the finished jobs, up to the one that a report is laid to.
func (s *session) collect() error {
	for {
		number := s.vm.acked
		if at := s.reportedAt.Load(); at != 0 && uint64(number)+2 >= at {
			return nil
		}
		result, err := s.vm.receive()
		if result == nil {
			return err
		}
		s.progress = time.Now()
		s.jobTime += (min(result.Elapsed, workAhead) - s.jobTime) / 16
		s.recent[number%wire.QueueSlots] = result.Job
		s.history.Add(result.Job)
		result.Log = s.vm.console.takeNews()
		s.client.Deliver(result)
	}
}

// fill queues jobs. It returns false if this boot will take no more.
func (s *session) fill() bool {
	for s.vm.inFlight() < minAhead || time.Duration(s.vm.inFlight())*s.jobTime < workAhead {
		if int(s.vm.submitted) >= s.cfg.rebootAfter(s.vm.accel) || s.history.Size() > maxHistory || s.isSpoiled() {
			return false
		}
		if len(s.waiting) == 0 {
			j := s.client.Next()
			if j == nil {
				break
			}
			s.waiting = append(s.waiting, j)
		}
		j := s.waiting[0]
		if j.Isolation == job.FreshVM && s.vm.submitted > 0 {
			return false
		}
		queued, err := s.vm.submit(j, wire.Limits{CPUs: s.cfg.CPUs, Timeout: s.cfg.ProgramTimeout, Race: len(s.vm.raceLogs) > 0, Volumes: s.cfg.volumeTypes()})
		if err != nil {
			s.client.Deliver(withoutCalls(j, job.Invalid, err))
		} else if !queued {
			break
		}
		// A client may have nothing but invalid jobs, which never fill the queue.
		if s.waiting = slices.Delete(s.waiting, 0, 1); err != nil {
			break
		}
	}
	return true
}

// isSpoiled does not believe a guest that has run nothing, which would be rebooted for ever.
func (s *session) isSpoiled() bool {
	return s.vm.submitted > 0 && s.vm.word(wire.ControlSpoiled).Load() != 0
}

func withoutCalls(j *job.Job, ending job.Ending, err error) *job.Result {
	return &job.Result{Job: j, Ending: ending, Err: err, Calls: make([]job.Call, len(j.Prog.Calls))}
}

func (s *session) explainExit() *job.Outage {
	if why := s.fatal.Load(); why != nil {
		return &job.Outage{Cause: job.Broken, Detail: "the executor failed: " + *why}
	}
	return s.vm.explainExit()
}

func (s *session) explainSilence(ctx context.Context) *job.Outage {
	outage := &job.Outage{Cause: job.Silent, Detail: fmt.Sprintf("no program finished in %v", s.cfg.Silence)}
	if s.vm.word(wire.ControlKilling).Load() != 0 {
		outage.Cause = job.Unkillable
	}
	s.vm.dumpStacks(ctx, s.quiet)
	return outage
}

// end accounts for the jobs that are still queued, and tells the client.
func (s *session) end(ctx context.Context, outage *job.Outage) error {
	s.vm.kill()
	// The panic that an NMI of ours causes is no report.
	if s.reportedAt.Load() != 0 && outage.Cause != job.Silent && outage.Cause != job.Unkillable {
		outage.Cause = job.Reported
	}
	if ctx.Err() != nil && outage.Cause != job.Reported {
		return nil
	}
	// A count that is garbled, or that lags, must not let one job bring VMs down for ever.
	started, err := s.vm.count(wire.ControlStarted)
	if err != nil || started == 0 {
		started = min(s.vm.acked+1, s.vm.submitted)
	}
	culprit := started
	if at := s.reportedAt.Load(); at != 0 {
		culprit = uint32(min(at-1, uint64(started)))
	}
	var lost []*job.Result
	for s.vm.acked < started {
		if s.vm.acked+1 == culprit {
			outage.Progress = s.vm.progress()
		}
		accesses := s.vm.accesses()
		j := s.vm.drop()
		s.recent[(s.vm.acked-1)%wire.QueueSlots] = j
		s.history.Add(j)
		lost = append(lost, withoutCalls(j, job.Lost, nil))
		lost[len(lost)-1].Accesses = accesses
	}
	var unstarted []*job.Job
	for s.vm.inFlight() > 0 {
		unstarted = append(unstarted, s.vm.drop())
	}
	s.waiting = append(unstarted, s.waiting...)

	if culprit > 0 {
		outage.Running = s.recent[(culprit-1)%wire.QueueSlots]
	}
	outage.Log, outage.History = s.vm.console.text(), s.history.Finish()
	s.client.Down(outage)
	for _, r := range lost {
		s.client.Deliver(r)
	}
	if outage.Cause == job.Broken && int(started) == len(lost) {
		return errors.New(outage.Detail)
	}
	return nil
}
