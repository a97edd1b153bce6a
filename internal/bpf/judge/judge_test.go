package judge_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
)

const (
	narrowed = "0: (79) r0 = *(u64 *)(r1 +48) ; R0_w=scalar()\n1: (57) r0 &= 7 ; R0_w=scalar(umax=7,var_off=(0x0; 0x7))\n"
	modulo   = "0: (79) r0 = *(u64 *)(r1 +48) ; R0_w=scalar()\n1: (97) r0 %= 8 ; R0_w=scalar()\n2: (bf) r2 = r10 ; R2_w=fp0\n" +
		"3: (0f) r2 += r0 ; R2_w=fp()\n4: (71) r0 = *(u8 *)(r2 -8)\n"
	// The verifier takes -1 first, and comes back for 0.
	split = "0: (79) r0 = *(u64 *)(r1 +48) ; R0_w=scalar()\n1: (c7) r0 s>>= 63 ; R0_w=scalar(smin=-1,smax=0)\n2: (44) w0 |= 31 ; R0_w=0xffffffff\n"
)

// Each log is its own listing, as far as the verifier got. The rest follows.
var comparisons = []struct {
	name, log, said, rest string
	rejects               bool
	want                  judge.Outcome
	title                 string
}{
	{name: "right bounds", log: narrowed + "2: (95) exit\n", want: judge.BothAccept},
	{name: "wrong bounds", log: strings.Replace(narrowed, "umax=7", "umax=6", 1) + "2: (95) exit\n", want: judge.WrongBounds, title: "wrong bounds after a 64-bit &="},
	{name: "crossed bounds", log: strings.Replace(narrowed, "umax=7", "u32_min=5,u32_max=4", 1) + "2: (95) exit\n", want: judge.WrongBounds, title: "&="},
	{name: "crossed signed bounds", log: strings.Replace(narrowed, "umax=7", "smin=0,smax=-1", 1) + "2: (95) exit\n", want: judge.WrongBounds, title: "&="},
	{name: "bounds around zero", log: strings.Replace(narrowed, "umax=7", "smin=-1,smax=7,s32_min=-1,s32_max=7,u32_max=-2", 1) + "2: (95) exit\n", want: judge.BothAccept},
	{name: "past the stack", log: "0: (71) r0 = *(u8 *)(r10 +0)\n1: (95) exit\n", want: judge.AcceptedUnsafe, title: "a load that breaks memory/bounds"},
	{name: "a helper that fails", rest: ".type xdp\n.privilege bpf\nr2 = 100\nr3 = r10\nr3 += -8\nr4 = 8\ncall 189\nr0 = *(u64 *)(r10 - 8)\nexit",
		want: judge.AcceptedUnsafe, title: "data/initialised after bpf_xdp_load_bytes fails"},
	{name: "an exit's offset", rest: "r0 = 0\n.raw 0x95, 0, 0, 1, 0", want: judge.BothAccept},
	{name: "caught", log: "0: (71) r0 = *(u8 *)(r10 +0)\n", said: "invalid read from stack\n", rest: "exit", rejects: true, want: judge.BothReject},
	{name: "modulo", log: modulo, said: "invalid unbounded variable-offset read\n", rest: "exit", rejects: true, want: judge.RejectedSafe, title: "division or modulo"},
	{name: "wrong place", log: modulo, said: "invalid unbounded variable-offset read\n", rest: "r10 = 0\nexit", rejects: true, want: judge.OtherReason, title: "blames"},
	{name: "policy", log: "0: (61) r0 = *(u32 *)(r10 -5)\n", said: "misaligned stack access\n", rest: "exit", rejects: true, want: judge.Policy},
	{name: "a helper that 6.1 is built without", log: "0: (85) call 7\n1: (95) exit\n", said: "kernel subsystem misconfigured func bpf_get_prandom_u32#7\n", rejects: true, want: judge.Policy},
	{name: "a fetch over its pointer", log: "0: (bf) r1 = r10\n1: (db) r1 = atomic64_fetch_add((u64 *)(r1 -8), r1)\n", rest: "r0 = 0\nexit", rejects: true,
		said: "misaligned access off (0x0; 0xffffffffffffffff)+0+-8 size 8\n", want: judge.RejectedSafe, title: "its pointer as its source"},
	{name: "a split state", log: split + "3: (95) exit\n", said: "from 2 to 2: R0=0\n2: (44) w0 |= 31 ; R0_w=31\n3: (95) exit\n", want: judge.BothAccept},
	{name: "half a split state", log: split + "3: (bf) r0 = r5\n", said: "R5 !read_ok\n", rest: "exit", rejects: true, want: judge.BothReject},
	{name: "a dead branch", log: narrowed + "2: (25) if r0 > 0x7 goto pc+0\n", said: "REG INVARIANTS VIOLATION (true_reg1): range\n3: (95) exit\n", rest: "exit",
		want: judge.DeadPath, title: "contradict"},
	{name: "a live contradiction", log: narrowed, said: "REG INVARIANTS VIOLATION (alu): range\n2: (95) exit\n", rest: "exit", want: judge.WrongBounds, title: "&="},
}

func TestCompare(t *testing.T) {
	j := judge.Judge{Oracle: bpftest.Oracle(t)}
	for _, c := range comparisons {
		reply := &trial.Reply{Log: c.log + c.said}
		if c.rejects {
			reply.Errno = syscall.EACCES
		}
		got := j.Compare(trial.Trial{Program: bpftest.Parse(t, c.log+c.rest), LogLevel: 2}, reply)
		if got.Outcome != c.want || !strings.Contains(got.Title, c.title) || (got.Title == "") != (c.title == "") {
			t.Errorf("%s: %s %q; want %s %q", c.name, got.Outcome, got.Title, c.want, c.title)
		}
	}
}

func TestResultsAreCompared(t *testing.T) {
	j := judge.Judge{Oracle: bpftest.Oracle(t)}
	load := trial.Trial{Program: bpftest.Parse(t, "r0 = -7\nr0 s/= 2\nexit"), Scene: new(interp.Scene)}
	for result, want := range map[uint32]judge.Outcome{0xfffffffd: judge.BothAccept, 0xfffffffc: judge.WrongResult} {
		if got := j.Compare(load, &trial.Reply{Ran: true, Result: result}); got.Outcome != want {
			t.Errorf("%#x: %s; want %s", result, got.Outcome, want)
		}
	}
}

func TestASampleSeesOnlyTheEnd(t *testing.T) {
	j := judge.Judge{Oracle: bpftest.Oracle(t), Sampling: true}
	for padding, want := range map[int]judge.Outcome{0: judge.RejectedSafe, judge.SampleSteps: judge.SampleRejects} {
		p := bpftest.Parse(t, "r0 = *(u64 *)(r1 + 48)\nr0 %= 8\n"+strings.Repeat("r3 = 0\n", padding)+"r2 = r10\nr2 += r0\nr0 = *(u8 *)(r2 - 8)\nexit")
		var log strings.Builder
		for pc := range len(p.Insns) - 1 {
			fmt.Fprintf(&log, "%d: (00) %s ; R0=scalar()\n", pc, p.Line(pc))
		}
		if got := j.Compare(trial.Trial{Program: p}, &trial.Reply{Errno: syscall.EACCES, Log: log.String() + "invalid read\n"}); got.Outcome != want {
			t.Errorf("%d instructions after the loss: %s; want %s", padding, got.Outcome, want)
		}
	}
}

func TestMinimizeKeepsWhatMatters(t *testing.T) {
	p := bpftest.Parse(t, ".type xdp\n.map a hash\nr1 = map[a]\nr2 = 1\nif r2 > 3 goto +1\nr2 *= 5\nr10 += 1\nr0 = 0\nexit")
	short := judge.Minimize(p, func(p *isa.Program) bool { return strings.Contains(p.Text(), "r10 += 1") })
	if want := ".type socket_filter\n.privilege admin\n  0: r10 += 1\n"; short.Text() != want {
		t.Errorf("got\n%s", short.Text())
	}
}

// A log comes from the guest.
func FuzzCompare(f *testing.F) {
	j := judge.Judge{Oracle: bpftest.Oracle(f), Sampling: true}
	p := bpftest.Parse(f, modulo+"if r0 > 1 goto +0\ncall +0\nexit")
	for _, c := range comparisons {
		f.Add(c.log+c.said, c.rejects)
	}
	j.Limits = oracle.Hasty
	f.Fuzz(func(t *testing.T, log string, rejects bool) {
		reply := &trial.Reply{Log: log}
		if rejects {
			reply.Errno = syscall.EACCES
		}
		if got := j.Compare(trial.Trial{Program: p, LogLevel: 2}, reply); got.Outcome == "" {
			t.Error("there is no outcome")
		}
	})
}
