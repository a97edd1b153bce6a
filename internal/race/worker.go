package race

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/quern-fuzz/quern/internal/race/lab"
)

// A worker is the goroutine of one VM.
type worker struct {
	*Campaign
	*rand.Rand
	machine *lab.Machine
	// The stages that it is for.
	inputs, schedules bool
}

// charge also settles the turns. Scheduling gets four times the time of inputs while the queue is rich, and else half.
func (c *Campaign) charge(a activity, took time.Duration) {
	const mostCredit = 5 * time.Second
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.stats.Time[a] += took.Seconds(); {
	case a == scheduling || a == replaying:
		c.credit = max(c.credit-took, -mostCredit)
	case a == makingInputs && c.queue.isRich():
		c.credit = min(c.credit+4*took, mostCredit)
	case a == makingInputs:
		c.credit = min(c.credit+took/2, mostCredit)
	}
}

// step does one piece of work: the first kind that has some, and has not had its share of the time.
func (w *worker) step(ctx context.Context) error {
	role := w.role()
	w.mu.Lock()
	off, spent, total := w.cfg.Off, w.stats.Time, w.ledger.Elapsed().Seconds()*float64(w.cfg.VMs)
	mayMake := !off[Inputs] && role != Scheduling
	maySchedule := !off[Scheduling] && role != Inputs && (w.schedules || !mayMake)
	inTurn := !mayMake || !w.inputs || w.queue.isCrowded() || w.credit > 0
	choices := []struct {
		activity
		may bool
		do  func(context.Context) (bool, error)
	}{
		{reproducing, spent[reproducing] < w.cfg.ReproShare*total, w.reproduce},
		{replaying, maySchedule && inTurn && spent[replaying] < historyShare*total, w.scheduleWithHistory},
		{scheduling, maySchedule && inTurn, w.schedule},
		{makingInputs, mayMake, w.makeInputs},
		{replaying, maySchedule, w.scheduleWithHistory},
	}
	w.mu.Unlock()
	for _, choice := range choices {
		if !choice.may {
			continue
		}
		start := time.Now()
		worked, err := choice.do(ctx)
		w.charge(choice.activity, time.Since(start))
		if worked || err != nil {
			return err
		}
	}
	w.mu.Lock()
	if w.queue.pending == 0 && w.cfg.Fleet == nil {
		w.ledger.End() // nothing makes inputs, and all is done
	}
	w.mu.Unlock()
	time.Sleep(idleNap)
	return nil
}
