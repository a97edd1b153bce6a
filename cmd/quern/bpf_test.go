package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bench/verifier"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

func TestVerifierBugFromFindingToFix(t *testing.T) {
	vmtest.Config(t)
	k, _ := quern[builtKernel](t, exitDone, "kernel", "build", "--patch", "../../internal/yardstick/verifier.patch")
	dir := t.TempDir()
	work, folder := filepath.Join(dir, "work"), filepath.Join(dir, "out")
	campaign := []string{"bpf", "fuzz", "--kernel", k.Dir, "--workdir", work, "--seed", "1", "--suppress", "rejects|blames|follows|xdp_load_bytes"}
	r, _ := quern[bpfFuzzResult](t, exitCheckFailed, append(campaign, "--cmdline", "planted.spill=1", "--findings", "1", "--duration", "10m", "--fail-on-finding")...)
	f := r.Findings[0]
	if f.Kind != finding.Unsound || !strings.Contains(f.Title, "data/initialised") || r.Blocks < 1000 || r.Blocks > r.VerifierBlocks {
		t.Fatalf("%+v", r)
	}
	shown, _ := quern[shownFinding](t, exitDone, "findings", "show", f.ID, "--workdir", work)
	if strings.Count(shown.Reproducer, "\n") > 20 || !strings.Contains(shown.Report, "processed ") || !slices.Contains(shown.Lists, "bpf@vger.kernel.org") {
		t.Errorf("%+v", shown)
	}
	quern[exported](t, exitDone, "findings", "export", f.ID, folder, "--workdir", work)
	if text, err := os.ReadFile(filepath.Join(folder, "selftest.c")); err != nil || !strings.Contains(string(text), "__failure_unpriv") {
		t.Errorf("%v\n%s", err, text)
	}
	if got, _ := quern[reproResult](t, exitDone, "repro", f.ID, "--workdir", work, "--boots", "1"); got.Reproduction.Crashes != 1 {
		t.Errorf("%+v", got.Reproduction)
	}
	if v, _ := quern[verdict](t, exitCheckFailed, "verify", f.ID, "--workdir", work, "--kernel", k.Dir); v.Verdict != stillWrong {
		t.Errorf("%+v", v)
	}
	if v, _ := quern[verdict](t, exitDone, "verify", filepath.Join(folder, "repro.c"), "--kernel", k.Dir, "--cmdline", ""); v.Verdict != fixed {
		t.Errorf("%+v", v)
	}
	if c, _ := quern[bpfCheckResult](t, exitDone, "bpf", "check", filepath.Join(folder, "repro.s"), "--kernel", k.Dir); c.Oracle != "unsafe" || c.Verifier != "rejected" {
		t.Errorf("%+v", c)
	}
	again, _ := quern[bpfFuzzResult](t, exitDone, append(campaign, "--programs", "100", "--fail-on-finding")...)
	if again.Programs != 100 || again.Blocks < r.Blocks || again.Corpus < r.Corpus || again.Outcomes[judge.BothAccept] == 0 {
		t.Errorf("after %+v\ncomes %+v", r.Stats, again.Stats)
	}
}

func TestVerifierCrashGetsALoader(t *testing.T) {
	vmtest.Config(t)
	r, _ := quern[verifier.Planted](t, exitDone, "bench", "bpf", "--planted", "--bugs", "nullable", "--vms", "1")
	if r.Ratio != 1 {
		t.Errorf("%+v", r)
	}
}

func TestOracleAgreesWithTheKernel(t *testing.T) {
	vmtest.Config(t)
	a, _ := quern[verifier.Agreement](t, exitDone, "bench", "bpf", "--agreement", "400", "--seed", "1")
	if a.Compared != 400 || a.Compiled == 0 || a.Distinct < 100 || len(a.Disagreements) > 0 {
		t.Errorf("%+v", a)
	}
	s, _ := quern[verifier.Selftests](t, exitDone, "bench", "bpf", "--selftests")
	if s.Ratio < 0.6 || s.BothAccept < 100 || s.BothReject < 100 {
		t.Errorf("%+v", s)
	}
	for kind, names := range s.Disagreements {
		if strings.Contains(kind, "accepts") || strings.Contains(kind, "wrong") {
			t.Errorf("%s: %q", kind, names)
		}
	}
	speed, _ := quern[speedResult](t, exitDone, "bench", "bpf", "--programs", "200", "--seed", "1", "--out", t.TempDir())
	if table, err := os.ReadFile(speed.Files[0]); err != nil || strings.Count(string(table), "\n") != 201 || speed.Ratio <= 0 || speed.Gain.Programs == 0 {
		t.Errorf("%v, %+v", err, speed.Speed)
	}
}
