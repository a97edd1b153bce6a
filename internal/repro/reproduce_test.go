package repro

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

const (
	noisy = `getpid() (async)
r0 = open(0x1)
r1 = open(0xe)
write(r0, &AUTO='zz', AUTO)
r2 = dup(r1)
write(r2, &AUTO='more than is needed', AUTO) (fail_nth: 9)
sync()
ioctl(r1, 0x7, 0x7)
ioctl(r2, 0x10, 0x99)
getpid()
`
	shortest = `# Title: WARNING in box_deep
r0 = open(0x4)
write(r0, &="0000000000000000", 0x8)
ioctl(r0, 0x10, 0x0)
`
	harmless = "r0 = open(0x0)\nioctl(r0, 0x1, 0x0)\n"
)

var address = regexp.MustCompile(`\(0x7f\w+\)`)

func wantProgram(t *testing.T, r store.Reproduction, want string) {
	t.Helper()
	got := strings.ReplaceAll(address.ReplaceAllString(string(r.Program), ""), `'\x00\x00\x00\x00\x00\x00\x00\x00'`, `"0000000000000000"`)
	if got != want || r.State != store.Done {
		t.Errorf("%s (%s):\n%s\nwant\n%s", r.State, r.Detail, got, want)
	}
}

func TestRunningProgramIsMinimized(t *testing.T) {
	k := newSimulated(t)
	r := k.reproduce(k.sight(harmless, noisy))
	wantProgram(t, r, shortest)
	if !strings.Contains(string(r.C), "SYS_ioctl") || r.Rate() != "10 of 10 fresh boots" || r.Calls != 3 || k.boots < 11 {
		t.Errorf("got %+v after %d boots", r.Progress, k.boots)
	}
	// Without the write it is another crash, which must not have been taken for this one.
	if len(k.apart) == 0 || slices.ContainsFunc(k.apart, func(log string) bool { return !strings.Contains(log, "box_empty") }) {
		t.Errorf("filed apart: %q", k.apart)
	}
	if r.Seconds != float64(k.trials-DefaultBoots) {
		t.Errorf("%v s for %d trials of a second, of which the rate's do not count", r.Seconds, k.trials)
	}
}

func TestCallThatOnlyServedAValueGoes(t *testing.T) {
	k := newSimulated(t)
	r := k.reproduce(k.sight("r0 = open(0x0)\nwrite(r0, &AUTO='room', AUTO)\nioctl(r0, 0x14, 0x3)\n"))
	wantProgram(t, r, "# Title: WARNING in box_within\nr0 = open(0x0)\nioctl(r0, 0x14, 0x0)\n")
}

func TestResourceThatStoodForAnotherGoes(t *testing.T) {
	k := newSimulated(t)
	const stale = "r0 = open(0x0)\nclose(r0)\nr1 = open(0x4)\nwrite(r1, &AUTO='more than is needed', AUTO)\nioctl(r0, 0x10, 0x0)\n"
	wantProgram(t, k.reproduce(k.sight(stale)), shortest)
}

func TestHistoryIsBisected(t *testing.T) {
	k := newSimulated(t)
	history := slices.Repeat([]string{harmless}, 2000)
	history[321] = "getpid()\nsync()\ngetpid()\n"
	r := k.reproduce(k.sight(append(history, "getpid()\nr0 = open(0x3)\nioctl(r0, 0x11, 0x5)\n")...))
	wantProgram(t, r, "# Title: WARNING in box_stateful\n# job 0 repro fresh\nsync()\n\n# job 1 repro fresh\nr0 = open(0x0)\nioctl(r0, 0x11, 0x0)\n")
	if script, err := ParseScript(k.Target, "r", r.Program); err != nil || string(script.Case(k.Target).Text()) != string(r.Program) {
		t.Errorf("it does not read back: %v", err)
	}
	if k.trials > 80 {
		t.Errorf("%d trials", k.trials)
	}
}

func TestOptionsThatMatterStay(t *testing.T) {
	k := newSimulated(t)
	const seventh = "r0 = open(0x0)\nioctl(r0, 0x12, 0x0)\n"
	wantProgram(t, k.reproduce(k.sight(slices.Repeat([]string{seventh}, 7)...)), "# Title: WARNING in box_counted\n# Repeat until it crashes.\n"+seventh)
	wantProgram(t, k.reproduce(k.sight("r0 = open(0x0)\nioctl(r0, 0x13, 0x0) (async, rerun: 4)\n")),
		"# Title: WARNING in box_racy\nr0 = open(0x0)\nioctl(r0, 0x13, 0x0) (async)\n")
}

func TestCrashThatDoesNotComeAgain(t *testing.T) {
	k := newSimulated(t)
	o := must(k.Run(t.Context(), Trial{Jobs: must(ParseScript(k.Target, "p", []byte(noisy))).feed(k.Target)}))
	o.Log = crashIn("box_other").Log
	r := k.reproduce(k.file(o))
	if r.State != store.Failed || r.Tries != 1 || r.Calls != 0 || r.HasC || !strings.Contains(r.Detail, "gave the crash again") || len(k.apart) == 0 {
		t.Errorf("got %+v, and filed %d apart", r.Progress, len(k.apart))
	}
}

func TestCIsOfferedOnlyIfItCrashes(t *testing.T) {
	k := newSimulated(t)
	k.cNeeds = "\x00"
	r := k.reproduce(k.sight(noisy))
	if wantProgram(t, r, shortest); r.HasC || r.Crashes != DefaultBoots || r.Detail == "" {
		t.Errorf("got %+v", r.Progress)
	}
}

func TestCHasOnlyTheSetUpThatItNeeds(t *testing.T) {
	k := newSimulated(t)
	k.cNeeds = "CLONE_NEWIPC"
	if r := k.reproduce(k.sight(noisy)); !r.HasC || strings.Contains(string(r.C), "CLONE_NEWNET") || strings.Contains(string(r.C), "setrlimit") {
		t.Errorf("got %+v\n%s", r.Progress, r.C)
	}
}

func TestInterruptedReproductionGoesOn(t *testing.T) {
	whole := newSimulated(t)
	whole.reproduce(whole.sight(noisy))
	for at := 1; at < whole.trials; at += 3 {
		k := newSimulated(t)
		id := k.sight(noisy)
		ctx, cancel := context.WithCancel(t.Context())
		k.onTrial = func(n int) {
			if n == at {
				cancel()
			}
		}
		if err := k.Demand(ctx, id, false); !errors.Is(err, context.Canceled) || must(k.Store.Reproduction(id)).State != store.Waiting {
			t.Fatalf("at trial %d: got %v", at, err)
		}
		cancel()
		r := k.reproduce(id)
		if wantProgram(t, r, shortest); r.Boots != DefaultBoots || r.Crashes != r.Boots {
			t.Errorf("at trial %d: got %+v", at, r.Progress)
		}
	}
}

func TestCancel(t *testing.T) {
	k := newSimulated(t)
	id := k.sight(noisy)
	k.onTrial = func(n int) {
		if err := k.Demand(t.Context(), id, false); !errors.Is(err, ErrBusy) {
			t.Errorf("a second reproduction gave %v", err)
		}
		if n == 3 {
			_ = k.Store.SetState(id, store.Cancelled) // the state is checked below
		}
	}
	for range 2 {
		if err := k.Reproduce(t.Context(), id, always{}); err != nil || k.trials != 3 {
			t.Errorf("got %v after %d trials", err, k.trials)
		}
	}
	if f := must(k.Store.Finding(id)); f.Reproduction.State != store.Cancelled || !f.Reproduced {
		t.Errorf("got %+v", f)
	}
	wantProgram(t, k.reproduce(id), shortest)
}

func TestStartingAfreshLosesNothing(t *testing.T) {
	k := newSimulated(t)
	id := k.sight(noisy)
	before := k.reproduce(id)
	k.cNeeds, k.onTrial = "\x00", func(int) {
		if now := must(k.Store.Reproduction(id)); string(now.C) != string(before.C) {
			t.Errorf("meanwhile, the store has %+v", now.Progress)
		}
	}
	trials := k.trials
	if err := k.Demand(t.Context(), id, true); err != nil || k.trials == trials || must(k.Store.Reproduction(id)).Progress != before.Progress {
		t.Errorf("got %v and %+v", err, must(k.Store.Reproduction(id)).Progress)
	}
}

func TestServiceKeepsToItsShare(t *testing.T) {
	k := newSimulated(t)
	ids := []string{k.sight(noisy), k.sight("sync()\n", "r0 = open(0x3)\nioctl(r0, 0x11, 0x5)\n")}
	borrowed, idle := 0, make(chan struct{}, 1)
	s := k.Serve(t.Context(), Budget{VMs: 2, Share: 0.25, Duration: 20 * time.Second, Borrow: func() func() {
		borrowed++
		return func() {
			borrowed--
			select {
			case idle <- struct{}{}:
			default:
			}
		}
	}}, func(note string) { t.Error(note) })
	k.onTrial = func(int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if borrowed == 0 || borrowed > 1 && !s.unlimited {
			t.Errorf("a trial runs with %d VMs borrowed", borrowed)
		}
	}
	for _, id := range append(ids, ids...) {
		s.Add(id)
	}
	for s.Spent() < 10*time.Second {
		<-idle
	}
	if time.Sleep(50 * time.Millisecond); s.Spent() != 10*time.Second {
		t.Errorf("it took %v of 40 s", s.Spent())
	}
	s.Finish()
	for _, id := range ids {
		if r := must(k.Store.Reproduction(id)); r.State != store.Done || borrowed != 0 {
			t.Errorf("got %+v, with %d VMs borrowed", r.Progress, borrowed)
		}
	}
}

type turnFunc func()

func (f turnFunc) Wait(context.Context) error {
	f()
	return nil
}

func TestRoundsOfASlowProgramGiveWay(t *testing.T) {
	k := newSimulated(t)
	harmless := &job.Job{Prog: must(prog.Parse(k.Target, "p", []byte("sync()\n")))}
	history, o := must(job.NewHistory()), crashIn("box_other")
	history.Add(harmless)
	o.Running, o.History = harmless, history.Finish()
	id := k.file(o)

	k.perJob = 5 * time.Second
	last, longest := k.Now(), time.Duration(0)
	err := k.Reproduce(t.Context(), id, turnFunc(func() { last, longest = k.Now(), max(longest, k.Now().Sub(last)) }))
	if longest = max(longest, k.Now().Sub(last)); err != nil || k.clock < rounds*k.perJob || longest > quantum+k.perJob {
		t.Errorf("got %v; of %v, it held its VM for %v on end", err, k.clock, longest)
	}
	if i := slices.IndexFunc(k.details, func(d string) bool { return strings.Count(d, ": at ") > 1 }); i >= 0 {
		t.Errorf("it said %q", k.details[i])
	}
}

func TestFunctionOfATitle(t *testing.T) {
	for title, want := range map[string]string{
		"KASAN: slab-use-after-free Read in pipe_write": "pipe_write", "KCSAN: data-race in f / g": "f",
		"kernel panic: Out of memory": "", "WARNING in an unknown function": "", "": "",
	} {
		if got := (Heading{Title: title}).Function(); got != want {
			t.Errorf("%q: got %q", title, got)
		}
	}
}

func TestHeadingsCarryTheMachine(t *testing.T) {
	k := newSimulated(t)
	k.Machine = store.Machine{CPUs: 2, Cmdline: `a=1 b="*/"`, Sandbox: job.Setuid, Devices: []string{"edu", "nvme,serial=1"}, Disk: "/disk.img"}
	k.Machine.Modules = []kernel.Module{{Name: "needed"}, {Name: "a", Parameters: "n=1", Request: "/src n=1"}, {Name: "b", Parameters: "s=*/", Request: "b"}}
	r := k.reproduce(k.sight(noisy))
	want := Heading{"WARNING in box_deep", k.Machine}
	want.Machine.Disk, want.Machine.Modules = "", []kernel.Module{{Name: "a", Parameters: "n=1", Request: "kernel:a n=1"}, {Name: "b", Request: "kernel:b"}}
	if script := must(ParseScript(k.Target, "r", r.Program)); !reflect.DeepEqual(script.Heading, want) || !reflect.DeepEqual(OfC(r.C).Heading, want) {
		t.Errorf("got %+v and %+v", script.Heading, OfC(r.C).Heading)
	}
}

func TestOnlyHangsAreWaitedFor(t *testing.T) {
	for title, hangs := range map[string]bool{
		"INFO: task hung in f": true, "silent hang: spinning in f": true, "kernel panic: Hard LOCKUP": true, "BUG: soft lockup in f": true,
		"INFO: rcu detected stall in f": true, "WARNING in fd_install": false, "WARNING in lockup_detector": false,
	} {
		if (lingerFor(title) == hangLinger) != hangs {
			t.Errorf("%q waits %v", title, lingerFor(title))
		}
	}
}
