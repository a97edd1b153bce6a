// Package watch stands between a search and its VMs, and notes what passes: the state of each VM, why they restart,
// and how each call fares. No search knows of it.
package watch

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/status"
)

const (
	// What happened this long ago counts half in a recent share.
	halfLife = 10 * time.Minute
	// Titles come from the guest.
	maxReasons = 200
)

// Watch is safe for concurrent use.
type Watch struct {
	now func() time.Time
	// census is nil for a search that counts blocks itself.
	census *cover.Census

	mu       sync.Mutex
	places   []*place
	restarts map[status.Reason]*restart
	// recent is the VMs' time up to faded, the older the less.
	recent float64
	faded  time.Time
}

type restart struct {
	status.Restart
	recent float64
	// lead is how far Call is ahead of all others together, by the vote of Boyer and Moore.
	lead int
}

// New counts blocks too if it is given a census.
func New(now func() time.Time, census *cover.Census) *Watch {
	return &Watch{now: now, census: census, restarts: map[status.Reason]*restart{}, faded: now()}
}

// Runner returns r under watch.
func (w *Watch) Runner(r job.Runner) job.Runner { return runner{w, r} }

type runner struct {
	watch *Watch
	inner job.Runner
}

func (r runner) Run(ctx context.Context, connect func(vm int) job.Client) error {
	var mu sync.Mutex
	var taken []*place
	err := r.inner.Run(ctx, func(vm int) job.Client {
		mu.Lock()
		defer mu.Unlock()
		p := r.watch.take(vm)
		taken = append(taken, p)
		return client{p, connect(vm)}
	})
	for _, p := range taken {
		p.stop()
	}
	return err
}

// take returns the first free place from a number on, since searches that start VMs one by one call each of them 0.
func (w *Watch) take(number int) *place {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fade()
	for ; ; number++ {
		for len(w.places) <= number {
			w.places = append(w.places, newPlace(w, len(w.places)))
		}
		if p := w.places[number]; p.start() {
			return p
		}
	}
}

// fade needs the lock.
func (w *Watch) fade() {
	now := w.now()
	passed := now.Sub(w.faded).Seconds()
	left := math.Exp2(-passed / halfLife.Seconds())
	w.recent, w.faded = w.recent*left, now
	for _, p := range w.places {
		if p.describe(now).State != status.Stopped {
			w.recent += (1 - left) * halfLife.Seconds() / math.Ln2
		}
	}
	for _, r := range w.restarts {
		r.recent *= left
	}
}

func (w *Watch) restarted(why status.Reason, call string, lost time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fade(); w.restarts[why] == nil && len(w.restarts) >= maxReasons {
		least := slices.MinFunc(slices.Collect(maps.Values(w.restarts)), func(a, b *restart) int { return cmp.Compare(a.recent, b.recent) })
		delete(w.restarts, least.Reason)
	}
	r := cmp.Or(w.restarts[why], &restart{Restart: status.Restart{Reason: why}})
	w.restarts[why] = r
	r.Count, r.Seconds, r.recent = r.Count+1, r.Seconds+lost.Seconds(), r.recent+lost.Seconds()
	if r.lead == 0 {
		r.Call = call
	}
	if r.lead--; r.Call == call {
		r.lead += 2
	}
}

// Describe fills in the VMs, the restarts and the endings.
func (w *Watch) Describe(s *status.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fade()
	s.VMs, s.Restarts, s.Endings = []status.VM{}, []status.Restart{}, map[string]uint64{}
	for _, p := range w.places {
		s.VMs = append(s.VMs, p.describe(w.faded))
		p.addEndings(s.Endings)
	}
	// Those after the pool's own were for one experiment each.
	if slices.ContainsFunc(s.VMs, func(vm status.VM) bool { return vm.State != status.Stopped }) {
		s.VMs = slices.DeleteFunc(s.VMs, func(vm status.VM) bool { return vm.State == status.Stopped })
	}
	for _, r := range w.restarts {
		one := r.Restart
		// A lead of half means that the call was in three of four.
		if one.Share = min(r.recent/max(w.recent, 1), 1); 2*r.lead < r.Count {
			one.Call = ""
		}
		s.Restarts = append(s.Restarts, one)
	}
	slices.SortFunc(s.Restarts, func(a, b status.Restart) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.Text, b.Text))
	})
}

// Calls returns those that have been made, by name.
func (w *Watch) Calls() map[string]status.Call {
	w.mu.Lock()
	places := slices.Clone(w.places)
	w.mu.Unlock()
	tallies := map[string]*tally{}
	for _, p := range places {
		p.addCalls(tallies)
	}
	calls := map[string]status.Call{}
	for name, t := range tallies {
		calls[name] = t.call(name)
	}
	return calls
}
