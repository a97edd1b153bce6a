package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// writeCorpusDB writes a corpus.db of n programs, and returns its content.
func writeCorpusDB(t *testing.T, path string, n int) []byte {
	var programs [][]byte
	for i := range n {
		programs = append(programs, fmt.Appendf(nil, "r0 = eventfd2(%#x, 0x0)\nclose(r0)\n", i))
	}
	if err := syzcompat.WriteCorpus(path, programs); err != nil {
		t.Fatal(err)
	}
	return contentOf(t, path)
}

func contentOf(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestATruncatedCorpusOrOneBadSeedCostsNothingElse(t *testing.T) {
	data := writeCorpusDB(t, filepath.Join(t.TempDir(), "whole.db"), 100)
	// A byte in the key of the first record, and the end of the last.
	data[30] ^= 1
	damaged, seed, work := writeFile(t, "corpus.db", string(data[:len(data)-5])), writeFile(t, "seed", "getpid()\nclose(&"), t.TempDir()
	got, stderr := quern[importResult](t, exitDone, "corpus", "import", damaged, seed, writeFile(t, "good", "getpid()"), "--workdir", work)
	if got.Programs != 99 || got.Lost != 2 || got.Skipped != 1 || len(got.Problems) != 3 {
		t.Errorf("got %+v", got)
	}
	for _, place := range []string{damaged + ": byte 16: ", "runs past the end of the file", seed + ":2:8: "} {
		if !strings.Contains(stderr, place) {
			t.Errorf("%q is not named in:\n%s", place, stderr)
		}
	}
	if stats, _ := quern[corpusStats](t, exitDone, "corpus", "stats", "--workdir", work); stats.Programs != 99 {
		t.Errorf("stored: %+v", stats)
	}
	if !bytes.Equal(contentOf(t, damaged), data[:len(data)-5]) {
		t.Error("the source has changed")
	}
}

func TestBenchFileHasAnObjectForEachTickAndTheEnd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bench")
	series, err := openBenchFile(path)
	if err != nil {
		t.Fatal(err)
	}
	defer series.close()
	var stats campaign.Stats
	ticks := make(chan time.Time)
	stop := series.record(func() campaign.Stats {
		stats.Seconds, stats.Blocks = stats.Seconds+60, stats.Blocks+7
		return stats
	}, 2, ticks)
	ticks <- time.Time{}
	ticks <- time.Time{}
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	got, err := syzcompat.ReadBench(bytes.NewReader(contentOf(t, path)))
	if err != nil || len(got) != 3 || got[2]["coverage"] != 21 || got[2]["fuzzing"] != uint64(2*3*time.Minute) {
		t.Errorf("got %v, %v", got, err)
	}
	full, err := openBenchFile("/dev/full")
	if err != nil {
		t.Fatal(err)
	}
	defer full.close()
	if err := full.record(func() campaign.Stats { return stats }, 1, nil)(); err == nil {
		t.Error("a full disk goes unnoticed")
	}
}

// The rest run the command on real kernels in QEMU.

func TestCampaignFromAManagersFile(t *testing.T) {
	t.Parallel()
	kernel, work := vmtest.Config(t).Kernel, t.TempDir()
	db, bench := filepath.Join(work, syzcompat.CorpusFile), filepath.Join(t.TempDir(), "bench")
	before := writeCorpusDB(t, db, 3)
	manager := writeFile(t, "manager.cfg", fmt.Sprintf(`{"target": "linux/amd64", "type": "qemu", "workdir": %q, "kernel_obj": %q,
		"enable_syscalls": ["eventfd*", "close"], "vm": {"count": 1, "cmdline": "root=/dev/sda console=tty0"}}`, work, kernel.Dir))
	result, stderr := quern[fuzzResult](t, exitDone, "fuzz", "--config", manager, "--programs", "300", "--bench-file", bench)
	ours, err := store.Open(filepath.Join(work, "quern"))
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	corpus, err := ours.Corpus(store.Fuzz, kernel.BuildID)
	if err != nil {
		t.Fatal(err)
	}
	// They are alike, so a later one may have nothing left to claim.
	imported := slices.DeleteFunc(corpus.Inputs, func(in store.Input) bool { return in.Origin != store.Imported })
	if len(imported) != 3 || !slices.ContainsFunc(imported, func(in store.Input) bool { return in.Claimed }) || result.Origins["recheck"].Programs < 4 {
		t.Errorf("%d imported programs, and the origins %v:\n%s", len(imported), result.Origins, stderr)
	}
	if entries, err := os.ReadDir(work); err != nil || len(entries) != 2 || !bytes.Equal(contentOf(t, db), before) {
		t.Errorf("the manager's directory has changed: %v, %v", entries, err)
	}
	series, err := syzcompat.ReadBench(bytes.NewReader(contentOf(t, bench)))
	if err != nil || len(series) == 0 {
		t.Fatalf("got %v, %v", series, err)
	}
	if last := series[len(series)-1]; last["coverage"] != uint64(result.Blocks) || last["exec total"] != result.Programs || last["fuzzing"] == 0 {
		t.Errorf("the series ends with %v, and the campaign with %+v", last, result)
	}
}

const plantedProgram = "r0 = eventfd2(0x0, 0x1)\nwrite$eventfd(r0, &(0x7f0000000000)=0x51c3a7e90d24b86f, 0x8)\n"

func TestCheckOfStatedResults(t *testing.T) {
	t.Parallel()
	args := []string{"run", "--kernel", plantedKernel(t), "--check"}
	const waits = "r0 = eventfd2(0x0, 0x0)\nread$eventfd(r0, &AUTO, 0x8) # "
	tests := [][3]string{
		{"close(0xffffffffffffffff) # EBADF\ngetpid()", testPassed},
		{waits + "unfinished", testPassed},
		{plantedProgram, testFailed, "the kernel crashed: " + plantedTitle},
		{waits + "blocked\nwrite$eventfd(r0, &AUTO=0x1, 0x8)", testPassed},
		{"getpid()\nclose(0xffffffffffffffff)", testFailed, "call 2 (close): wanted success, got EBADF"},
		{"close(0xe0)", testSkipped, "call 1 (close): the executor refuses it"},
	}
	for _, test := range tests {
		args = append(args, writeFile(t, "test", test[0]))
	}
	got, _ := quern[checkedTests](t, exitCheckFailed, args...)
	for i, test := range tests {
		if one := got.Tests[i]; one.Result != test[1] || one.Reason != test[2] {
			t.Errorf("%q: got %+v", test, one)
		}
	}
}

func TestSyzkallersLogsAndReproducers(t *testing.T) {
	t.Parallel()
	kernel := plantedKernel(t)
	log := "last executing test programs:\n\n2s ago: executing program 0 (id=1):\ngetpid(0x1)\n\n1s ago: executing program 1 (id=2):\n" + plantedProgram +
		"\n0s ago: executing program 0 (id=3):\ngetuid()\n\nkernel console output (not intermixed with test programs):\n\n"
	ran, _ := quern[runResult](t, exitDone, "run", "--kernel", kernel, writeFile(t, "log0", log))
	if ran.Programs != 2 || len(ran.Calls) != 3 || ran.Calls[1].Program != 2 || len(ran.Findings) != 1 || ran.Findings[0].Title != plantedTitle {
		t.Fatalf("got %+v", ran)
	}
	crash := filepath.Dir(writeFile(t, "log0", log+ran.Console))
	v, _ := quern[verdict](t, exitCheckFailed, "verify", "--kernel", kernel, "--runs", "1", crash)
	if v.Expected != plantedTitle || v.Title != plantedTitle {
		t.Errorf("got %+v", v)
	}
	reproducer := writeFile(t, "repro.prog", `#{"repeat":true,"repeat_times":3,"procs":1,"sandbox":"setuid"}`+"\ngetuid()\n")
	ran, _ = quern[runResult](t, exitDone, "run", "--kernel", kernel, reproducer)
	const nobody = 65534
	if ran.Programs != 3 || slices.ContainsFunc(ran.Calls, func(c ranCall) bool { return c.Value != nobody }) {
		t.Errorf("got %+v", ran)
	}
}
