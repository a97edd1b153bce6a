package vm_test

import (
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// BenchmarkJobs times what the executor adds to calls that cost almost nothing.
func BenchmarkJobs(b *testing.B) {
	m := start(b, vmtest.Config(b))
	for _, c := range []struct {
		name, text string
		vary       func(j *job.Job, i int)
	}{
		{name: "one call", text: "getpid()"},
		{name: "ten calls", text: strings.Repeat("getpid()\n", 10)},
		{name: "blocked", text: "pause()\ngetpid()"},
		{name: "async", text: "getpid() (async)\ngetpid()"},
		{name: "IPC", text: "msgget(0x1, 0x600)"},
		{name: "network", text: "r0 = socket(0x2, 0x2, 0x0)\nioctl$interface(r0, 0x8914, &AUTO='lo'/40)"},
		{name: "netlink", text: "r0 = socket(0x10, 0x3, 0x0)\nwrite(r0, &AUTO=" + getLink + ", AUTO)"},
		{name: "image", text: `syz_mount_image(&AUTO='ext4\x00', &AUTO='./m\x00', 0x0, &AUTO='\x00', 0x1, AUTO, ` + imageText(ext4Image(b)) + ")"},
		{name: "ring", text: "syz_io_uring_setup(0x4, &AUTO, &AUTO, &AUTO, &AUTO)"},
		{"comparisons in turn", "getpid()", func(j *job.Job, i int) { j.Collect = job.Collect(i % 2) }},
		{"fresh worker", "getpid()", func(j *job.Job, _ int) { fresh(j) }},
		{"fresh VM", "getpid()", func(j *job.Job, _ int) { j.Isolation = job.FreshVM }},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := newJob(b, c.text).Prog
			// The second VM is the one that later ones are copies of.
			m.runAll(b, &job.Job{Prog: p}, &job.Job{Prog: p, Isolation: job.FreshVM})
			b.ResetTimer()
			jobs := make([]*job.Job, b.N)
			for i := range jobs {
				if jobs[i] = (&job.Job{Prog: p}); c.vary != nil {
					c.vary(jobs[i], i)
				}
			}
			m.runAll(b, jobs...)
		})
	}
	m.takeOutages()
}
