package peer

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a child that does not outlive Quern.
type process struct {
	cmd *exec.Cmd
	// err is set once ended is closed.
	ended chan struct{}
	err   error
}

// start sends the output to a new file. The manager in turn has its QEMUs die with it.
func start(log, name string, args ...string) (*process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &process{cmd: exec.Command(name, args...), ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = output, output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	started := make(chan error)
	go func() {
		// The signal comes when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err == nil {
			p.err = p.cmd.Wait()
			close(p.ended)
		}
	}()
	return p, <-started
}

// stop kills the process and all that it has started, in whatever process group.
func (p *process) stop() {
	// Stopped, it starts no more.
	if p.cmd.Process.Signal(syscall.SIGSTOP) == nil {
		for _, member := range family(p.cmd.Process.Pid) {
			_ = syscall.Kill(member.PID, syscall.SIGKILL) // it may have ended
		}
		_ = p.cmd.Process.Kill() // likewise
	}
	<-p.ended
}

// family returns a process and its descendants.
func family(root int) []procfs.ProcStat {
	all, _ := procfs.AllProcs() // without /proc, there are none to be found
	var members []procfs.ProcStat
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		// A process that has just ended has no status.
		if stat, err := p.Stat(); err == nil && stat.PID == root {
			members = append(members, stat)
		} else if err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i].PID]...)
	}
	return members
}

// meter measures how much of the time this process and its descendants, living or not, have run.
type meter struct {
	since time.Time
	ticks int
}

func newMeter() meter {
	m := meter{since: time.Now()}
	for _, stat := range family(os.Getpid()) {
		m.ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
	}
	return m
}

func (m meter) share() float64 {
	const ticksPerSecond = 100
	now := newMeter()
	return float64(now.ticks-m.ticks) / ticksPerSecond / now.since.Sub(m.since).Seconds()
}
