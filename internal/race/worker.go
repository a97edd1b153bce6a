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

// step does one piece of work: the first kind that has some, and has not had its share of the time.
func (w *worker) step(ctx context.Context) error {
	w.mu.Lock()
	off, spent, total := w.cfg.Off, w.stats.Time, w.elapsed().Seconds()*float64(w.cfg.VMs)
	mayMake, maySchedule := !off[Inputs], !off[Scheduling] && (w.schedules || off[Inputs])
	// Where the stages take turns, they share the time evenly while both have work.
	inTurn := !mayMake || !w.inputs || w.queue.isCrowded() || spent[scheduling]+spent[replaying] < spent[makingInputs]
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
		w.mu.Lock()
		spent[choice.activity] += time.Since(start).Seconds()
		w.mu.Unlock()
		if worked || err != nil {
			return err
		}
	}
	w.mu.Lock()
	if w.queue.pending == 0 {
		w.stop() // nothing makes inputs, and all is done
	}
	w.mu.Unlock()
	time.Sleep(idleNap)
	return nil
}
