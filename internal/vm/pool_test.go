package vm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// provoke returns a job that has LKDTM crash the kernel in some way.
func provoke(t *testing.T, crash string) *job.Job {
	return newJob(t, `r0 = open(&AUTO='/sys/kernel/debug/provoke-crash/DIRECT\x00', 0x1, 0x0)
		write(r0, &AUTO='`+crash+`', AUTO)`)
}

// numbered returns jobs that differ from each other.
func numbered(t *testing.T, from, to int) []*job.Job {
	var jobs []*job.Job
	for i := from; i < to; i++ {
		jobs = append(jobs, newJob(t, fmt.Sprintf("eventfd2(%d, 0x0)", i)))
	}
	return jobs
}

// wantOutage checks that the VM went down once, with a history of exactly the given jobs.
func (m *machine) wantOutage(t *testing.T, cause job.Cause, title string, history ...*job.Job) *job.Outage {
	t.Helper()
	outages := m.takeOutages()
	if len(outages) != 1 {
		t.Fatalf("%d outages, want one", len(outages))
	}
	o := outages[0]
	if f, _ := finding.FromOutage(o); o.Cause != cause || f.Title != title {
		t.Errorf("cause %d (%s) and title %q, want %d and %q:\n%s", o.Cause, o.Detail, f.Title, cause, title, o.Log)
	}
	var got, want bytes.Buffer
	for i, j := range history {
		fmt.Fprintf(&want, "# job %d\n%s\n", i, j.Prog.Text())
	}
	err := job.UnpackHistory(&got, o.History)
	if text := regexp.MustCompile(` test.*`).ReplaceAllString(got.String(), ""); err != nil || text != want.String() {
		t.Errorf("the history is %v and\n%s\nwant\n%s", err, text, &want)
	}
	if o.Running != history[len(history)-1] {
		t.Errorf("the running job was %+v", o.Running)
	}
	return o
}

// wantLost checks that the job at an index was lost, and that all others ran, in order.
func wantLost(t *testing.T, jobs []*job.Job, results []*job.Result, lost int) {
	t.Helper()
	for i, r := range results {
		if r.Job != jobs[i] || (r.Ending == job.Lost) != (i == lost) || i != lost && !r.Calls[0].Status.Has(job.Returned) {
			t.Errorf("result %d ended %s, or is of another job", i, r.Ending)
		}
	}
}

// qemuOf waits until a process has started a QEMU, and returns its id.
func qemuOf(t *testing.T, parent int) int {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(50 * time.Millisecond) {
		all, err := procfs.AllProcs()
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range all {
			if stat, err := p.Stat(); err == nil && stat.PPID == parent && strings.HasPrefix(stat.Comm, "qemu") {
				return p.PID
			}
		}
	}
	t.Fatal("there is no QEMU")
	return 0
}

func TestQEMUDiesWithItsParent(t *testing.T) {
	const asParent = "QUERN_TEST_PARENT"
	cfg := vmtest.Config(t)
	if os.Getenv(asParent) != "" {
		// A silent guest, so that no broken pipe can be what ends QEMU.
		cfg.Accel, cfg.Cmdline = vm.Emulated, "loglevel=0"
		<-start(t, cfg).running.Done()
		return
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"=1")
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	qemu, err := unix.PidfdOpen(qemuOf(t, parent.Process.Pid), 0)
	if err != nil {
		t.Fatal(err)
	}
	defer os.NewFile(uintptr(qemu), "QEMU").Close()
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait() // it was killed
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		var ended int
		if ended, err = unix.Poll([]unix.PollFd{{Fd: int32(qemu), Events: unix.POLLIN}}, 20_000); err == nil && ended == 0 {
			t.Errorf("QEMU lives on; killing it: %v", unix.PidfdSendSignal(qemu, unix.SIGKILL, nil, 0))
		}
	}
}

// Each step ends one boot, and leaves the jobs that the next has run.
func TestOutages(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.RebootAfter, cfg.Silence = 30, 4*time.Second
	m := start(t, cfg)

	jobs := numbered(t, 0, 30)
	jobs[20] = provoke(t, "WRITE_AFTER_FREE")
	wantLost(t, jobs, m.runAll(t, jobs...), 20)
	o := m.wantOutage(t, job.Reported, "KASAN: slab-use-after-free Write in lkdtm_WRITE_AFTER_FREE", jobs[:21]...)
	for _, part := range []string{"Performing direct entry", "BUG: KASAN", "Allocated by task", "Freed by task", "Memory state around"} {
		if !bytes.Contains(o.Log, []byte(part)) {
			t.Errorf("the log lacks %q:\n%s", part, o.Log)
		}
	}

	ran, jobs := jobs[21:], numbered(t, 30, 54)
	wantLost(t, jobs, m.runAll(t, jobs...), -1)
	m.wantOutage(t, job.Planned, "", append(ran, jobs[:21]...)...)

	ran, jobs = jobs[21:], numbered(t, 54, 55)
	jobs[0].Isolation = job.FreshVM
	wantLost(t, jobs, m.runAll(t, jobs...), -1)
	m.wantOutage(t, job.Planned, "", ran...)

	// Interrupts are off, so the kernel's own detectors cannot see this.
	ran, jobs = jobs, []*job.Job{provoke(t, "HARDLOCKUP"), newJob(t, "getpid()")}
	wantLost(t, jobs, m.runAll(t, jobs...), 0)
	m.wantOutage(t, job.Silent, "silent hang: spinning in lkdtm_HARDLOCKUP", append(ran, jobs[0])...)

	ran, jobs = jobs[1:], []*job.Job{provoke(t, "HUNG_TASK"), newJob(t, "getpid()")}
	wantLost(t, jobs, m.runAll(t, jobs...), 0)
	o = m.wantOutage(t, job.Unkillable, "silent hang: blocked in lkdtm_HUNG_TASK", append(ran, jobs[0])...)
	if !bytes.Contains(o.Log, []byte("lkdtm_HUNG_TASK+")) {
		t.Errorf("the log does not show where the task hangs:\n%s", o.Log)
	}

	if err := unix.Kill(qemuOf(t, os.Getpid()), unix.SIGKILL); err != nil {
		t.Fatal(err)
	}
	m.worker(t)
	m.wantOutage(t, job.Broken, "", jobs[1])
}

func runUntilUp(t *testing.T, cfg vm.Config) (*vm.Pool, error) {
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	probe := newJob(t, "getpid()")
	return pool, job.Serve(t.Context(), pool, func(ctx context.Context, s *job.Session) error {
		_, err := s.Execute(ctx, probe)
		return err
	})
}

func TestAcceleratorIsFoundAndRemembered(t *testing.T) {
	cfg := vmtest.Config(t)
	t.Setenv("QUERN_CACHE", t.TempDir())
	var notes []string
	cfg.Note = func(note string) { notes = append(notes, note) }
	if known := vm.KnownAccel(cfg.QEMU); (known.Accel == vm.Auto) != (unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil) {
		t.Errorf("before any boot, the choice is %+v", known)
	}
	pool, err := runUntilUp(t, cfg)
	known := vm.KnownAccel(cfg.QEMU)
	if err != nil || known.Accel == vm.Auto || known.Accel != pool.Accel() || len(notes) != 1 || !strings.Contains(notes[0], known.String()) {
		t.Errorf("got %v on %s, with the notes %q; the choice is %+v", err, pool.Accel(), notes, known)
	}
	if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); !errors.Is(err, unix.ECHILD) {
		t.Errorf("a QEMU is left: %v", err)
	}
}

func TestPanicAtBootIsShown(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.Count, cfg.Cmdline = 2, "rdinit=/missing"
	_, err := runUntilUp(t, cfg)
	if !userinput.IsBad(err) || !strings.Contains(err.Error(), "Kernel panic - not syncing: VFS") {
		t.Errorf("got %v", err)
	}
}

func TestQEMUThatFailsIsQuoted(t *testing.T) {
	cfg := vmtest.Config(t)
	broken := *cfg.Kernel
	broken.Image = filepath.Join(t.TempDir(), "missing")
	cfg.Kernel = &broken
	_, err := runUntilUp(t, cfg)
	if err == nil || !strings.Contains(err.Error(), "the VM did not boot") || !strings.Contains(err.Error(), broken.Image) {
		t.Errorf("got %v", err)
	}
}

func TestBadConfig(t *testing.T) {
	t.Setenv("PATH", "")
	if _, err := vm.NewPool(t.Context(), vm.Config{}); err == nil || userinput.IsBad(err) || !strings.Contains(err.Error(), "install qemu-system-x86") {
		t.Errorf("without QEMU: got %v", err)
	}
	for _, cfg := range []vm.Config{{Accel: "fast"}, {CPUs: 65}, {MemoryMB: 16}, {Count: -1}} {
		if _, err := vm.NewPool(t.Context(), cfg); !userinput.IsBad(err) {
			t.Errorf("%+v: got %v", cfg, err)
		}
	}
}
