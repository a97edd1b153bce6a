package oracle_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/gen"
	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

func TestConformance(t *testing.T) {
	dir := os.Getenv("QUERN_BPF_CONFORMANCE")
	if dir == "" {
		t.Skip("QUERN_BPF_CONFORMANCE does not name a folder with the .data files of bpf_conformance")
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*.data"))
	if len(files) == 0 {
		t.Fatalf("%s has no .data files", dir)
	}
	o := bpftest.Oracle(t)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		c, err := isa.ParseCase(file, string(text))
		if err != nil || c.Result == nil {
			t.Errorf("%s has no result: %v", file, err)
			continue
		}
		run := interp.Run(c.Program, interp.Options{})
		if run.Fate != rules.Exited || run.Result != *c.Result {
			t.Errorf("%s: the interpreter has %#x, %+v; want %#x", file, run.Result, run.Ending, *c.Result)
		}
		for _, verbatim := range []bool{false, true} {
			if end, result, err := o.Follow(c.Program, run.Inputs, verbatim); err != nil || end.Fate != rules.Exited || result != *c.Result {
				t.Errorf("%s: the specification has %#x, %+v, %v; want %#x", file, result, end, err, *c.Result)
			}
		}
	}
	t.Logf("%d files", len(files))
}

const (
	array  = ".map a array value=16|"
	lookUp = "*(u64 *)(r10 - 8) = 0|r1 = map[a]|r2 = r10|r2 += -8|call 1|"
	hash   = ".map a hash value=16|" + lookUp
	locked = ".map a array value=16 lock=0|" + lookUp + "if r0 == 0 goto out|r6 = r0|r1 = r6|"
	record = ".map a ringbuf|r1 = map[a]|r2 = 8|r3 = 0|call 131|if r0 == 0 goto out|r6 = r0|r1 = r0|r2 = 0|"
	packet = ".type xdp|r6 = *(u32 *)(r1 + 0)|r3 = *(u32 *)(r1 + 4)|r4 = r6|r4 += 8|if r4 > r3 goto out|"
	low    = ".privilege bpf|"
)

// Each is safe if it names no rule.
var verdicts = []struct {
	name, text string
	rule       rules.Rule
}{
	{"bounded loop", "r1 = 0|l: r1 += 1|if r1 < 100 goto l", ""},
	{"endless loop", "l: goto l", rules.Ends},
	{"jump out", "goto +9", rules.Confined},
	{"no such helper", "call 9999", rules.Defined},
	{"recursion", "f: call f", rules.Depth},
	{"frame pointer", "r10 += 1", rules.FramePointer},
	{"register after a call", "r2 = 0|call 7|r0 = r2", rules.Written},
	{"last byte of the stack", "*(u8 *)(r10 - 512) = 0", ""},
	{"below the stack", "*(u8 *)(r10 - 513) = 0", rules.Bounds},
	{"returned frame", "call f|r0 = *(u8 *)(r0 - 1)|goto out|f: r0 = r10|exit", rules.Live},
	{"checked lookup", hash + "if r0 == 0 goto out|r0 = *(u64 *)(r0 + 8)", ""},
	{"unchecked lookup", hash + "r0 = *(u64 *)(r0 + 8)", rules.Pointer},
	{"modulo in bounds", array + "call 7|r0 %= 9|r1 = map[a][0]|r1 += r0|r0 = *(u64 *)(r1 + 0)", ""},
	{"modulo one too far", array + "call 7|r0 %= 10|r1 = map[a][0]|r1 += r0|r0 = *(u64 *)(r1 + 0)", rules.Bounds},
	{"one input in four billion", "call 7|w0 *= 0x1234567|w0 ^= 0x7654321|if w0 != 99 goto out|r0 = *(u8 *)(r10 + 0)", rules.Bounds},
	{"read-only map", ".map a array readonly|r1 = map[a][0]|*(u8 *)(r1 + 0) = 0", rules.Permitted},
	{"read-only field", "*(u32 *)(r1 + 0) = 0", rules.Permitted},
	{"map as context", array + "r1 = map[a]|call 46", rules.Argument},
	{"inside the packet", packet + "r0 = *(u64 *)(r6 + 0)", ""},
	{"past the packet", packet + "r0 = *(u8 *)(r6 + 8)", rules.Bounds},
	{"moved packet", packet + "r2 = 0|call 44|r0 = *(u8 *)(r6 + 0)", rules.Live},
	{"submitted record", record + "call 132", ""},
	{"kept record", record, rules.Released},
	{"record after its end", record + "call 132|*(u8 *)(r6 + 0) = 0", rules.Live},
	{"lock and unlock", locked + "call 93|r1 = r6|call 94", ""},
	{"kept lock", locked + "call 93", rules.Unlocked},
	{"free lock", locked + "call 94", rules.Paired},
	{"unwritten stack", "r0 = *(u64 *)(r10 - 8)", ""},
	{"unwritten stack without perfmon", low + "*(u32 *)(r10 - 8) = 1|r0 = *(u64 *)(r10 - 8)", rules.Initialised},
	{"address as result", "r0 = r10|exit", ""},
	{"address as result without perfmon", low + "r0 = r10|exit", rules.Secret},
	{"address in a map without perfmon", low + array + "r1 = map[a][0]|*(u64 *)(r1 + 0) = r10", rules.Secret},
}

func listing(t *testing.T, text string) *isa.Program {
	return bpftest.Parse(t, strings.ReplaceAll(text+"|out: r0 = 0|exit", "|", "\n"))
}

func TestVerdicts(t *testing.T) {
	o := bpftest.Oracle(t)
	for _, c := range verdicts {
		p, want := listing(t, c.text), oracle.Unsafe
		if c.rule == "" {
			want = oracle.Safe
		}
		// The search must get there without the concrete runs too.
		for _, v := range []oracle.Verdict{o.Check(p, oracle.Anywhere), o.Prove(p, oracle.Anywhere, oracle.Verdict{Answer: oracle.Unknown})} {
			if v.Answer != want || v.Rule != c.rule {
				t.Errorf("%s: %s %s %s; want %s %s", c.name, v.Answer, v.Rule, v.Doubt, want, c.rule)
			} else if replay := interp.Run(p, interp.Options{Choose: interp.Given(v.Witness)}); replay.Rule != c.rule {
				t.Errorf("%s: the witness gives %+v", c.name, replay.Ending)
			}
		}
	}
}

func TestWhatIsNotModelledIsUnknown(t *testing.T) {
	o := bpftest.Oracle(t)
	for _, text := range []string{"call 12", "may_goto out", "r1 = *(u64 *)(r1 + 168)", ".map a other|r1 = map[a]", "call 7|if r0 != 0x51f3 goto out|call 12"} {
		if v := o.Check(listing(t, text), oracle.Anywhere); v.Answer != oracle.Unknown || !strings.Contains(v.Doubt, "not modelled") {
			t.Errorf("%s: %s %s", text, v.Answer, v.Doubt)
		}
	}
}

func TestBothSemanticsAgree(t *testing.T) {
	o, r := bpftest.Oracle(t), bpftest.Rand(2)
	for n := range 1000 {
		p := bpftest.Program(r)
		if n%4 == 0 {
			p = gen.Generate(r, gen.Options{Exact: true})
		}
		run := interp.Run(p, interp.Options{Scene: interp.NewScene(r), Steps: 500})
		if run.Fate == rules.Cut {
			continue
		}
		end, result, err := o.Follow(p, run.Inputs, n%2 == 0)
		if err != nil || end.Fate != run.Fate || end.Rule != run.Rule || end.PC != run.PC || result != run.Result {
			t.Fatalf("the specification has %+v %#x %v, the interpreter %+v, on\n%s", end, result, err, run, p.Text())
		}
	}
}

func TestNoRunBreaksASafeProgram(t *testing.T) {
	o, r := bpftest.Oracle(t), bpftest.Rand(3)
	o.Limits = oracle.Hasty
	answers := map[oracle.Answer]int{}
	for range 1500 {
		p := bpftest.Program(r)
		v := o.Prove(p, oracle.Anywhere, oracle.Verdict{Answer: oracle.Unknown})
		if answers[v.Answer]++; strings.Contains(v.Doubt, oracle.ErrDisagreement.Error()) {
			t.Fatalf("%s, on\n%s", v.Doubt, p.Text())
		}
		for n := 0; n < 4 && v.Answer == oracle.Safe; n++ {
			if tried := o.Try(p, oracle.Anywhere); tried.Answer == oracle.Unsafe {
				t.Fatalf("it is called safe, but %+v with %v:\n%s", tried.Ending, tried.Witness, p.Text())
			}
		}
	}
	if t.Log(answers, o.Spent); answers[oracle.Safe] < 300 || answers[oracle.Unsafe] < 300 {
		t.Errorf("the programs are one-sided: %v", answers)
	}
}
