package repro

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// DefaultBoots is how many fresh boots measure a rate.
const DefaultBoots = 10

// The time for the steps that only make a reproducer shorter.
const (
	callsLimit  = 10 * time.Minute
	valuesLimit = 45 * time.Second
	setupLimit  = time.Minute
)

// ErrBusy is the error for a finding that another process is reproducing.
var ErrBusy = errors.New("another process is reproducing it; 'quern findings' shows how far it is")

// Reproducer reproduces the findings of a work directory on one kernel.
type Reproducer struct {
	Lab    Lab
	Store  *store.Store
	Target *syzlang.Target
	// Release is the kernel's, for the heading of the C.
	Release string
	// Machine is the Lab's, for the headings.
	Machine store.Machine
	Boots   int
	Now     func() time.Time
	// Apart files a crash that is not the one looked for.
	Apart func(*job.Outage) error
	// Changed hears of progress, once it is stored.
	Changed func(id string, p store.Progress)
}

// Turn is the right to run a VM. Wait is called between trials, and may give it to others for a while.
type Turn interface {
	Wait(context.Context) error
}

type always struct{}

func (always) Wait(ctx context.Context) error { return ctx.Err() }

// Reproduce goes on from what is stored of a finding's reproduction, unless that is done or cancelled.
// That the crash does not come again is no error.
func (r *Reproducer) Reproduce(ctx context.Context, id string, turn Turn) error {
	return r.locked(id, func() error { return r.resume(ctx, id, turn) })
}

// Demand is Reproduce for a user who asks for it, and so takes up one that was cancelled too. If
// afresh, it starts from the crash again, and what there was stays only if that leads to less.
func (r *Reproducer) Demand(ctx context.Context, id string, afresh bool) error {
	return r.locked(id, func() error {
		before, err := r.Store.Reproduction(id)
		if err != nil || before.State == store.Done && !afresh {
			return err
		}
		if err := r.Store.SetState(id, store.Waiting); err != nil {
			return err
		}
		if !afresh {
			return r.resume(ctx, id, always{})
		}
		// Nothing is stored until the new one is known to be as good, so that a kill loses nothing.
		s := &search{Reproducer: r, ctx: ctx, id: id, turn: always{}, runs: 1, standing: &before}
		return s.work()
	})
}

func (r *Reproducer) locked(id string, do func() error) error {
	lock, err := r.Store.LockReproduction(id)
	if lock == nil {
		return fmt.Errorf("finding %s: %w", id, cmp.Or(err, ErrBusy))
	}
	defer lock.Close()
	return do()
}

func (r *Reproducer) resume(ctx context.Context, id string, turn Turn) (err error) {
	s := &search{Reproducer: r, ctx: ctx, id: id, turn: turn, runs: 1}
	if s.stored, err = r.Store.Reproduction(id); err != nil || s.stored.State == store.Done || s.stored.State == store.Cancelled {
		return err
	}
	if err := turn.Wait(ctx); err != nil {
		return err
	}
	return s.work()
}

func (s *search) work() error {
	s.stored.State = store.Running
	switch err := s.all(); {
	case errors.Is(s.err, errCancelled):
		s.stored.State, s.stored.Detail = store.Cancelled, ""
		s.Changed(s.id, s.stored.Progress)
		return nil
	case s.ctx.Err() != nil:
		s.stored.State, s.stored.Detail = store.Waiting, ""
	case err != nil && !userinput.IsBad(err):
		s.stored.State, s.stored.Detail, s.err = store.Waiting, "", err
	case err != nil:
		s.stored.State, s.stored.Detail, s.err = store.Failed, err.Error(), err
		s.stored.Tries++
	case s.stored.Calls == 0:
		s.stored.State = store.Failed
		s.stored.Tries++
	case !s.stored.HasC:
		s.stored.State, s.stored.Detail = store.Done, "the same calls did not give the crash as C"
	default:
		s.stored.State, s.stored.Detail = store.Done, ""
	}
	if old := s.standing; old != nil && old.Calls > 0 && (s.stored.State != store.Done || old.HasC && !s.stored.HasC) {
		s.stored = *old
	}
	s.standing = nil
	if err := s.save(); err != nil && !errors.Is(err, errCancelled) {
		return err
	}
	return s.err
}

func (s *search) all() error {
	sightings, err := s.Store.Sightings(s.id)
	if err != nil {
		return err
	}
	s.title, s.key = sightings[0].Report.Title, sightings[0].Report.Key
	s.linger = lingerFor(s.title)
	if s.stored.Calls > 0 {
		script, err := ParseScript(s.Target, "the stored reproducer", s.stored.Program)
		if err != nil {
			return userinput.Errorf("%w; was it found with other --descriptions?", err)
		}
		s.title, s.best = script.Title, script.Case(s.Target)
		if s.stored.HasC || s.stored.Boots > 0 {
			s.measure()
			return s.err
		}
		s.runs = flakyRuns
		if s.announce("trying the stored program") && !s.try(s.best) && s.err == nil {
			s.best, s.stored.Program, s.stored.Calls = Case{}, nil, 0
		}
		s.runs = 1
	}
	if s.stored.Calls == 0 {
		if found, err := s.start(sightings); !found {
			return errors.Join(err, s.err)
		}
	}
	s.steady()
	s.minimize()
	s.writeC()
	s.measure()
	s.insist()
	return s.err
}

func (s *search) start(sightings []store.Sighting) (found bool, err error) {
	var histories [][]job.Entry
	for _, seen := range sightings {
		history, err := historyOf(s.Target, seen)
		if err != nil {
			return false, userinput.Bad(err)
		}
		if len(history) > 0 {
			histories = append(histories, history)
		}
	}
	if len(histories) == 0 {
		s.stored.Detail = "the kernel crashed before any program had run"
		return false, nil
	}
	return s.locate(histories), nil
}

func (s *search) minimize() {
	// With fewer options, calls can go that only collided or failed.
	s.within(callsLimit, func() {
		s.shrinkCalls()
		s.join()
		if s.simplify("options", options) {
			s.shrinkCalls()
		}
	})
	s.within(valuesLimit, func() {
		s.simplify("arguments", values)
		s.simplify("arguments", eachValue(reduction))
		// A call may have only made a resource that is no longer passed, or room for a value that is now smaller.
		s.deadline += valuesLimit.Seconds()
		s.dropSpareCalls()
	})
}
