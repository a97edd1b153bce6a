package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// These tests run the command on real kernels in QEMU.

func readJUnit(t *testing.T, path string) (findings, lines *junitSuite) {
	var all junitSuites
	text, err := os.ReadFile(path)
	if err == nil {
		err = xml.Unmarshal(text, &all)
	}
	if err != nil || len(all.Suites) != 2 {
		t.Fatalf("%v\n%s", err, text)
	}
	return all.Suites[0], all.Suites[1]
}

func TestFocusOnAPatch(t *testing.T) {
	t.Parallel()
	patched, plain, work, junit := plantedKernel(t), vmtest.Config(t).Kernel.Dir, t.TempDir(), filepath.Join(t.TempDir(), "out", "quern.xml")
	if _, said := quern[failure](t, exitBadInput, "fuzz", "--kernel", plain, "--workdir", work, "--focus", plantedPatch); !strings.Contains(said, "not to be applied") {
		t.Errorf("without the patch: %s", said)
	}
	// A campaign that meets the bug among its first programs has had no time to press on anything.
	var result fuzzResult
	for tries := 0; tries < 8 && (tries == 0 || result.Boost.Mutants.Reached == 0 || result.Focus.Inputs < 10); tries++ {
		work = t.TempDir()
		result, _ = quern[fuzzResult](t, exitCheckFailed, "fuzz", "--kernel", patched, "--workdir", work, "--vms", "1", "--calls", nearPlanted, "--programs", "60000",
			"--findings", "1", "--repro-share", "0", "--focus", plantedPatch, "--base", plain, "--fail-on-finding", "--junit", junit)
	}
	if len(result.Findings) != 1 || result.Base[result.Findings[0].ID].Has || result.Boost.Mutants.Reached == 0 {
		t.Fatalf("got %+v", result)
	}
	if rarity := result.Findings[0].Rarity; rarity == nil || !rarity.Before || rarity.Inputs == 0 {
		t.Errorf("its rarity is %+v", rarity)
	}
	// The runs that got further crashed, and left no trace.
	verdictOf := func(r *focusResult, text string) focus.Verdict {
		return r.Lines[slices.IndexFunc(r.Lines, func(l focus.Line) bool { return strings.Contains(l.Text, text) })].Verdict
	}
	if f := result.Focus; len(f.Lines) != 10 || verdictOf(f, "0x51c3") != focus.Reached || verdictOf(f, "kfree") != focus.NotReached || f.Inputs < 10 {
		t.Errorf("got %+v", f.Report)
	}
	if findings, lines := readJUnit(t, junit); findings.Failures != 1 || !strings.Contains(findings.Cases[1].Failure.Text, "fs/eventfd.c:") || lines.Failures != 0 || lines.Skipped == 0 {
		t.Errorf("got %+v and %+v", findings, lines)
	}

	quern[coverResult](t, exitDone, "cover", "--workdir", work, "--focus", plantedPatch, "--min-reached", "10")
	later, _ := quern[coverResult](t, exitCheckFailed, "cover", "--workdir", work, "--focus", plantedPatch, "--min-reached", "100", "--rare")
	if later.Focus.Tally != result.Focus.Tally || later.Focus.Inputs != result.Focus.Inputs || len(later.Rare) < later.RareBlocks || later.RareBlocks != (result.Blocks+19)/20 {
		t.Fatalf("got %+v and %+v", later, later.Focus.Report)
	}
	rare := later.Rare[0]
	seed, _ := quern[shownInput](t, exitDone, "corpus", "show", rare.Seed[:12], "--workdir", work)
	if rare.Line == 0 || rare.Function == "" || rare.CallName == "" || !strings.Contains(strings.Split(seed.Program, "\n")[rare.Call], rare.CallName+"(") {
		t.Errorf("got %+v of\n%s", rare, seed.Program)
	}
}

func TestAFindingThatTheBaseHasDoesNotFail(t *testing.T) {
	t.Parallel()
	base, bug := yardstickBug(t, "mqueue")
	junit := filepath.Join(t.TempDir(), "quern.xml")
	spec, err := yardstick.Spec()
	if err != nil {
		t.Fatal(err)
	}
	tested, _ := quern[builtKernel](t, exitDone, "kernel", "build", "--patch", spec.Patches[0], "--patch", plantedPatch)
	result, _ := quern[fuzzResult](t, exitDone, "fuzz", "--kernel", tested.Dir, "--cmdline", yardstick.Cmdline(bug), "--workdir", t.TempDir(), "--vms", "1",
		"--calls", "mq_*", "--programs", "60000", "--findings", "1", "--focus", "ipc/mqueue.c", "--base", base, "--fail-on-finding", "--junit", junit)
	if findings, _ := readJUnit(t, junit); len(result.Findings) != 1 || !result.Base[result.Findings[0].ID].Has || findings.Failures != 0 || findings.Skipped != 1 {
		t.Errorf("got %+v and %+v", result, findings)
	}
}

func TestBoostIsMeasuredFromAWarmCorpus(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	result, _ := quern[boostResult](t, exitDone, "bench", "boost", "no-boost", "default", "focus=sys_timerfd_gettime", "--kernel", vmtest.Config(t).Kernel.Dir,
		"--out", out, "--seeds", "1", "--jobs", "1", "--calls", "timerfd*,eventfd*,read,close", "--warm", "500", "--programs", "500")
	for _, arm := range result.Arms {
		if r := arm.Rare; r.InputsBefore == 0 || r.Inputs.Median < float64(r.InputsBefore) || r.Percentiles[100] < 100 || arm.Blocks.Median < 500 || r.Counting.Median == 0 {
			t.Errorf("got %+v and %+v", arm, r)
		}
	}
	if f := result.Arms[2].Focus; f == nil || f.Line.File != "fs/timerfd.c" || f.Gained.Median == 0 {
		t.Errorf("the focus got %+v", f)
	}
	if plot, err := os.ReadFile(result.Plot); err != nil || strings.Count(string(plot), "<polyline") != 8 {
		t.Errorf("%v\n%s", err, plot)
	}
}
