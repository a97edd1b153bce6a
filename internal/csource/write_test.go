package csource

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// fromFile reads steps that are set apart by "---". The comments "blocks" and "as nobody" mark a
// call and its step.
func fromFile(t *testing.T, path string) Reproducer {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	r := Reproducer{Title: "WARNING in example", Kernel: "6.12.0", Repeat: strings.Contains(string(text), "(async")}
	for part := range strings.SplitSeq(string(text), "---\n") {
		step := Step{Prog: parse(t, part)}
		for _, c := range step.Prog.Calls {
			step.Blocked = append(step.Blocked, strings.Contains(c.Comment, "blocks"))
			if strings.Contains(c.Comment, "as nobody") {
				step.Credentials = &job.Credentials{UID: 65534, GID: 65534}
			}
		}
		r.Steps = append(r.Steps, step)
	}
	r.Setup = Likely(r.Steps)
	return r
}

func TestGolden(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/*.syz")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	var sources [][]byte
	for _, path := range paths {
		got, golden := write(t, fromFile(t, path)), strings.TrimSuffix(path, ".syz")+".c"
		if *update {
			if err := os.WriteFile(golden, got, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(golden); err != nil || string(got) != string(want) {
			t.Errorf("%s is out of date (%v); -update rewrites it as:\n%s", golden, err, got)
		}
		sources = append(sources, got)
	}
	compile(t, sources, "-fsyntax-only")
}

func TestTitleSurvivesTheComment(t *testing.T) {
	t.Parallel()
	var headings string
	for _, title := range []string{
		"KASAN: slab-use-after-free Read in f", "a */ b /* c /*/ *//", "ends in ??/", "ends in \\", "\\x41 ???",
		"two\n * Title: lines\r\n#error", "\x00\xff\u202e", "/ * ", "",
	} {
		r := Reproducer{Title: title, Kernel: title, Steps: []Step{{Prog: parse(t, "getpid()")}}}
		if got := Field(write(t, r), "Title"); got != title {
			t.Errorf("got %q, want %q", got, title)
		}
		headings += heading(r)
	}
	compile(t, [][]byte{[]byte(headings)}, "-fsyntax-only", "-trigraphs")
	if got := Field([]byte("/*\r\n * Title: mailed\r\n */"), "Title"); got != "mailed" {
		t.Errorf("with CRLF: got %q", got)
	}
	if got := Field([]byte("int main;"), "Title"); got != "" {
		t.Errorf("without a heading: got %q", got)
	}
}

func TestLikely(t *testing.T) {
	for text, want := range map[string]string{
		`getpid()`: "none",
		`openat(0xffffffffffffff9c, &AUTO='./file0\x00', 0x42, 0x180)`: "directory",
		`socket$inet_udp(AUTO, 0x2, AUTO)`:                             "network",
		`write(0xffffffffffffffff, &AUTO='abc', 0x3)`:                  "none",
		`write(0xffffffffffffffff, &AUTO='abc', 0x4)`:                  "addresses",
		`close(0x1) (async)`:                                           "realtime, descriptors",
	} {
		if got := Likely([]Step{{Prog: parse(t, text)}}); got.String() != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestEveryPartCountsAndCompilesAlone(t *testing.T) {
	t.Parallel()
	r := Reproducer{Steps: []Step{{Prog: parse(t, "getpid()")}}}
	bare := write(t, r)
	var sources [][]byte
	var all Setup
	for _, r.Setup = range FullSetup.Parts() {
		source := write(t, r)
		if string(source) == string(bare) {
			t.Errorf("%s changes nothing", r.Setup)
		}
		sources, all = append(sources, source), all|r.Setup
	}
	if all != FullSetup {
		t.Errorf("the parts make %b of %b", all, FullSetup)
	}
	compile(t, sources, "-fsyntax-only")
}

func TestWriteRefusesWhatCannotRun(t *testing.T) {
	for want, steps := range map[string][]Step{
		"needs a program": nil,
		"program 2: call 1 (syz_odd): the executor does not have": {{Prog: &prog.Prog{Target: target(t)}}, {Prog: parse(t, "syz_odd()")}},
		"larger than the limit":                                   {{Prog: parse(t, `write(0x3, &AUTO=""/2000000, 0x1)`)}},
	} {
		if _, err := Write(Reproducer{Steps: steps}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLargeBuffersStayCompact(t *testing.T) {
	data := strings.Repeat("41", 200_000) + strings.Repeat("00", 200_000) + "ff"
	source := write(t, Reproducer{Steps: []Step{{Prog: parse(t, `write(0x3, &AUTO="`+data+`", AUTO)`)}}})
	if want := "[400001] = { [0 ... 199999] = 0x41, [400000] = 0xff };"; !strings.Contains(string(source), want) {
		t.Errorf("no %s in:\n%.4000s", want, source)
	}
}
