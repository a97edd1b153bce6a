package campaign_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

func TestFrequentCrashIsHeldBack(t *testing.T) {
	run := func(disabled ...campaign.Feature) (campaign.Stats, *simulated) {
		b, k := newBench(t), &simulated{flimsy: true}
		cfg := b.config(k, 3000, "pause")
		cfg.Disabled = disabled
		stats, corpus := b.run(cfg)
		if !slices.Contains(corpus.Blocks, blockPulled) {
			t.Errorf("without %v, the call that crashes is not fuzzed at all", disabled)
		}
		return stats, k
	}
	// With so few calls, some lanes have nothing else to offer, so it does not stop altogether.
	with, k := run()
	without, _ := run(campaign.Avoid)
	if with.Crashes == 0 || with.Crashes*3 > without.Crashes || with.HeldBack == 0 || without.HeldBack != 0 {
		t.Errorf("%d crashes with %d programs held back, and %d with %d", with.Crashes, with.HeldBack, without.Crashes, without.HeldBack)
	}
	// Each of its two calls is harmless alone, and goes on being made.
	k.ran = k.ran[len(k.ran)/2:]
	for _, name := range []string{"ioctl$dial", "ioctl$pull"} {
		if k.count(func(j *job.Job) bool { return strings.Contains(string(j.Prog.Text()), name) }) == 0 {
			t.Errorf("%s is no longer made", name)
		}
	}
}

func TestHeldBackProgramsReturn(t *testing.T) {
	b, k := newBench(t), &simulated{flimsy: true}
	cfg := b.config(k, 3000, "pause")
	// A second passes with each program.
	cfg.Now = func() time.Time {
		k.mu.Lock()
		defer k.mu.Unlock()
		return time.Unix(int64(len(k.ran)), 0)
	}
	// With nothing held back there are about 1,300.
	if stats, _ := b.run(cfg); stats.Crashes < 30 || stats.Crashes > 600 {
		t.Errorf("%d crashes in %v s", stats.Crashes, stats.Seconds)
	}
}

func TestSuppressedCrashIsNotStored(t *testing.T) {
	b := newBench(t)
	cfg := b.config(&simulated{flimsy: true}, 500, "pause")
	cfg.Suppressions = must(finding.NewSuppressions([]string{"in safe_p"}))
	if stats, _ := b.run(cfg); stats.Suppressed == 0 || stats.Suppressed != stats.Crashes || len(stats.Findings)+len(must(b.db.Findings())) != 0 {
		t.Errorf("got %+v", stats)
	}
}

func TestCampaignEndsAtItsFindings(t *testing.T) {
	b := newBench(t)
	cfg := b.config(&simulated{flimsy: true}, enough, "pause")
	cfg.Findings = 1
	if stats, _ := b.run(cfg); len(stats.Findings) != 1 || stats.Programs == enough {
		t.Errorf("got %+v", stats)
	}
}

func TestBorrowedVMGetsNoJobs(t *testing.T) {
	b, k := newBench(t), &simulated{}
	c := must(campaign.New(b.config(k, 100, "pause")))
	giveBack := c.Borrow()
	time.AfterFunc(50*time.Millisecond, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if giveBack(); len(k.ran) > 0 {
			t.Errorf("%d jobs ran", len(k.ran))
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := c.Run(ctx); err != nil || c.Stats().Programs != 100 {
		t.Errorf("got %v after %d programs", err, c.Stats().Programs)
	}
}
