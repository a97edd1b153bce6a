package main

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bench/fleet"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
)

// benchInProcess runs a benchmark that starts its own executable again.
func benchInProcess[T any](t *testing.T, args ...string) (result T, out string) {
	out = t.TempDir()
	cmd := exec.CommandContext(t.Context(), "quern", append(append([]string{"bench"}, args...), "--json", "--out", out,
		"--", "--kernel", vmtest.Config(t).Kernel.Dir, "--vms", "1", "--calls", "timerfd*,eventfd*,pipe2,read,write,close")...)
	text, err := cmd.Output()
	if err != nil || json.Unmarshal(text, &result) != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return result, out
}

func TestACampaignOutlivesKillsOfItsVM(t *testing.T) {
	t.Parallel()
	r, out := benchInProcess[fleet.SoakResult](t, "soak", "--duration", "1m", "--kill-every", "15s")
	if r.Kills == 0 || len(r.Parts) == 0 || len(r.Left) > 0 || r.Blocks < 500 || r.Resumed < r.Blocks {
		t.Fatalf("got %+v", r)
	}
	if last := r.Parts[len(r.Parts)-1]; last.MemoryBytes < 1<<20 || last.DiskBytes < 1<<10 || last.OpenFiles < 4 || last.Programs == 0 {
		t.Errorf("got %+v", last)
	}
	// A kill is no fault of the kernel's.
	if log := readFile(t, filepath.Join(out, "campaign.log")); strings.Contains(log, "Finding ") {
		t.Errorf("after %d kills:\n%s", r.Kills, log)
	}
}

func TestOnlyJoinedNodesShare(t *testing.T) {
	r, out := benchInProcess[fleet.NodesResult](t, "nodes", "--duration", "8s", "--seeds", "1")
	if min(r.Single.Median, r.Joined.Median, r.Apart.Median) < 100 {
		t.Errorf("got %+v", r)
	}
	for name, want := range map[string]string{"joined-1-1": "in 1 VM", "joined-1-2": "in 1 VM", "apart-1-2": "in 1 VM", "single-1-1": "in 2 VMs"} {
		log := readFile(t, filepath.Join(out, name+".log"))
		if !strings.Contains(log, want) || strings.Contains(log, "Sharing the campaign") != strings.HasPrefix(name, "joined") {
			t.Errorf("%s said:\n%s", name, log)
		}
	}
}
