package syzcompat

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/syzlang"
)

const opener = "r0 = open(&(0x7f0000000000)='./file0\\x00', 0x2)\nread(r0, 0x10)\nclose(r0)\n"

func noPseudoCalls(c *syzlang.Call) error {
	if c.Pseudo {
		return errors.New("not here")
	}
	return nil
}

func programsOf(s *Script) (all []string) {
	for _, p := range s.Programs {
		all = append(all, string(p.Text()))
	}
	return all
}

const newLog = `last executing test programs:

1m2.5s ago: executing program 3 (id=17):
` + opener + `
350.1ms ago: executing program 0 (id=18):
getpid(0x1)
renamed$thing(0x0)
syz_absent()

0s ago: executing program 1 (id=19):
socket(0x1) (async)
getpid() (fail_nth: 2)

kernel console output (not intermixed with test programs):

[   31.123456][ T5071] executing program
close(0x5)
`

const oldLog = `Warning: Permanently added '[localhost]:1569' (ED25519) to the list of known hosts.
2019/01/02 03:04:05 fuzzer started
03:04:06 executing program 0 (fault-call:1 fault-nth:0):
r0 = socket(0x2)
[   31.000001] FAULT_INJECTION: forcing a failure in read(0x1)
close(r0)

[   32.000000] eth0: link up03:04:07 executing program 1:
r0 = open(&(0x7f0000000000)='./fi[   32.100000][  T12] one line
[   32.100001][  T12] and another
le0\x00', 0x2)
read(r0, 0x10)[   32.200000] after a call
read(r0, [   32.300000] the rest never comes
close(r0)
2024/01/02 03:04:08 executing program:
open(&(0x7f0000000000)='[    1.000000] executing program 1:\x00', 0x0)
03:04:09 executing program 2:
socket(0x`

func TestLogs(t *testing.T) {
	for log, want := range map[string]struct{ programs, notes []string }{
		newLog: {
			[]string{opener, "getpid()\n", "socket(0x1) (async)\ngetpid() (fail_nth: 2)\n"},
			[]string{"repaired: 1; the first: log:9:", "--descriptions missing?), left out: 1; the first: log:10:", "log:11: syz_absent: not here"},
		},
		oldLog: {
			[]string{"r0 = socket(0x2)\nclose(r0) (fail_nth: 1)\n", opener, "open(&(0x7f0000000000)='[    1.000000] executing program 1:\\x00', 0x0)\n"},
			[]string{"Garbled calls, left out: 2; the first: log:13:"},
		},
	} {
		for name, text := range asSaved(log) {
			s, err := ParseLog(target(t), "log", []byte(text), noPseudoCalls)
			if err != nil || !IsLog([]byte(text)) || IsReproducer([]byte(text)) {
				t.Fatalf("%s: %v", name, err)
			}
			if got := programsOf(s); !slices.Equal(got, want.programs) {
				t.Errorf("%s: got %q", name, got)
			}
			wantNotes(t, s.Notes, want.notes...)
		}
	}
}

func TestWhatIsNoLog(t *testing.T) {
	for _, text := range []string{
		opener, "[ 1.000000] executing program\n", "# executing program 1:\ngetpid()\n", `write(1, "executing program\n", 18);`,
		"open(&AUTO='executing program 1:', 0x0)\n",
	} {
		if IsLog([]byte(text)) {
			t.Errorf("%q is taken for a log", text)
		}
	}
	for text, want := range map[string]string{"executing program 0:\n": "no programs", "executing program 0:\nother()\n": "log:2:1: unknown call other"} {
		if _, err := ParseLog(target(t), "log", []byte(text), noPseudoCalls); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestTheConsoleMayBreakInAnywhere(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		at := rapid.IntRange(0, len(opener)).Draw(rt, "at")
		noise := strings.Repeat("[   12.345678][ T123] "+rapid.StringMatching(`[ -~]*`).Draw(rt, "message")+"\n", rapid.IntRange(1, 3).Draw(rt, "lines"))
		s, err := ParseLog(target(t), "log", []byte("executing program 0:\n"+opener[:at]+noise+opener[at:]), noPseudoCalls)
		if err != nil || !slices.Equal(programsOf(s), []string{opener}) || len(s.Notes) > 0 {
			rt.Fatalf("got %q, %q, %v", programsOf(s), s.Notes, err)
		}
	})
}

func TestReproducerOptions(t *testing.T) {
	const program = "r0 = socket(0x1)\nread(r0, 0x1)\ngetpid()\nclose(r0)\n"
	for options, want := range map[string]struct {
		programs []string
		repeat   bool
		sandbox  job.Sandbox
		notes    []string
	}{
		"# A link.\n#" + `{"threaded":true,"repeat":true,"procs":6,"slowdown":1,"sandbox":"namespace","sandbox_arg":0,"usb":true,"close_fds":false}`: {
			[]string{program}, true, job.Namespace, []string{"6 processes", "does not need: slowdown, threaded", "no meaning in Quern: usb"},
		},
		`#{"repeat":true,"repeat_times":2,"procs":1,"sandbox":"","fault_call":-1}`: {programs: []string{program, program}},
		"# {Threaded:false Repeat:false RepeatTimes:0 Procs:1 Sandbox:android Wifi:true LegacyOptions:{Collide:false Fault:true FaultCall:1 FaultNth:0}}": {
			[]string{strings.Replace(program, "r0, 0x1)", "r0, 0x1) (fail_nth: 1)", 1)}, false, job.Setuid, []string{"android", "no meaning in Quern: Wifi"},
		},
		"#{Threaded:true Collide:true Repeat:true Procs:1 Sandbox: Fault:false FaultCall:-1 FaultNth:0 EnableTun:true}": {
			[]string{program, strings.Replace(program, "r0, 0x1)", "r0, 0x1) (async)", 1)}, true, job.NoSandbox, []string{"does not need: EnableTun, Threaded"},
		},
	} {
		for name, text := range asSaved(options + "\n" + program) {
			s, err := ParseReproducer(target(t), "repro", []byte(text))
			if err != nil || !IsReproducer([]byte(text)) {
				t.Fatalf("%s, %s: %v", options, name, err)
			}
			if got := programsOf(s); !slices.Equal(got, want.programs) || s.Repeat != want.repeat || s.Sandbox != want.sandbox {
				t.Errorf("%s, %s: got %q, %+v", options, name, got, s)
			}
			wantNotes(t, s.Notes, want.notes...)
		}
	}
}

func TestReproducerNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"\n#{\"procs\":1,\ngetpid()":                   "repro:2: the options: ",
		"#{\"procs\":\"many\"}\ngetpid()":              `procs is "many"`,
		"#{\"sandbox\":\"jail\"}\ngetpid()":            `the sandbox is "jail"`,
		"#{\"fault\":true,\"fault_call\":1}\ngetpid()": "not in the program",
		"#{\"procs\":1}\ngetpid()\nother()":            "repro:3:1: unknown call other",
		"#{\"procs\":1}\n":                             "no calls",
	} {
		if _, err := ParseReproducer(target(t), "repro", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzScripts(f *testing.F) {
	for _, text := range []string{newLog, oldLog, `#{"collide":true,"fault":true,"repeat":true,"repeat_times":2}` + "\n" + opener} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if p, err := ParseTest(target(t), "test", text); err == nil && (Setting{}).Excludes(text) == "" && p.Validate() != nil {
			t.Error(p.Validate())
		}
		s, err := ParseLog(target(t), "log", text, noPseudoCalls)
		if IsReproducer(text) {
			s, err = ParseReproducer(target(t), "repro", text)
		}
		if err != nil {
			return
		}
		for _, p := range s.Programs {
			if err := p.Validate(); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestOpenCrash(t *testing.T) {
	dir := t.TempDir()
	if _, err := OpenCrash(dir); err == nil {
		t.Error("an empty directory is a crash")
	}
	write(t, dir, "description", "WARNING in f\r\n")
	if err := os.Chtimes(write(t, dir, "log9", ""), time.Time{}, time.Now().Add(-time.Hour)); err != nil {
		t.Fatal(err)
	}
	for _, better := range [][2]string{{"log1", "report1"}, {"repro.cprog", "repro.report"}, {"repro.prog", "repro.report"}} {
		want := Crash{write(t, dir, better[0], ""), filepath.Join(dir, better[1]), "WARNING in f"}
		if got, err := OpenCrash(dir); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}
