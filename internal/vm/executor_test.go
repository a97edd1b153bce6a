package vm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// None of these brings the VM down, so they share one.
func TestExecutor(t *testing.T) {
	cfg := vmtest.Config(t)
	// On a busy host too, only a runaway may time out.
	cfg.ProgramTimeout = 4 * time.Second
	m := start(t, cfg)
	for _, c := range []struct {
		name string
		test func(*testing.T, *machine)
	}{
		{"results", testResults},
		{"traces", testTraces},
		{"blocked calls", testBlockedCalls},
		{"clean-up", testCleanUp},
		{"retirement", testRetirement},
		{"refusals", testRefusals},
		{"faults", testFaults},
		{"comparisons", testComparisons},
		{"collisions", testCollisions},
		{"credentials", testCredentials},
		{"sequences", testSequences},
		{"runaways", testRunaways},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, m) })
	}
}

func testResults(t *testing.T, m *machine) {
	m.expect(t, job.Clean, `
		pipe(&AUTO=[<r0=>0x0, <r1=>0x0]) # x0300000004000000
		write(r1, &AUTO='hello', AUTO) # =5
		read(r0, &AUTO=""/9, AUTO) # =5 'hello
		r2 = open(&AUTO='missing\x00', 0x0, 0x0) # ENOENT
		close(r2) # EBADF
		close(r0/3+3)
		read(r0, &AUTO=""/9, AUTO) # =0
		write$at(0x1, 0x0, 0x0) # =0`)
	// Jobs that reach far into the queue, in a worker that lasts and in one that does not.
	const large = `
		pipe(&AUTO=[<r0=>0x0, <r1=>0x0])
		write(0x1, &AUTO='a'/900000, AUTO) # =900000
		write(r1, &AUTO='end', AUTO)
		read(r0, &AUTO=""/3, AUTO) # 'end`
	m.expect(t, job.Clean, large)
	m.expect(t, job.Retired, large+"\nprctl(0x4, 0x1)")
	if want := []job.Features{{Comparisons: true, Faults: true}}; !slices.Equal(m.boots, want) {
		t.Errorf("the boots had features %+v", m.boots)
	}
	if r := m.runAll(t, &job.Job{Prog: newJob(t, "getpid()").Prog, Sequences: []job.Sequence{{Calls: 1, CPU: 1}}})[0]; r.Ending != job.Invalid || r.Err == nil {
		t.Errorf("a job for a CPU that the VM lacks ended %s", r.Ending)
	}
}

func testTraces(t *testing.T, m *machine) {
	// Together these fill every buffer several times over.
	jobs := make([]*job.Job, 200)
	for i := range jobs {
		jobs[i] = newJob(t, "getuid()\nsocket(0x2, 0x1, 0x0) (rerun: 10)\ngetuid()\ngetpid()")
	}
	results := m.runAll(t, jobs...)
	getuid, same := results[0].Calls[2].Trace, 0
	for _, r := range results {
		if slices.Equal(r.Calls[0].Trace, getuid) || slices.Equal(r.Calls[2].Trace, getuid) {
			same++
		}
		if slices.Equal(r.Calls[3].Trace, getuid) || len(cover.Blocks(r.Calls[1].Trace)) < 50 || r.Calls[1].Status.Has(job.Overflowed) {
			t.Fatalf("getpid has the trace of getuid, or socket has %d PCs", len(r.Calls[1].Trace))
		}
	}
	if len(getuid) == 0 || same < len(jobs)*9/10 {
		t.Errorf("only %d jobs had the same %d PCs for getuid", same, len(getuid))
	}

	r := m.expect(t, job.Clean, "mmap(0x0, 0x1000000, 0x3, 0x8022, 0xffffffffffffffff, 0x0)\ngetuid()")
	if !r.Calls[0].Status.Has(job.Overflowed) || len(r.Calls[1].Trace) == 0 {
		t.Errorf("a huge trace has status %#x, and the next has %d PCs", r.Calls[0].Status, len(r.Calls[1].Trace))
	}
}

func testBlockedCalls(t *testing.T, m *machine) {
	worker := m.worker(t)
	r := m.expect(t, job.Clean, `
		pipe(&AUTO=[<r0=>0x0, <r1=>0x0])
		read(r0, &AUTO=""/4, AUTO) # blocked =2 'hi
		write(r1, &AUTO='hi', AUTO)
		read(r0, &AUTO=""/4, AUTO) # blocked EINTR
		pause() # blocked EINTR
		nanosleep$patient(&AUTO=[0x0, 0x1000000], 0x0)
		getpid()`)
	for i, c := range r.Calls {
		if len(c.Trace) == 0 {
			t.Errorf("call %d has no trace", i+1)
		}
	}
	// The kernel restarts FUTEX_WAIT_REQUEUE_PI after a signal.
	m.expect(t, job.Clean, "futex(&AUTO=0x0, 0x8b, 0x0, 0x0, &AUTO=0x0) # blocked EINTR")
	// More than there are threads.
	m.expect(t, job.Clean, strings.Repeat("pause() # blocked EINTR\n", 20)+"getpid()")
	if m.worker(t) != worker {
		t.Error("the worker was replaced")
	}
}

func testCleanUp(t *testing.T, m *machine) {
	worker := m.worker(t)
	// Each program would go differently the second time if something were left.
	for _, text := range []string{
		`eventfd2(0x0, 0x0) # =3
		dup2(0x3, 0xc8)
		close(0x0)
		fcntl(0xc7, 0x1, 0x0) # EBADF
		dup2(0x3, 0xc7)`,

		`mkdir(&AUTO='a\x00', 0x1ff)
		mkdir(&AUTO='a/b\x00', 0x0)
		open(&AUTO='a/b/c\x00', 0xc2, 0x0)
		open(&AUTO='d\x00', 0xc2, 0x0)
		umask(0x3f) # =0
		chdir(&AUTO='a\x00')`,

		`getxattr(&AUTO='.\x00', &AUTO='user.a\x00', &AUTO=""/4, AUTO) # ENODATA
		setxattr(&AUTO='.\x00', &AUTO='user.a\x00', &AUTO='b', AUTO, 0x0)`,

		`pipe(&AUTO=[<r0=>0x0, <r1=>0x0])
		write$at(r1, 0x200000100000, 0x2)
		write$at(r1, 0x200000101000, 0x2)
		read(r0, &(0x7f0000101000)=""/4, 0x4) # =4 x00000000
		write(r1, &(0x7f0000100000)='ab', 0x2)
		read(r0, &(0x7f0000101000)=""/4, 0x4) # 'ab
		munmap(0x200000100000, 0x1000)
		mprotect(0x200000101000, 0x1000, 0x0)
		write(r1, &(0x7f0000100000)='ab', 0x2) # EFAULT
		mmap(0x10000000, 0x1000, 0x3, 0x100022, 0xffffffffffffffff, 0x0) # =0x10000000
		r2 = mmap(0x0, 0x1000, 0x3, 0x22, 0xffffffffffffffff, 0x0)
		mprotect(r2, 0x1000, 0x1)`,

		`msgget(0x1, 0x600)
		semget(0x1, 0x1, 0x600)
		shmget(0x1, 0x1000, 0x600)
		mq_open(&AUTO='queue\x00', 0xc2, 0x180, 0x0)`,

		`rt_sigpending(&AUTO=""/8, AUTO) # x0000000000000000
		r0 = getpid()
		kill(r0, 0xa)
		rt_sigpending(&AUTO=""/8, AUTO) # x0002000000000000`,

		// Two of these contexts are more than the system allows.
		`io_setup(0x9000, &AUTO=0x0)`,
	} {
		m.expect(t, job.Clean, text)
		m.expect(t, job.Clean, text)
	}
	if m.worker(t) != worker {
		t.Error("the worker was replaced")
	}
}

func testRetirement(t *testing.T, m *machine) {
	for _, text := range []string{
		`eventfd2(0x0, 0x0)
		msgget(0x1, 0x600)
		mkdir(&AUTO='a\x00', 0x0)
		setrlimit(0x7, &AUTO=[0x3, 0x3])`,

		`fork()`,

		`mkdir(&AUTO='/sandbox/a\x00', 0x0)
		mount(&AUTO='none\x00', &AUTO='/sandbox/a\x00', &AUTO='tmpfs\x00', 0x0, 0x0)`,

		// Reads the loopback device's flags, and takes it down.
		`r0 = socket(0x2, 0x2, 0x0)
		ioctl$interface(r0, 0x8913, &AUTO='lo'/40) # x6c6f000000000000000000000000000049
		ioctl$interface(r0, 0x8914, &AUTO='lo'/40)`,

		// Turns its receive offload off.
		`r0 = socket(0x2, 0x2, 0x0)
		ioctl$ethtool(r0, 0x8946, &AUTO={'lo'/16, &AUTO=[0x2b, 0x0]}) # x2b00000001
		ioctl$ethtool(r0, 0x8946, &AUTO={'lo'/16, &AUTO=[0x2c, 0x0]})`,
	} {
		for range 2 {
			worker := m.worker(t)
			m.expect(t, job.Retired, text)
			if m.worker(t) == worker {
				t.Errorf("the worker was kept after:\n%s", text)
			}
		}
	}
	// A call that fails changes nothing, nor does a question.
	m.expect(t, job.Clean, `
		setrlimit(0x99, &AUTO=[0x3, 0x3]) # EINVAL
		r0 = socket(0x2, 0x2, 0x0)
		ioctl$ethtool(r0, 0x8946, &AUTO={'lo'/16, &AUTO=[0x2b, 0x0]})`)
	if worker := m.worker(t); m.expect(t, job.Clean, "getpid()", fresh).Calls[0].Value == worker {
		t.Error("a job that wants a fresh worker got the old one")
	}
}

func testRefusals(t *testing.T, m *machine) {
	worker := m.worker(t)
	m.expect(t, job.Clean, `
		open(&AUTO='/dev/console\x00', 0x2, 0x0) # ENOENT
		open(&AUTO='/dev/kmsg\x00', 0x2, 0x0) # ENOENT
		open(&AUTO='/dev/ttyS0\x00', 0x2, 0x0) # ENOENT
		open(&AUTO='/proc/sysrq-trigger\x00', 0x1, 0x0) # EROFS
		open(&AUTO='/proc/sys/kernel/printk\x00', 0x1, 0x0) # EROFS
		open(&AUTO='/proc/1/fd/3\x00', 0x1, 0x0) # EACCES
		open(&AUTO='/proc/1/mem\x00', 0x2, 0x0) # EACCES
		mknod(&AUTO='log\x00', 0x2180, 0x10b) # refused
		syslog(0x6, 0x0, 0x0) # refused
		ioctl(0x0, 0x541d, 0x0) # refused
		write(0x1, &AUTO='BUG: forged\n', AUTO)`)
	m.expect(t, job.Clean, `
		bpf(0x0, &AUTO=[0x6, 0x4, 0x8, 0x10], AUTO)
		bpf(0x0, &AUTO=[0x6, 0x4, 0x8, 0x3ffffff], AUTO) # refused
		bpf(0x0, &AUTO=[0x2, 0x4, 0x100000, 0x100], AUTO) # refused
		bpf(0x0, &AUTO=[0x1b, 0x0, 0x0, 0x10000], AUTO)
		bpf(0x0, &AUTO=[0x1b, 0x0, 0x0, 0x10000000], AUTO) # refused
		bpf(0x0, &AUTO=[0x1b, 0x0, 0x0, 0x80000000], AUTO) # refused
		bpf(0x1a, &AUTO=[0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x100000], AUTO) # refused
		bpf(0x1a, &AUTO=[0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x4], AUTO) # EINVAL
		bpf(0x0, &AUTO=[0x1, 0x4, 0x8, 0xffffffff], AUTO) # E2BIG`)
	m.expect(t, job.Clean, `
		close(0xe0) # refused
		close(0x1000000e0) # refused
		dup2(0x0, 0xe1) # refused
		close_range(0x3, 0xffffffff, 0x0) # refused
		close_range(0x3, 0xffffffff, 0x4)
		munmap(0x7f0000000000, 0xfffffff000) # refused
		mprotect(0x7ffff7000000, 0x1000000, 0x0) # refused
		madvise(0x7ffff7000000, 0x1000000, 0x4) # refused
		mmap(0x7ffff7000000, 0x1000000, 0x0, 0x32, 0xffffffffffffffff, 0x0) # refused
		r0 = mmap(0x0, 0x1000, 0x3, 0x22, 0xffffffffffffffff, 0x0)
		r1 = open(&AUTO='/dev/zero\x00', 0x0, 0x0)
		read$at(r1, r0, 0x10000) # =0x1000`)
	m.expect(t, job.Clean, `
		r0 = getpid()
		kill(r0, 0x9) # refused
		kill(0xffffffffffffffff, 0x13) # refused
		kill(r0, 0xf)
		kill(0x1, 0xf)
		kill(0x1, 0x3d)
		kill(0x1, 0x11)
		exit_group(0x0) # refused
		clone(0x100, 0x0) # refused
		reboot(0xfee1dead, 0x28121969, 0x1234567) # refused`)
	if m.worker(t) != worker {
		t.Error("the worker was replaced")
	}
}

func testFaults(t *testing.T, m *machine) {
	failed := 0
	for nth := 1; ; nth++ {
		r := m.expect(t, job.Clean, fmt.Sprintf(`
			pipe(&AUTO=[0x0, 0x0]) (fail_nth: %d) # any
			pipe(&AUTO=[0x0, 0x0])`, nth))
		c := r.Calls[0]
		if len(r.Log) > 0 {
			t.Errorf("fault %d printed %q", nth, r.Log)
		}
		if !c.Status.Has(job.Faulted) {
			if c.Errno != 0 || failed < 3 {
				t.Errorf("the faults end at %d with errno %d, after %d failures", nth, c.Errno, failed)
			}
			break
		}
		if c.Errno != 0 {
			failed++
		}
		if nth == 100 {
			t.Fatal("the faults do not end")
		}
	}
	// A fault that is not reached must neither be claimed nor hit a later call.
	for nth := 1; nth <= 5; nth++ {
		m.expect(t, job.Clean, fmt.Sprintf("getuid() (fail_nth: %d)\n", nth)+strings.Repeat("pipe(&AUTO=[0x0, 0x0])\n", 2))
		m.expect(t, job.Clean, fmt.Sprintf("pause() (fail_nth: %d) # blocked EINTR", nth))
	}
}

func testComparisons(t *testing.T, m *machine) {
	const text, getFlags = "r0 = eventfd2(0x0, 0x0)\nfcntl(r0, 0x7654321, 0x0) # EINVAL", 3
	for range 2 {
		r := m.expect(t, job.Clean, text, func(j *job.Job) { j.Collect = job.Comparisons })
		if !slices.ContainsFunc(r.Calls[1].Comparisons, func(c job.Comparison) bool { return c.Const && c.A == getFlags && c.B == 0x7654321 }) {
			t.Errorf("the command was not compared with F_GETFL: %+v", r.Calls[1].Comparisons)
		}
		if c := m.expect(t, job.Clean, text).Calls[1]; len(c.Trace) == 0 || len(c.Comparisons) != 0 {
			t.Errorf("afterwards, a call has %d PCs and %d comparisons", len(c.Trace), len(c.Comparisons))
		}
	}
}

func testCollisions(t *testing.T, m *machine) {
	m.expect(t, job.Clean, `
		r0 = eventfd2(0x0, 0x0)
		write(r0, &AUTO="0100000000000000", AUTO) (rerun: 9)
		read(r0, &AUTO=""/8, AUTO) # x0a00000000000000`)
	m.expect(t, job.Clean, `
		pipe(&AUTO=[<r0=>0x0, <r1=>0x0])
		read(r0, &AUTO=""/4, AUTO) (async) # =2 'hi
		pause() (async, rerun: 64) # EINTR
		write(r1, &AUTO='hi', AUTO)`)
	// The read must land among the writes, at a place that varies.
	seen := map[byte]bool{}
	for seed := range uint32(40) {
		r := m.expect(t, job.Clean, `
			r0 = eventfd2(0x1, 0x0)
			write(r0, &AUTO="0100000000000000", AUTO) (async, rerun: 200)
			read(r0, &AUTO=""/8, AUTO) # =8`, func(j *job.Job) { j.Seed = seed })
		if output := r.Calls[2].Output; len(output) > 0 && output[0][0] < 202 {
			seen[output[0][0]] = true
		}
	}
	if len(seen) < 2 {
		t.Errorf("the read interrupted the writes at %v", seen)
	}
}

func testCredentials(t *testing.T, m *machine) {
	as := func(c job.Credentials) func(*job.Job) { return func(j *job.Job) { j.Credentials = &c } }
	const netRaw = 1 << 13
	worker := m.worker(t)
	// The calls after the one that blocks are made by another thread.
	m.expect(t, job.Clean, `
		getuid() # =1000
		pause() # blocked EINTR
		getuid() # =1000
		getgid() # =1001
		socket(0x2, 0x3, 0x1) # EPERM
		mkdir(&AUTO='a\x00', 0x0)
		mkdir(&AUTO='a/b\x00', 0x0) # EACCES
		pipe(&AUTO=[0x0, 0x0]) (fail_nth: 1) # faulted ENFILE`, as(job.Credentials{UID: 1000, GID: 1001}))
	m.expect(t, job.Clean, "getuid() # =7\nsocket(0x2, 0x3, 0x1)", as(job.Credentials{UID: 7, Capabilities: netRaw}))
	m.expect(t, job.Clean, "getuid() # =0\nsocket(0x2, 0x3, 0x1) # EPERM", as(job.Credentials{}))
	m.expect(t, job.Clean, "getgid() # =0\npause() # blocked EINTR\ngetuid() # =0\nsocket(0x2, 0x3, 0x1)")
	if m.worker(t) != worker {
		t.Error("the worker was replaced")
	}
	m.expect(t, job.Clean, `
		getpid() (async)
		pipe(&AUTO=[0x0, 0x0]) (fail_nth: 1) # faulted ENFILE
		pause() # blocked EINTR
		getuid() # =1000`, as(job.Credentials{UID: 1000}), fresh)
	m.expect(t, job.Clean, "getuid() # =0\npause() # blocked EINTR\ngetuid() # =0")
}

// testOrders runs two sequences on the given CPUs, in both orders.
func testOrders(t *testing.T, m *machine, first, second int) {
	const text = `
		pipe(&AUTO=[<r0=>0x0, <r1=>0x0])
		getcpu(&AUTO=""/4, 0x0) # x0%d
		write(r1, &AUTO='a', AUTO)
		getcpu(&AUTO=""/4, 0x0) # x0%d
		write(r1, &AUTO='b', AUTO)
		read(r0, &AUTO=""/2, AUTO) # '%s`
	for want, schedule := range map[string][]job.Order{
		"ab": {{First: 2, Second: 4}},
		"ba": {{First: 4, Second: 2}, {First: 2, Second: 5}},
	} {
		m.expect(t, job.Clean, fmt.Sprintf(text, first, second, want), func(j *job.Job) {
			j.Sequences, j.Schedule = []job.Sequence{{Calls: 2, CPU: first}, {Calls: 3, CPU: second}}, schedule
		})
	}
}

func testSequences(t *testing.T, m *machine) { testOrders(t, m, 0, 0) }

func testRunaways(t *testing.T, m *machine) {
	const leftovers = "mkdir(&AUTO='a\\x00', 0x0)\nmsgget(0x1, 0x600)\n"
	r := m.expect(t, job.TimedOut, leftovers+`
		r0 = open(&AUTO='/dev/urandom\x00', 0x0, 0x0)
		read$at(r0, 0x200000800000, 0x4000) (rerun: 60000) # unreturned
		getpid() # unreturned`[1:])
	if len(r.Calls[0].Trace) == 0 || len(r.Calls[3].Trace) == 0 || r.Calls[4].Status.Has(job.Started) {
		t.Error("a job that timed out lost its traces, or went on")
	}
	// The thread blocks the signal that would interrupt it.
	m.expect(t, job.Stuck, leftovers+"rt_sigprocmask(0x0, &AUTO=0xffffffffffffffff, 0x0, AUTO)\npause() # blocked unreturned")
	// The kernel kills a real-time process that passes its RLIMIT_RTTIME.
	m.expect(t, job.Died, leftovers+`
		setrlimit(0xf, &AUTO=[0x1, 0x1])
		r0 = open(&AUTO='/dev/urandom\x00', 0x0, 0x0)
		read$at(r0, 0x200000800000, 0x4000) (rerun: 60000) # unreturned`[1:])
	m.expect(t, job.Clean, leftovers)
}

func TestTwoCPUs(t *testing.T) {
	cfg := vmtest.Config(t)
	// Some of this much memory lies above the hole for devices.
	cfg.CPUs, cfg.MemoryMB = 2, 2304
	cfg.ProgramTimeout = 4 * time.Second
	m := start(t, cfg)
	testOrders(t, m, 0, 1)
	testOrders(t, m, 1, 0)
	testBlockedCalls(t, m)
	m.expect(t, job.Clean, `
		getcpu(&AUTO=""/4, 0x0) (async) # x01
		getcpu(&AUTO=""/4, 0x0) # x00`)
}
