package vm

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/wire"
)

// RAM above this much is mapped from 4 GB on, past the hole for devices.
const (
	lowRAM      = 2 << 30
	highRAMBase = 4 << 30
)

// qemu is one QEMU process.
type qemu struct {
	// file is the guest's RAM, and ram our mapping of it.
	file    *os.File
	ram     []byte
	monitor *monitor
	console *console
	keys    io.WriteCloser
	process *os.Process
	// modules is known once it has booted.
	modules Placement
	// exited is closed when the process has ended and its console is read to the end.
	exited chan struct{}
	status *os.ProcessState
}

func memoryFile(size int) (*os.File, error) {
	fd, err := unix.MemfdCreate("quern-guest-ram", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "guest RAM")
	if err = file.Truncate(int64(size)); err != nil {
		_ = file.Close() // nothing was written
		return nil, err
	}
	return file, nil
}

// start runs QEMU with more arguments than a person would need.
func (c *Config) start(accel Accel, initramfs string, con *console, more ...string) (_ *qemu, err error) {
	q := &qemu{console: con, exited: make(chan struct{})}
	defer func() {
		if err != nil {
			q.release()
			err = fmt.Errorf("starting QEMU: %w", err)
		}
	}()
	if q.file, err = memoryFile(c.MemoryMB << 20); err != nil {
		return nil, err
	}
	if q.ram, err = unix.Mmap(int(q.file.Fd()), 0, c.MemoryMB<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, err
	}
	var theirs *os.File
	if q.monitor, theirs, err = newMonitor(); err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := exec.Command(c.QEMU, slices.Concat(c.machine(accel, c.Kernel.Image, initramfs), c.harness(), more)...)
	// Our variables hold secrets. An old QEMU would give a sound card the host's microphone.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "QUERN_") }), "QEMU_AUDIO_DRV=none")
	cmd.ExtraFiles = []*os.File{q.file, theirs}
	cmd.Stdout, cmd.Stderr = con, con
	// In a group of its own, it does not get the terminal's Ctrl-C before we have stopped.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	con.echo(shellescape.QuoteCommand(cmd.Args))
	if q.keys, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	started := make(chan error)
	go q.supervise(cmd, started)
	return q, <-started
}

func (q *qemu) supervise(cmd *exec.Cmd, started chan<- error) {
	// The parent-death signal comes when the thread that forked ends, so that must outlive QEMU.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	q.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	_ = cmd.Wait() // the status says it all
	q.status = cmd.ProcessState
	q.console.flush()
	close(q.exited)
}

func (q *qemu) hasExited() bool {
	select {
	case <-q.exited:
		return true
	default:
		return false
	}
}

// kill ends the process. Its RAM can still be read.
func (q *qemu) kill() {
	_ = q.process.Kill() // it may have ended already
	<-q.exited
}

func (q *qemu) close() {
	q.kill()
	q.release()
}

// release frees what there is. None of it holds anything to lose.
func (q *qemu) release() {
	_ = unix.Munmap(q.ram)
	_ = q.file.Close()
	if q.monitor != nil {
		_ = q.monitor.conn.Close()
	}
}

func (q *qemu) sysRq(key byte) {
	_, _ = q.keys.Write([]byte{0x01, 'b', key}) // a QEMU that has gone has nothing to tell
}

// pageAt returns the page of ram that has a guest-physical frame number.
func pageAt(ram []byte, frame uint32) ([]byte, error) {
	at := uint64(frame) * wire.PageSize
	switch {
	case at >= highRAMBase:
		at -= highRAMBase - lowRAM
	case at >= lowRAM:
		at = uint64(len(ram))
	}
	if frame == 0 || at+wire.PageSize > uint64(len(ram)) {
		return nil, fmt.Errorf("%w: page frame %#x is not in its RAM", wire.ErrGarbled, frame)
	}
	return ram[at : at+wire.PageSize : at+wire.PageSize], nil
}
