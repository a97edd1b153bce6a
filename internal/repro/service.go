package repro

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/store"
)

// DefaultShare is the part of the VMs' time that reproductions may take.
const DefaultShare = 0.25

const (
	// Reproductions may run ahead by their share of this long, so that an early finding does not wait.
	lead = 8 * time.Minute
	// One that has run for this long gives way to those that have not, and so on.
	quantum = time.Minute
	// A finding that was not reproduced is tried again when it is seen again, this often in all.
	maxTries = 3
)

// Budget says how much of a campaign's VMs reproductions get.
type Budget struct {
	VMs   int
	Share float64
	// Duration is the campaign's, or zero if it has no set end.
	Duration time.Duration
	// Borrow idles one of the campaign's VMs, so that a trial's takes its place.
	Borrow func() (giveBack func())
	// Fleet, if set, lets one node of many reproduce a finding.
	Fleet interface {
		Claim(id string) bool
		Release(id string)
	}
}

// allowed returns the VM time that may have been used when a campaign has run for a while.
func (b Budget) allowed(elapsed time.Duration) time.Duration {
	if elapsed += lead; b.Duration > 0 {
		elapsed = min(elapsed, b.Duration)
	}
	return time.Duration(float64(elapsed) * b.Share * float64(b.VMs))
}

func (b Budget) atOnce() int { return int(math.Ceil(b.Share * float64(b.VMs))) }

// Service reproduces findings beside a campaign.
type Service struct {
	*Reproducer
	ctx  context.Context
	note func(string)
	// tasks has a goroutine for each of turns.
	tasks sync.WaitGroup

	mu      sync.Mutex
	budget  Budget
	started time.Time
	spent   time.Duration
	// unlimited is set once the campaign is over.
	unlimited bool
	turns     []*turn
}

type turn struct {
	*Service
	id      string
	spent   time.Duration
	granted chan struct{}
	waiting bool
	// While it has a VM: since when, and what returns it.
	since    time.Time
	giveBack func()
}

// Serve returns a service that works until ctx ends. It tells note of reproductions that end in an error.
func (r *Reproducer) Serve(ctx context.Context, budget Budget, note func(string)) *Service {
	s := &Service{Reproducer: r, ctx: ctx, note: note, budget: budget, started: r.Now()}
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				s.change(func() {})
			case <-ctx.Done():
				return
			}
		}
	}()
	return s
}

// Add takes a finding on, unless it has been dealt with. It does not wait.
func (s *Service) Add(id string) {
	stored, err := s.Store.Reproduction(id)
	if err != nil || isOver(stored) {
		return // the campaign will say if the store fails
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Finish may be waiting already.
	if s.ctx.Err() != nil || s.unlimited || slices.ContainsFunc(s.turns, func(t *turn) bool { return t.id == id }) {
		return
	}
	t := &turn{Service: s, id: id, granted: make(chan struct{}, 1), spent: time.Duration(stored.Seconds * float64(time.Second))}
	s.turns = append(s.turns, t)
	s.tasks.Go(func() {
		if err := t.work(); err != nil && s.ctx.Err() == nil && !errors.Is(err, ErrBusy) {
			s.note(fmt.Sprintf("Finding %s cannot be reproduced: %v", id, err))
		}
		s.change(func() {
			t.release()
			s.turns = slices.DeleteFunc(s.turns, func(other *turn) bool { return other == t })
		})
	})
}

// work claims a finding only when it has a VM for it, and takes no lock before, so that another node's result can be stored.
func (t *turn) work() error {
	if fleet := t.budget.Fleet; fleet != nil {
		if err := t.Wait(t.ctx); err != nil {
			return err
		}
		if stored, err := t.Store.Reproduction(t.id); err != nil || isOver(stored) || !fleet.Claim(t.id) {
			return err
		}
		defer fleet.Release(t.id)
	}
	return t.Reproduce(t.ctx, t.id, t)
}

func isOver(r store.Reproduction) bool {
	return r.State == store.Done || r.State == store.Cancelled || r.Tries >= maxTries
}

// Finish gives the reproductions all VMs, and waits for them to end, which they do at once if ctx has.
func (s *Service) Finish() {
	s.change(func() { s.unlimited = true })
	s.tasks.Wait()
}

// Spent returns the VM time that reproductions have taken.
func (s *Service) Spent() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spent
}

// Wait implements Turn.
func (t *turn) Wait(ctx context.Context) error {
	t.change(func() {
		t.release()
		t.waiting = true
	})
	select {
	case <-t.granted:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *turn) release() {
	if t.giveBack != nil {
		took := t.Now().Sub(t.since)
		t.spent += took
		t.Service.spent += took
		t.giveBack()
		t.giveBack = nil
	}
}

// change does something under the lock, and then hands out the VMs that the budget allows.
func (s *Service) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	free := s.budget.VMs
	if !s.unlimited {
		if free = s.budget.atOnce(); s.spent >= s.budget.allowed(s.Now().Sub(s.started)) {
			return
		}
	}
	var waiting []*turn
	for _, t := range s.turns {
		if t.giveBack != nil {
			free--
		} else if t.waiting {
			waiting = append(waiting, t)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *turn) int { return cmp.Compare(a.spent/quantum, b.spent/quantum) })
	for _, t := range waiting[:max(0, min(free, len(waiting)))] {
		t.waiting, t.since, t.giveBack = false, s.Now(), s.budget.Borrow()
		select {
		case t.granted <- struct{}{}:
		default: // it stopped waiting, and will not take the last either
		}
	}
}
