package repro

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// How long a kernel has to report after the last program.
const (
	// Enough for a grace period and the work that follows it.
	shortLinger = 100 * time.Millisecond
	longLinger  = 2 * time.Second
	// The detectors of hangs take 20 to 30 s.
	hangLinger = 35 * time.Second
)

func lingerFor(title string) time.Duration {
	if finding.IsHang(title) {
		return hangLinger
	}
	return longLinger
}

var errCancelled = errors.New("the reproduction was cancelled")

// A search is one reproduction. After an error every trial fails at once, so its steps check none.
type search struct {
	*Reproducer
	ctx  context.Context
	id   string
	turn Turn
	err  error
	// stored is what the store has, or gets with the next trial.
	stored store.Reproduction
	// standing, if set, is an earlier result, whose reproducers stay in the store meanwhile.
	standing *store.Reproduction

	title, key string
	linger     time.Duration
	// runs is how often a case is run before it counts as harmless.
	runs int
	// A step that only makes the result nicer ends when stored.Seconds reaches this, unless it is zero.
	deadline float64

	best Case
	// culprit is the call of best's last job in which the kernel crashed, or -1.
	culprit int
	// blocked has, for each job of best, the calls that blocked.
	blocked []prog.Mask
}

// announce stores the progress, and waits for a turn to run a VM.
func (s *search) announce(format string, args ...any) bool {
	s.stored.Detail = fmt.Sprintf(format, args...)
	return s.pause()
}

func (s *search) pause() bool {
	if s.err == nil {
		s.err = s.save()
	}
	if s.err == nil {
		s.err = s.turn.Wait(s.ctx)
	}
	return s.err == nil
}

func (s *search) save() error {
	saved := s.stored
	if s.standing != nil {
		saved = *s.standing
		saved.State, saved.Detail = s.stored.State, s.stored.Detail
	}
	cancelled, err := s.Store.SetReproduction(s.id, saved)
	if cancelled {
		return errCancelled
	}
	s.Changed(s.id, s.stored.Progress)
	return err
}

func (s *search) within(limit time.Duration, step func()) {
	s.deadline = s.stored.Seconds + limit.Seconds()
	step()
	s.deadline = 0
}

func (s *search) isLate() bool { return s.deadline != 0 && s.stored.Seconds > s.deadline }

// paced lets a long replay, or the rounds of a slow program, show progress, be cancelled, and give way to others.
func (s *search) paced(jobs iter.Seq[*job.Job], since *time.Time, spend func()) iter.Seq[*job.Job] {
	const every = 3 * time.Second
	return func(yield func(*job.Job) bool) {
		detail, n := s.stored.Detail, 0
		for j := range jobs {
			if took := s.Now().Sub(*since); took > every && n > 2*rounds || took >= quantum {
				spend()
				s.announce("%s: at %d", detail, n)
				s.stored.Detail, *since = detail, s.Now()
			}
			if n++; s.err != nil || !yield(j) {
				return
			}
		}
	}
}

// run returns the outage of one trial if it is the crash that is looked for.
func (s *search) run(t Trial) *job.Outage {
	if s.isLate() || !s.pause() {
		return nil
	}
	start := s.Now()
	spend := func() {
		if !t.Boot {
			s.stored.Spend(s.Now().Sub(start))
		}
	}
	t.Jobs, t.Linger = s.paced(t.Jobs, &start, spend), s.linger
	o, err := s.Lab.Run(s.ctx, t)
	spend()
	return s.judge(o, err)
}

// judge files a crash apart unless it is the one that is looked for.
func (s *search) judge(o *job.Outage, err error) *job.Outage {
	if s.err == nil {
		s.err = err
	}
	if o == nil || s.err != nil {
		return nil
	}
	report, crashed := finding.OfOutage(o)
	switch {
	case !crashed:
	case report.Title == s.title:
		return o
	case s.key != "" && report.Key == s.key:
		// It is the same bug. A fresh kernel may name it otherwise, and then always will.
		if len(s.best.Jobs) == 0 {
			s.title = report.Title
			return o
		}
	default:
		s.err = s.Apart(o)
	}
	return nil
}

// try makes c the best case if it gives the crash.
func (s *search) try(c Case) bool {
	for range s.runs {
		if s.tryOnce(c) {
			return true
		}
	}
	return false
}

func (s *search) tryOnce(c Case) bool {
	blocked := make([]prog.Mask, len(c.Jobs))
	note := func(j *job.Job, call int, status job.Status) {
		for i := range c.Jobs {
			if c.Jobs[i].Prog == j.Prog && status.Has(job.Blocked) {
				blocked[i] = append(blocked[i], make(prog.Mask, len(j.Prog.Calls)-len(blocked[i]))...)
				blocked[i][call] = true
			}
		}
	}
	o := s.run(Trial{Jobs: c.feed(), Each: func(r *job.Result) {
		for call := range r.Calls {
			note(r.Job, call, r.Calls[call].Status)
		}
	}})
	if o == nil {
		return false
	}
	for call, status := range o.Progress {
		note(o.Running, call, status)
	}
	c.Title, c.Machine = s.title, s.Machine
	s.best, s.blocked, s.culprit = c, blocked, -1
	if o.Running != nil && o.Running.Prog == c.Jobs[len(c.Jobs)-1].Prog {
		s.culprit = o.Culprit()
	}
	if o.Progress != nil {
		s.linger = shortLinger
	}
	s.stored.Program, s.stored.Calls = c.Text(), c.Calls()
	return true
}
