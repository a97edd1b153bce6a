package ledger

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, terms Terms) *Ledger {
	terms.Store, terms.Kernel, terms.Now = must(store.Create(t.TempDir())), store.Kernel{BuildID: "1"}, time.Now
	terms.Lease = must(terms.Store.Lease(store.Fuzz))
	t.Cleanup(func() { must(0, errors.Join(terms.Lease.Close(), terms.Store.Close())) })
	return must(Open(terms))
}

func wait(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestTheDurationCountsFromBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ticks := open(t, Terms{Limits: Limits{Duration: 35 * time.Second}}), 0
		err := l.Run(t.Context(), wait, func(ctx context.Context) error {
			time.Sleep(time.Hour)
			l.Begin()
			return l.Every(ctx, 10*time.Second, func() error { ticks++; return nil })
		})
		time.Sleep(time.Hour)
		if got := l.Totals(); err != nil || got.Seconds != 35 || !got.Over || ticks != 3 {
			t.Errorf("got %+v after %d ticks, %v", got, ticks, err)
		}
	})
}

func TestALimitStopsTasksUnlessTheyDrain(t *testing.T) {
	for _, drains := range []bool{false, true} {
		l := open(t, Terms{Limits: Limits{Programs: 2}})
		l.Drains = drains
		must(0, l.Run(t.Context(), func(ctx context.Context) error {
			if l.Ran(1, 5); ctx.Err() != nil {
				t.Error("it stopped early")
			}
			l.Ran(1, 5)
			if <-l.Ended(); drains != (ctx.Err() == nil) || l.Totals().Calls != 10 {
				t.Errorf("with drains %t: %v, %+v", drains, ctx.Err(), l.Totals())
			}
			return nil
		}))
	}
}

func TestAFailureIsKeptEvenAfterALimit(t *testing.T) {
	l, full := open(t, Terms{}), errors.New("the disk is full")
	l.Drains = true
	if err := l.Run(t.Context(), wait, func(context.Context) error { l.End(); return full }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
}

func TestFindingsAreCountedOnceAndImprecisionIsNoLimit(t *testing.T) {
	var firsts []bool
	var notes []string
	l := open(t, Terms{
		Limits: Limits{Findings: 2}, Suppressions: must(finding.NewSuppressions([]string{"known"})),
		Found: func(f Found) { firsts = append(firsts, f.First) }, Note: func(text string) { notes = append(notes, text) },
	})
	must(0, l.Run(t.Context(), func(ctx context.Context) error {
		l.Announce(finding.New(finding.Imprecise, "rejects"), finding.Report{}, true)
		l.Lost(&job.Outage{Cause: job.Planned})
		for _, title := range []string{"one", "known", "one", "two"} {
			if ctx.Err() != nil {
				t.Errorf("it ended before %q", title)
			}
			must(0, l.File(store.Sighting{Kernel: l.terms.Kernel, Report: finding.Report{Title: title}}))
		}
		return wait(ctx)
	}))
	got := l.Totals()
	if !slices.Equal(firsts, []bool{true, true, false, true}) || len(got.Findings) != 3 || got.Suppressed != 1 || got.Reboots != 1 || got.Crashes+len(notes) != 0 {
		t.Errorf("got %+v, %v, %q", got, firsts, notes)
	}
}
