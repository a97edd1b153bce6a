// Package child runs the processes that benchmarks measure from outside.
package child

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/internal/vm"
)

// Process is a child that does not outlive Quern.
type Process struct {
	Cmd *exec.Cmd
	// Cmd has its state once Ended is closed.
	Ended chan struct{}
}

// Start sends the output to a new file. A fuzzer in turn has its QEMUs die with it.
func Start(log, name string, args ...string) (*Process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &Process{Cmd: exec.Command(name, args...), Ended: make(chan struct{})}
	p.Cmd.Stdout, p.Cmd.Stderr = output, output
	p.Cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	started := make(chan error)
	go func() {
		// The signal comes when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.Cmd.Start()
		if started <- err; err == nil {
			_ = p.Cmd.Wait() // the state says how
			close(p.Ended)
		}
	}()
	return p, <-started
}

// Stop kills the process and all that it has started, in whatever process group.
func (p *Process) Stop() {
	// Stopped, it starts no more.
	if p.Cmd.Process.Signal(syscall.SIGSTOP) == nil {
		for _, member := range Family(p.Cmd.Process.Pid) {
			_ = syscall.Kill(member.PID, syscall.SIGKILL) // it may have ended
		}
		_ = p.Cmd.Process.Kill() // likewise
	}
	<-p.Ended
}

// Family returns a process and its descendants.
func Family(root int) []procfs.ProcStat {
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

// LastLines returns the end of a log.
func LastLines(path string) string {
	text, _ := os.ReadFile(path) // it only adds to another error
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return vm.Printable(strings.Join(lines[max(0, len(lines)-10):], "\n"))
}
