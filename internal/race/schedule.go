package race

import (
	"cmp"
	"context"
	"slices"

	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
)

// newStackHistory is how many groups are replayed for a family that is known. A new one gets all that are kept.
const newStackHistory = 10

// schedule tries a task on the worker's VM as it is, which is enough for most pairs.
func (w *worker) schedule(ctx context.Context) (bool, error) {
	w.mu.Lock()
	t := w.queue.take(w.Rand)
	w.mu.Unlock()
	if t == nil {
		return false, nil
	}
	verdicts, err := w.attempt(ctx, w.machine, t)
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.queue.finish(t, func(i int) bool { return !verdicts[i].Seen && len(t.history) > 0 && !w.cfg.Off[History] })
	}
	return true, err
}

// scheduleWithHistory tries pairs that did not come back, on a clean VM that has run what came before them.
func (w *worker) scheduleWithHistory(ctx context.Context) (bool, error) {
	w.mu.Lock()
	t := w.queue.takeSecondChance()
	w.mu.Unlock()
	if t == nil {
		return false, nil
	}
	history := t.history
	if !slices.ContainsFunc(t.candidates, func(c candidate) bool { return c.NewFamily }) {
		history = history[max(0, len(history)-newStackHistory):]
	}
	return true, w.lab.With(ctx, func(ctx context.Context, m *lab.Machine) error {
		// The group runs once too, since a hold does not last for as long as its code takes to translate.
		if _, err := m.Run(ctx, append(lab.ParseHistory(w.cfg.Descriptions, history), t.group)...); err != nil {
			return err
		}
		verdicts, err := w.attempt(ctx, m, t)
		if err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.queue.finish(t, func(int) bool { return false })
		w.stats.Histories++
		for _, v := range verdicts {
			if v.Match != "" {
				w.stats.AfterHistory++
			}
		}
		return nil
	})
}

// scheduleAtOnce is the search without a queue, in which every group is scheduled. It gets the few of its pairs that have
// failed least; or, without back-off, all.
func (w *worker) scheduleAtOnce(ctx context.Context, t *task, pairs []pair.Pair) error {
	const few = 8
	w.mu.Lock()
	for _, p := range pairs {
		f, _ := w.queue.familyOf(p)
		if f.title != "" && !f.Confirmed && !slices.ContainsFunc(t.candidates, func(c candidate) bool { return c.family == f }) {
			t.candidates = append(t.candidates, candidate{Pair: p, family: f})
		}
	}
	if !w.cfg.Off[BackOff] {
		slices.SortFunc(t.candidates, func(a, b candidate) int {
			return cmp.Or(a.family.Failures-b.family.Failures, cmp.Compare(a.Gap, b.Gap))
		})
		t.candidates = t.candidates[:min(len(t.candidates), few)]
	}
	w.mu.Unlock()
	_, err := w.attempt(ctx, w.machine, t)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range t.candidates {
		if !c.family.Confirmed && err == nil {
			c.family.fail()
		}
	}
	return err
}

// attempt schedules a task's candidates, and files what meets. The pairs of those runs are queued in turn.
func (w *worker) attempt(ctx context.Context, m *lab.Machine, t *task) ([]lab.Verdict, error) {
	a := lab.Attempts{Group: t.group, Timeline: t.timeline, AnyOccurrence: w.cfg.Off[Occurrence]}
	for _, c := range t.candidates {
		a.Pairs = append(a.Pairs, c.Pair)
	}
	a.Each = func(trial lab.Trial, timeline pair.Timeline, pairs []pair.Pair) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stats.Attempts++
		w.collect(trial, timeline, pairs)
	}
	verdicts, meetings, err := a.Run(ctx, m)
	// What has met is filed even as the campaign ends.
	for _, meeting := range meetings {
		w.ledger.Fail(w.file(ctx, m, meeting))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, v := range verdicts {
		if w.stats.Candidates++; v.Match != "" {
			w.stats.Matches[v.Match]++
		}
	}
	return verdicts, err
}
