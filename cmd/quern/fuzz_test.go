package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// These tests run the command on real kernels in QEMU.

const (
	plantedPatch = "testdata/eventfd-use-after-free.patch"
	plantedTitle = "KASAN: slab-use-after-free Read in eventfd_write"
	// With few calls, the planted bug falls in seconds.
	nearPlanted = "eventfd2,write$eventfd"
)

func quern[T any](t *testing.T, want int, args ...string) (result T, stderr string) {
	t.Helper()
	var stdout, progress bytes.Buffer
	if got := execute(t.Context(), append(args, "--json"), &stdout, &progress); got != want {
		t.Fatalf("%q: status %d, want %d\n%s%s", args, got, want, &progress, &stdout)
	}
	if err := json.Unmarshal(stdout.Bytes(), &result); err != nil {
		t.Fatalf("%q: %v\n%s", args, err, &stdout)
	}
	return result, progress.String()
}

func plantedKernel(t *testing.T) string {
	vmtest.Config(t)
	k, _ := quern[builtKernel](t, exitDone, "kernel", "build", "--patch", plantedPatch)
	return k.Dir
}

// running is a campaign in a process of its own.
type running struct {
	*exec.Cmd
	t      *testing.T
	stdout bytes.Buffer
	lines  *bufio.Scanner
	said   strings.Builder
}

func startFuzz(t *testing.T, args ...string) *running {
	r := &running{Cmd: exec.CommandContext(t.Context(), "quern", append([]string{"fuzz", "--vms", "1", "--verbose", "--json"}, args...)...), t: t}
	r.Stdout = &r.stdout
	stderr, err := r.StderrPipe()
	if err == nil {
		err = r.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	r.lines = bufio.NewScanner(stderr)
	return r
}

// await reads up to a line that has text, and reports whether one came before the end.
func (r *running) await(text string) bool {
	for r.lines.Scan() {
		if fmt.Fprintln(&r.said, r.lines.Text()); strings.Contains(r.lines.Text(), text) {
			return true
		}
	}
	return false
}

// awaitPrograms reports whether a status line came with so many programs more than the next one has.
func (r *running) awaitPrograms(more int) bool {
	first := -1
	for r.await(" programs (") {
		programs, err := strconv.Atoi(strings.Fields(r.lines.Text())[1])
		if err != nil {
			r.t.Fatal(err)
		}
		if first < 0 {
			first = programs
		} else if programs >= first+more {
			return true
		}
	}
	return false
}

// finish returns the exit status.
func (r *running) finish() int {
	r.await("\x00")
	_ = r.Wait() // the status says it all
	return r.ProcessState.ExitCode()
}

func (r *running) children() []procfs.Proc {
	all, err := procfs.AllProcs()
	if err != nil {
		r.t.Fatal(err)
	}
	return slices.DeleteFunc(all, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		return err != nil || stat.PPID != r.Process.Pid || !strings.HasPrefix(stat.Comm, "qemu")
	})
}

func TestCampaignFindsPlantedBug(t *testing.T) {
	t.Parallel()
	kernel, dir := plantedKernel(t), t.TempDir()
	r := startFuzz(t, "--kernel", kernel, "--workdir", dir, "--calls", nearPlanted, "--programs", "60000", "--seed", "1", "--fail-on-finding",
		"--repro-share", "0")
	if !r.await(plantedTitle) {
		t.Fatalf("status %d without the bug:\n%s", r.finish(), &r.said)
	}
	if _, stderr := quern[failure](t, exitEnvironment, "fuzz", "--workdir", dir); !strings.Contains(stderr, "another 'quern fuzz' is running") {
		t.Errorf("a second campaign said %q", stderr)
	}
	// The VM is replaced, and the campaign goes on until Ctrl-C.
	if !r.awaitPrograms(200) || r.Process.Signal(os.Interrupt) != nil || r.finish() != exitCheckFailed {
		t.Fatalf("status %d:\n%s", r.ProcessState.ExitCode(), &r.said)
	}
	var result fuzzResult
	if err := json.Unmarshal(r.stdout.Bytes(), &result); err != nil || len(result.Findings) != 1 {
		t.Fatalf("%v\n%s", err, &r.stdout)
	}

	id := result.Findings[0].ID
	shown, _ := quern[shownFinding](t, exitDone, "findings", "show", id, "--history", "--workdir", dir)
	if !strings.Contains(shown.Log, "Freed by task") || !strings.Contains(shown.History, "\n"+shown.Program+"\n") {
		t.Errorf("the log is incomplete, or the history lacks the program:\n%s\n%s", shown.Log, shown.Program)
	}
	program := filepath.Join(t.TempDir(), "crash.syz")
	if err := os.WriteFile(program, []byte(shown.Program), 0o644); err != nil {
		t.Fatal(err)
	}
	if again, _ := quern[runResult](t, exitDone, "run", "--kernel", kernel, program); len(again.Findings) != 1 || again.Findings[0].ID != id {
		t.Errorf("the stored program gave %v:\n%s", again.Findings, shown.Program)
	}

	// Hints may not lead there twice, but an imported program is sure to run.
	quern[importResult](t, exitDone, "corpus", "import", program, "--workdir", dir)
	next, _ := quern[fuzzResult](t, exitDone, "fuzz", "--kernel", kernel, "--workdir", dir, "--vms", "1", "--calls", nearPlanted, "--programs", "1000",
		"--findings", "1", "--repro-share", "0")
	if len(next.Findings) != 1 || next.Findings[0].ID != id || next.Findings[0].Count <= result.Findings[0].Count {
		t.Errorf("after %+v, got %+v", result.Findings, next.Findings)
	}
}

func TestCampaignResumesAndReplays(t *testing.T) {
	t.Parallel()
	vmtest.Config(t)
	args := []string{"--vms", "1", "--workdir", t.TempDir(), "--config", writeFile(t, "quern.toml", "vm.program_timeout = '4s'")}
	// Without the calls that cost a worker or a network each.
	fuzz := append(slices.Clone(args), "fuzz", "--skip-calls", "syz_*,socket$nl*,*$netdev*,*$tun*,*mount*,bpf")
	first, _ := quern[fuzzResult](t, exitDone, append(fuzz, "--programs", "1500", "--seed", "1")...)
	if first.Programs != 1500 || first.Corpus < 20 || first.Blocks < 5000 || first.NewInputs < first.Programs/2 || first.EnabledCalls < 400 {
		t.Errorf("got %+v", first)
	}
	replayed, _ := quern[replayResult](t, exitDone, append(args, "corpus", "replay")...)
	if replayed.Programs != first.Corpus || replayed.Claimed != first.Blocks || replayed.Ratio < 0.97 {
		t.Errorf("of %d blocks, got %+v", first.Blocks, replayed)
	}
	second, stderr := quern[fuzzResult](t, exitDone, append(fuzz, "--programs", "200")...)
	resumed := fmt.Sprintf("Resuming with %d ", first.Corpus)
	// A seed that ends its worker is tried again, but no input is.
	if second.Blocks < first.Blocks || second.Origins["recheck"].Programs > uint64(first.Corpus/2) || strings.Contains(stderr, "have not run") ||
		second.Origins["mutate"].Programs == 0 || !strings.Contains(stderr, resumed) {
		t.Errorf("after %d blocks, got %+v\n%s", first.Blocks, second, stderr)
	}
}

func TestCallsThatTheKernelLacksAreDropped(t *testing.T) {
	t.Parallel()
	vmtest.Config(t)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"odd.txt": "resource sock_odd[sock]\nsocket$odd(family const[45], type const[2], protocol const[0]) sock_odd\n" +
			"listen$odd(s sock_odd, n int32)\ntuxcall$odd()\nopen$odd(path ptr[in, string[\"/dev/odd\"]], flags const[0]) fd\n",
		"odd.txt.const": "__NR_socket = 41\n__NR_listen = 50\n__NR_tuxcall = 184\n__NR_open = 2\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	result, _ := quern[fuzzResult](t, exitDone, "fuzz", "--vms", "1", "--workdir", t.TempDir(), "--descriptions", dir, "--calls", "*$odd,getpid", "--programs", "10")
	for _, name := range []string{"socket$odd", "listen$odd", "tuxcall$odd", "open$odd"} {
		if result.DroppedCalls[name] == "" {
			t.Errorf("%s is not among the dropped calls: %v", name, result.DroppedCalls)
		}
	}
}

// With a signal pending, the last call spins until the blocked write lets its lock go. The eventfd
// puts it in the thread that is interrupted first.
func TestThreadThatSpinsForAnotherIsNoHang(t *testing.T) {
	t.Parallel()
	vmtest.Config(t)
	result, _ := quern[runResult](t, exitDone, "run", writeFile(t, "spin.syz", `
		r0 = openat$ptmx(AUTO, &AUTO='/dev/ptmx\x00', 0x902, 0x0)
		r1 = ioctl$TIOCSPTLCK(r0, AUTO, &AUTO)
		r2 = ioctl$TIOCGPTPEER(r0, AUTO, 0x102, r1)
		ioctl$TIOCSTI(r2, AUTO, &AUTO=@control=0x13)
		r3 = eventfd2(0x0, 0x0)
		read$eventfd(r3, &AUTO, AUTO)
		write$pts(r2, &AUTO=[@text='line\n'], AUTO)
		write$eventfd(r3, &AUTO=0x1, AUTO)
		read$eventfd(r3, &AUTO, AUTO)
		ioctl$TCSETSW(r2, AUTO, &AUTO)`))
	if len(result.Findings) != 0 || result.Ending != job.TimedOut.String() {
		t.Errorf("got %+v", result)
	}
}

var (
	announcedInput   = regexp.MustCompile(`New input (\w+):`)
	announcedFinding = regexp.MustCompile(`Finding (\w+)`)
)

func TestKillLosesNothing(t *testing.T) {
	t.Parallel()
	kernel, dir := plantedKernel(t), t.TempDir()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	inputs, findings, orphans := 0, 0, 0
	for round := range 20 {
		// Some kills fall in the start-up and the boot, some among the writes, and one just after a crash.
		trigger, spread, calls := "", 2*time.Second>>random.IntN(7), "*"
		switch {
		case round == 3:
			trigger, spread, calls = plantedTitle, time.Millisecond, nearPlanted
		case round > 3 && round%2 == 1:
			trigger, spread = "New input", time.Second
		}
		r := startFuzz(t, "--kernel", kernel, "--workdir", dir, "--calls", calls, "--programs", "60000")
		if trigger != "" && !r.await(trigger) {
			t.Fatalf("round %d: status %d:\n%s", round, r.finish(), &r.said)
		}
		time.Sleep(time.Duration(random.Int64N(int64(spread))))
		// There is none between a crash and the next VM.
		vms := r.children()
		if err := r.Process.Kill(); err != nil || r.finish() != -1 {
			t.Fatalf("round %d: %v, %v:\n%s", round, err, r.ProcessState, &r.said)
		}
		orphans += len(vms)
		for _, vm := range vms {
			awaitDeath(t, vm)
		}
		i, f := checkAnnounced(t, dir, r.said.String())
		inputs, findings = inputs+i, findings+f
	}
	if inputs == 0 || findings == 0 || orphans == 0 {
		t.Errorf("the kills put only %d inputs, %d findings and %d VMs at stake", inputs, findings, orphans)
	}
}

func awaitDeath(t *testing.T, p procfs.Proc) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if stat, err := p.Stat(); err != nil || stat.State == "Z" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("QEMU %d outlived Quern", p.PID)
		}
	}
}

func checkAnnounced(t *testing.T, dir, said string) (inputs, findings int) {
	db, err := store.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	corpus, err := db.Corpus(store.Fuzz, "")
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range announcedInput.FindAllStringSubmatch(said, -1) {
		if inputs++; !slices.ContainsFunc(corpus.Inputs, func(in store.Input) bool { return in.Hash == m[1] }) {
			t.Errorf("input %s is lost", m[1])
		}
	}
	for _, m := range announcedFinding.FindAllStringSubmatch(said, -1) {
		findings++
		if seen, err := db.Sightings(m[1]); err != nil || len(seen[0].Log) == 0 || len(seen[0].History) == 0 {
			t.Errorf("finding %s is lost: %v", m[1], err)
		}
	}
	return inputs, findings
}
