package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/job"
)

// The launcher's lines; see guest/launcher.
var (
	readyLine    = regexp.MustCompile(`quern-guest: the reproducer is ready`)
	survivedLine = regexp.MustCompile(`quern-guest: the kernel has survived`)
)

// Standalone is a C program that needs no executor.
type Standalone struct {
	Source []byte
	// Timeout is how long it may run before it is killed; by default 10 s. Linger is how long the
	// kernel then has to report. Both are rounded down to seconds.
	Timeout, Linger time.Duration
}

// Ran is what a standalone program did.
type Ran struct {
	// Log is the console since the program started.
	Log []byte
	// Outage is nil if the kernel survived.
	Outage *job.Outage
}

// Initramfs compiles a standalone program into an initramfs that runs it.
func Initramfs(ctx context.Context, source []byte) ([]byte, error) {
	dir, err := cachedir.Path("guest")
	if err != nil {
		return nil, err
	}
	return guest.Standalone(ctx, dir, source)
}

// Settle returns the accelerator, booting a VM if only that can tell.
func (p *Pool) Settle(ctx context.Context) (Accel, error) {
	accel := p.Accel()
	if accel == Auto {
		accel = p.cfg.Accel
	}
	if accel == Auto {
		accel = KnownAccel(p.cfg.QEMU).Accel
	}
	if accel != Auto {
		return accel, nil
	}
	vm, err := p.first(ctx)
	if err != nil {
		return Auto, err
	}
	vm.close()
	return vm.accel, nil
}

// launch boots a VM, never a copy of one, whose launcher waits for a key to run the program.
func (p *Pool) launch(ctx context.Context, source []byte, cmdline string) (*qemu, error) {
	archive, err := Initramfs(ctx, source)
	if err != nil {
		return nil, err
	}
	accel, err := p.Settle(ctx)
	if err != nil {
		return nil, err
	}
	image, err := os.CreateTemp("", "quern-initramfs")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(image.Name()) }() // QEMU has read it
	_, err = image.Write(append(archive, p.moduleArchive...))
	if err := errors.Join(err, image.Close()); err != nil {
		return nil, err
	}
	held := *p
	held.cfg.Cmdline += " quern.hold=1" + cmdline
	q, _, err := held.bootUntil(ctx, &console{name: "repro", debug: p.cfg.Debug}, accel, image.Name(), readyLine)
	return q, err
}

// RunStandalone compiles a program and runs it in a VM that boots for it alone. It starts again if QEMU fails.
func (p *Pool) RunStandalone(ctx context.Context, s Standalone) (*Ran, error) {
	for failures := 1; ; failures++ {
		if ran, err := p.runStandalone(ctx, s); !errors.As(err, &brokenError{}) || failures == maxFailedBoots {
			return ran, err
		}
	}
}

func (p *Pool) runStandalone(ctx context.Context, s Standalone) (*Ran, error) {
	s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
	q, err := p.launch(ctx, s.Source, fmt.Sprintf(" quern.timeout=%d quern.linger=%d", s.Timeout/time.Second, s.Linger/time.Second))
	if err != nil {
		return nil, err
	}
	defer q.close()
	reported, survived := make(chan struct{}), make(chan struct{})
	report, survive := sync.OnceFunc(func() { close(reported) }), sync.OnceFunc(func() { close(survived) })
	q.console.restart(func(line []byte) bool {
		if survivedLine.Match(line) {
			survive()
		}
		isReport := p.cfg.IsReport(line)
		if isReport {
			report()
		}
		return isReport
	})
	if err := p.setBreakpoints(q); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(q.keys, "\n"); err != nil {
		return nil, err
	}

	ran := &Ran{}
	silent := false
	select {
	case <-time.After(s.Timeout + s.Linger + p.cfg.Silence):
		silent = true
	case <-survived:
	case <-reported:
	case <-q.exited:
	case <-ctx.Done():
	}
	// Read first: once QEMU has exited, all that it printed has been watched.
	exited := q.hasExited()
	select {
	case <-reported:
		q.drainConsole(ctx, reportQuiet)
		ran.Outage = &job.Outage{Cause: job.Reported}
	default:
		if exited {
			ran.Outage = q.explainExit()
		} else if silent {
			q.dumpStacks(ctx, reportQuiet)
			ran.Outage = &job.Outage{Cause: job.Silent, Detail: "the program did not end when it was killed"}
		}
	}
	if ran.Log = q.console.text(); ran.Outage != nil {
		if ran.Outage.Log = ran.Log; ran.Outage.Cause == job.Broken {
			return nil, brokenError{errors.New(ran.Outage.Detail)}
		}
	}
	return ran, ctx.Err()
}

// Hold boots a VM and stops it just before a standalone program starts. It tells ready the socket at
// which gdb can attach, and then copies the console until ctx ends or the debugger kills the VM. A
// panic does not end the VM.
func (p *Pool) Hold(ctx context.Context, source []byte, console io.Writer, ready func(socket string, modules Placement)) error {
	q, err := p.launch(ctx, source, " panic=0")
	if err != nil {
		return err
	}
	defer q.close()
	q.console.restart(func(line []byte) bool {
		_, _ = io.WriteString(console, Printable(string(line))+"\n") // as unchecked as other progress
		return false
	})
	if err := q.monitor.do("stop", arguments{}); err != nil {
		return err
	}
	dir, socket, err := q.serveDebugger()
	defer func() { _ = os.RemoveAll(dir) }() // it is only temporary
	if err == nil {
		_, err = io.WriteString(q.keys, "\n")
	}
	if err != nil {
		return err
	}
	ready(socket, q.modules)
	select {
	case <-ctx.Done():
	case <-q.exited:
	}
	return nil
}
