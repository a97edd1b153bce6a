// Package ledger is the frame of every search: its limits, its clock, its totals, and the filing of its findings.
// A search only says what to run, and what it has seen.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
)

// Limits end a search at the first that is not zero. They count from Begin.
type Limits struct {
	Duration time.Duration
	Programs uint64
	// Findings does not count the verifier's imprecision, of which every kernel has some.
	Findings int
}

// Span says how long that is, as part of a sentence.
func (l Limits) Span() string {
	var limits []string
	if l.Duration > 0 {
		limits = append(limits, l.Duration.String())
	}
	if l.Programs > 0 {
		limits = append(limits, english.Plural(int(l.Programs), "program", ""))
	}
	if l.Findings > 0 {
		limits = append(limits, english.Plural(l.Findings, "finding", ""))
	}
	if len(limits) == 0 {
		return "until Ctrl-C"
	}
	return "for " + strings.Join(limits, " or ")
}

// Terms are what every search is given.
type Terms struct {
	Limits
	Seed  uint64
	Store *store.Store
	Lease *store.Lease
	// Kernel and Machine are what its VMs run.
	Kernel       store.Kernel
	Machine      store.Machine
	Suppressions finding.Suppressions
	Now          func() time.Time
	Note         func(string)
	// Found, if set, hears of each sighting once it is stored, from any goroutine.
	Found func(Found)
}

// Totals are of one search, and not of earlier ones in its work directory.
type Totals struct {
	store.Effort
	// Findings has the first sighting of each, without its report.
	Findings []Found `json:"findings"`
	Crashes  int     `json:"crashes"`
	Reboots  int     `json:"reboots"`
	// Suppressed sightings were not stored.
	Suppressed int  `json:"suppressed"`
	Over       bool `json:"-"`
}

// Ledger is safe for concurrent use.
type Ledger struct {
	// Record is the search's own part of the store.
	Record *store.Campaign
	// Drains says that a limit only closes Ended, so that tasks can finish what they have. It is set before Run.
	Drains bool

	terms Terms
	ended chan struct{}

	mu              sync.Mutex
	totals          Totals
	began, finished time.Time
	timer           *time.Timer
	cancel          context.CancelFunc
	isEnding        bool
	failure         error
}

// Open records the start of a search.
func Open(t Terms) (*Ledger, error) {
	record, err := t.Lease.Begin(t.Kernel, t.Seed, t.Now())
	return &Ledger{Record: record, terms: t, ended: make(chan struct{}), cancel: func() {}, totals: Totals{Findings: []Found{}}}, err
}

// Task is a part of a search that runs until its context ends.
type Task func(context.Context) error

// Run returns once all tasks have. A limit, the end of ctx and the first failure stop them; only the last is an error.
func (l *Ledger) Run(ctx context.Context, tasks ...Task) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.locked(func() {
		if l.cancel = cancel; l.isEnding {
			l.end()
		}
	})
	var all sync.WaitGroup
	for _, task := range tasks {
		all.Go(func() {
			if err := task(ctx); ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
				l.Fail(err)
			}
		})
	}
	all.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.finished = l.terms.Now(); l.timer != nil {
		l.timer.Stop()
	}
	return l.failure
}

// Begin starts the clock, once there is a VM to work with.
func (l *Ledger) Begin() {
	l.locked(func() {
		if l.began = l.terms.Now(); l.terms.Duration > 0 {
			l.timer = time.AfterFunc(l.terms.Duration, l.End)
		}
	})
}

// Every calls do at an interval until the search ends, or that fails.
func (l *Ledger) Every(ctx context.Context, interval time.Duration, do func() error) (err error) {
	for ticks := time.Tick(interval); err == nil; {
		select {
		case <-ticks:
			err = do()
		case <-l.ended:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// End ends the search as a limit does.
func (l *Ledger) End() { l.locked(l.end) }

func (l *Ledger) end() {
	if !l.isEnding {
		l.isEnding = true
		close(l.ended)
	}
	if !l.Drains {
		l.cancel()
	}
}

// Ended is closed at a limit or a failure.
func (l *Ledger) Ended() <-chan struct{} { return l.ended }

// Fail ends the search with an error that is not nil, even if it is ending already.
func (l *Ledger) Fail(err error) {
	if err != nil {
		l.locked(func() {
			l.failure = cmp.Or(l.failure, err)
			l.end()
			l.cancel()
		})
	}
}

// Ran adds to the effort.
func (l *Ledger) Ran(programs, calls uint64) {
	l.locked(func() {
		t := &l.totals
		if t.Programs, t.Calls = t.Programs+programs, t.Calls+calls; l.terms.Programs > 0 && t.Programs >= l.terms.Programs {
			l.end()
		}
	})
}

// Elapsed is zero until Begin.
func (l *Ledger) Elapsed() (d time.Duration) {
	l.locked(func() { d = l.elapsed() })
	return d
}

func (l *Ledger) elapsed() time.Duration {
	switch {
	case l.began.IsZero():
		return 0
	case l.finished.IsZero():
		return l.terms.Now().Sub(l.began)
	}
	return l.finished.Sub(l.began)
}

// Totals returns a copy.
func (l *Ledger) Totals() (t Totals) {
	l.locked(func() {
		t = l.totals
		t.Findings, t.Seconds, t.Over = slices.Clone(t.Findings), l.elapsed().Seconds(), !l.finished.IsZero()
	})
	return t
}

func (l *Ledger) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}
