package peer

import (
	"os"
	"time"

	"github.com/quern-fuzz/quern/internal/bench/child"
)

// meter measures how much of the time this process and its descendants, living or not, have run.
type meter struct {
	since time.Time
	ticks int
}

func newMeter() meter {
	m := meter{since: time.Now()}
	for _, stat := range child.Family(os.Getpid()) {
		m.ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
	}
	return m
}

func (m meter) share() float64 {
	const ticksPerSecond = 100
	now := newMeter()
	return float64(now.ticks-m.ticks) / ticksPerSecond / now.since.Sub(m.since).Seconds()
}
