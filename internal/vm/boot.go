package vm

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// A distribution's kernel with KASAN, emulated on a busy host, needs minutes.
const bootTimeout = 5 * time.Minute

// The executor's lines; see guest/executor/base.c.
var (
	channelLine = regexp.MustCompile(`quern-guest: channel at frame (\d+)`)
	fatalLine   = regexp.MustCompile(`quern-guest: fatal: (.*)`)
)

// booted is a VM whose executor is ready.
type booted struct {
	*qemu
	*channel
	accel Accel
}

func (p *Pool) boot(ctx context.Context, id int, accel Accel) (*booted, error) {
	frames := make(chan uint64, 1)
	var panicked atomic.Bool
	con := &console{name: fmt.Sprintf("vm%d", id), debug: p.cfg.Debug}
	con.watch = func(line []byte) bool {
		if m := channelLine.FindSubmatch(line); m != nil && len(frames) == 0 {
			frame, _ := strconv.ParseUint(string(m[1]), 10, 32) // too large a one is caught below
			frames <- frame
		}
		if bytes.Contains(line, []byte("Kernel panic")) || bytes.Contains(line, []byte("PANIC: early exception")) {
			panicked.Store(true)
		}
		return false
	}
	q, err := p.cfg.start(accel, p.initramfs, con)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	check := time.NewTicker(time.Second)
	defer check.Stop()
	for err == nil {
		select {
		case frame := <-frames:
			var c *channel
			if c, err = openChannel(q.ram, uint32(frame)); err == nil {
				c.TextStart, c.TextEnd = p.textStart, p.textEnd
				return &booted{q, c, accel}, nil
			}
		case <-ctx.Done():
			err = ctx.Err()
		case <-q.exited:
			err = p.bootError(con.text(), panicked.Load(), "QEMU ended ("+q.status.String()+")")
		case <-check.C:
			// An early panic halts the machine instead of resetting it.
			if time.Since(start) > bootTimeout || panicked.Load() && con.isDone(start, time.Second) {
				err = p.bootError(con.text(), panicked.Load(), fmt.Sprintf("nothing happened in %v", bootTimeout))
			}
		}
	}
	q.close()
	return nil, err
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
