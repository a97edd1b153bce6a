package vm

import (
	"bytes"
	"context"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
)

const (
	// A report that does not end in a panic is over when the console has been quiet this long.
	reportQuiet = 2 * time.Second
	reportLimit = 30 * time.Second
)

func (q *qemu) drainConsole(ctx context.Context, quiet time.Duration) {
	start := time.Now()
	for ctx.Err() == nil && !q.hasExited() && !q.console.isDone(start, quiet) && time.Since(start) < reportLimit {
		time.Sleep(maxPoll)
	}
}

// dumpStacks makes a silent kernel say what each CPU is doing, and which tasks are blocked.
func (q *qemu) dumpStacks(ctx context.Context, quiet time.Duration) {
	q.console.keep()
	for _, key := range []byte("lw") {
		q.sysRq(key)
		q.drainConsole(ctx, quiet)
	}
	if !bytes.Contains(q.console.text(), []byte("sysrq: Show")) {
		_ = q.monitor.do("inject-nmi", arguments{}) // a QEMU that has gone has nothing to tell
		q.drainConsole(ctx, quiet)
	}
}

// explainExit says why QEMU ended with no report.
func (q *qemu) explainExit() *job.Outage {
	if !q.status.Success() {
		return &job.Outage{Cause: job.Broken, Detail: "QEMU ended (" + q.status.String() + ")"}
	}
	// QEMU's status is also success when it is asked to end.
	if bytes.Contains(q.console.text(), []byte(": terminating on signal")) {
		return &job.Outage{Cause: job.Broken, Detail: "QEMU was ended by a signal"}
	}
	return &job.Outage{Cause: job.Reset, Detail: "the VM reset itself"}
}
