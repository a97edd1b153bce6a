package bench

import (
	"errors"
	"os"
	"runtime"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// ThisCore stands for the core that the process is on.
const ThisCore = -1

// Pin confines this process, and those that it starts, to one core.
func Pin(core int) (unpin func(), err error) {
	var before, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, err
	}
	if core == ThisCore {
		self, err := procfs.Self()
		if err != nil {
			return nil, err
		}
		stat, err := self.Stat()
		if err != nil {
			return nil, err
		}
		core = int(stat.Processor)
	}
	if core < 0 || !before.IsSet(core) {
		return nil, userinput.Errorf("this process may not run on a core %d", core)
	}
	one.Set(core)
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
