package bench

import (
	"errors"
	"os"
	"runtime"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// pinToOneCore confines this process, and those that it starts, to the core that it is on.
func pinToOneCore() (unpin func(), err error) {
	var before, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, err
	}
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	stat, err := self.Stat()
	if err != nil {
		return nil, err
	}
	one.Set(int(stat.Processor))
	procs := runtime.GOMAXPROCS(1)
	unpin = func() {
		_ = setAffinity(&before) // the measurement is over
		runtime.GOMAXPROCS(procs)
	}
	if err := setAffinity(&one); err != nil {
		unpin()
		return nil, err
	}
	return unpin, nil
}

// A mask belongs to a thread, and one that has the old mask may start another at any time.
func setAffinity(mask *unix.CPUSet) error {
	done := map[int]bool{}
	for known := -1; known != len(done); {
		known = len(done)
		threads, err := procfs.AllThreads(os.Getpid())
		if err != nil {
			return err
		}
		for _, thread := range threads {
			if err := unix.SchedSetaffinity(thread.PID, mask); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			done[thread.PID] = true
		}
	}
	return nil
}

// cpuSeconds returns the time that this process and its children, living or not, have run.
func cpuSeconds() (float64, error) {
	const ticksPerSecond = 100
	all, err := procfs.AllProcs()
	self, ticks := os.Getpid(), 0
	for _, p := range all {
		// A process that has just ended has no status.
		if stat, err := p.Stat(); err == nil && (stat.PID == self || stat.PPID == self) {
			ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		}
	}
	return float64(ticks) / ticksPerSecond, err
}
