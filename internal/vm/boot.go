package vm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A distribution's kernel with KASAN, emulated on a busy host, needs minutes.
const bootTimeout = 5 * time.Minute

// The executor's lines; see guest/executor/base.c.
var (
	channelLine = regexp.MustCompile(`quern-guest: channel at frame (\d+)`)
	fatalLine   = regexp.MustCompile(`quern-guest: fatal: (.*)`)
)

// BootError is the error for a boot that the kernel, rather than QEMU, has failed.
type BootError struct{ error }

func (e BootError) Unwrap() error { return e.error }

// booted is a VM whose executor is ready.
type booted struct {
	*qemu
	*channel
	accel Accel
	// frame is the channel's first page.
	frame uint32
	mover mover
}

func (p *Pool) attach(q *qemu, accel Accel, frame uint32) (*booted, error) {
	c, err := openChannel(q.ram, frame)
	if err != nil {
		return nil, err
	}
	vm := &booted{qemu: q, channel: c, accel: accel, frame: frame}
	c.TextStart = p.textStart
	vm.mover, c.TextEnd = newMover(p.textEnd, p.cfg.Modules, q.modules)
	return vm, nil
}

func (p *Pool) newConsole(id int) *console {
	return &console{name: fmt.Sprintf("vm%d", id), debug: p.cfg.Debug}
}

func (p *Pool) boot(ctx context.Context, id int, accel Accel) (*booted, error) {
	q, ready, err := p.bootUntil(ctx, p.newConsole(id), accel, p.initramfs, channelLine)
	if err != nil {
		return nil, err
	}
	frame, _ := strconv.ParseUint(ready[1], 10, 32) // too large a one is no channel
	vm, err := p.attach(q, accel, uint32(frame))
	if err != nil {
		q.close()
	}
	return vm, err
}

// bootUntil starts a VM and waits for a console line, whose groups it returns.
func (p *Pool) bootUntil(ctx context.Context, con *console, accel Accel, initramfs string, ready *regexp.Regexp) (*qemu, []string, error) {
	matches := make(chan []string, 1)
	var panicked atomic.Bool
	modules := &loading{placed: Placement{}}
	con.watch = func(line []byte) bool {
		modules.watch(line)
		if ready.Match(line) && len(matches) == 0 {
			matches <- ready.FindStringSubmatch(string(line))
		}
		if bytes.Contains(line, []byte("Kernel panic")) || bytes.Contains(line, []byte("PANIC: early exception")) {
			panicked.Store(true)
		}
		return false
	}
	q, err := p.cfg.start(accel, initramfs, con)
	if err != nil {
		return nil, nil, err
	}
	start := time.Now()
	check := time.NewTicker(time.Second)
	defer check.Stop()
	for err == nil {
		select {
		case m := <-matches:
			if q.modules, err = modules.result(p.cfg.Modules); err == nil {
				return q, m, nil
			}
		case <-ctx.Done():
			err = ctx.Err()
		case <-q.exited:
			err = p.bootError(con.text(), panicked.Load(), "QEMU ended ("+q.status.String()+")")
			if q.explainExit().Cause == job.Reset {
				err = BootError{err}
			} else {
				err = brokenError{err}
			}
		case <-check.C:
			// An early panic halts the machine instead of resetting it.
			if time.Since(start) > bootTimeout || panicked.Load() && con.isDone(start, time.Second) {
				err = BootError{p.bootError(con.text(), panicked.Load(), fmt.Sprintf("nothing happened in %v", bootTimeout))}
			}
		}
	}
	q.close()
	// Its console has ended, so nothing else reads or writes the failure.
	if modules.failure != nil {
		err = BootError{modules.failure}
	}
	return nil, nil, cmp.Or(refusedHardware(con.text()), err)
}

func (p *Pool) bootError(log []byte, panicked bool, otherwise string) error {
	const context, shown = 3, 70
	lines := slices.Collect(bytes.Lines(log))
	from := max(0, len(lines)-shown)
	if first := slices.IndexFunc(lines, p.cfg.IsReport); first >= 0 && panicked {
		from = max(0, first-context)
	}
	excerpt := Printable(string(bytes.TrimSpace(bytes.Join(lines[from:min(from+shown, len(lines))], nil))))
	if m := fatalLine.FindSubmatch(log); m != nil {
		return userinput.Errorf("%s: the executor cannot run on this kernel: %s", p.cfg.Kernel.Dir, Printable(string(m[1])))
	}
	if panicked {
		return userinput.Errorf("%s: the kernel panics while it boots:\n%s", p.cfg.Kernel.Dir, excerpt)
	}
	if excerpt == "" {
		return fmt.Errorf("the VM did not boot: %s, and it printed nothing", otherwise)
	}
	return fmt.Errorf("the VM did not boot: %s, after printing:\n%s", otherwise, excerpt)
}
