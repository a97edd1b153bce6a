package campaign_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// bench is a work directory, and the listener of the campaigns in it.
type bench struct {
	*testing.T
	target *syzlang.Target
	db     *store.Store
	lease  *store.Lease
	onKept func()

	mu    sync.Mutex
	notes []string
}

func newBench(t *testing.T) *bench {
	// In memory, or a slow disk would hold triage back while the simulated kernel runs on.
	dir := must(os.MkdirTemp("/dev/shm", "quern-test"))
	b := &bench{T: t, db: must(store.Create(dir)), onKept: func() {}}
	b.lease = must(b.db.Lease(store.Fuzz))
	t.Cleanup(func() { _ = errors.Join(b.lease.Close(), b.db.Close(), os.RemoveAll(dir)) })
	b.target = must(syzlang.Load(syzlang.Source{Name: "safe", FS: fstest.MapFS{
		"safe.txt": {Data: []byte(described)}, "safe.txt.const": {Data: []byte(constants)},
	}}))
	return b
}

func (*bench) Began(*calls.Choice) {}

func (b *bench) Note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.notes = append(b.notes, text)
}

func (b *bench) Kept(hash string, _ int) {
	if !slices.ContainsFunc(must(b.db.Corpus(store.Fuzz, "")).Inputs, func(in store.Input) bool { return in.Hash == hash }) {
		b.Errorf("input %s was announced before it was stored", hash)
	}
	b.onKept()
}

func (b *bench) Found(f ledger.Found) {
	if _, err := b.db.Finding(f.ID); err != nil {
		b.Errorf("a finding was announced before it was stored: %v", err)
	}
}

func (b *bench) config(k *simulated, programs uint64, skip ...string) campaign.Config {
	kernel := store.Kernel{BuildID: fmt.Sprint(k.shift)}
	return campaign.Config{
		Target: b.target, Calls: must(calls.Choose(b.target, nil, skip)), Runner: k, Listener: b,
		Terms: ledger.Terms{Limits: ledger.Limits{Programs: programs}, Seed: 1, Store: b.db, Lease: b.lease, Kernel: kernel, Now: time.Now, Note: b.Note, Found: b.Found},
	}
}

// record gives a test what a campaign would read and write.
func (b *bench) record(cfg campaign.Config) *store.Campaign {
	record := must(b.lease.Begin(cfg.Kernel, 1, time.Now()))
	record.Signal = cfg.Signal
	return record
}

func (b *bench) run(cfg campaign.Config) (campaign.Stats, *store.Corpus) {
	b.Helper()
	c := must(campaign.New(cfg))
	if err := c.Run(b.Context()); err != nil {
		b.Fatal(err)
	}
	stats, corpus := c.Stats(), must(b.record(cfg).Corpus())
	if stats.Corpus != len(corpus.Inputs) || stats.Blocks != len(corpus.Blocks) {
		b.Errorf("the campaign has %d inputs and %d blocks, and the store %d and %d", stats.Corpus, stats.Blocks, len(corpus.Inputs), len(corpus.Blocks))
	}
	return stats, corpus
}

// Many times what it takes to open the safe.
const enough = 30_000

func TestCampaign(t *testing.T) {
	b, k := newBench(t), &simulated{vms: 2}
	cfg := b.config(k, enough, "pause")
	stats, corpus := b.run(cfg)

	if ran := len(k.ran) - k.count(from("probe")); stats.Programs != enough || ran != enough {
		t.Errorf("counted %d programs and ran %d, want %d", stats.Programs, ran, enough)
	}
	if len(stats.Findings) != 1 || !strings.Contains(stats.Findings[0].Title, "safe_pull") {
		t.Fatalf("findings: %v", stats.Findings)
	}
	sighting := must(b.db.Sightings(stats.Findings[0].ID))[0]
	if string(sighting.Log) != crashLog || !strings.Contains(string(sighting.Program), "ioctl$pull") || string(sighting.History) != "history" {
		t.Errorf("stored %+v", sighting)
	}
	if !slices.Contains(corpus.Blocks, blockNoMemory) {
		t.Error("fault injection did not reach the third allocation")
	}
	for _, block := range corpus.Blocks {
		if block == blockUsedOnly || block >= blockNoise && block < blockNoise+noiseBlocks {
			t.Errorf("block %d is claimed, and does not repeat in a fresh worker", block)
		}
	}
	for _, in := range corpus.Inputs {
		// A batch has a call for each find, and one that makes its safe.
		if calls := strings.Count(string(in.Text), "\n"); calls > max(8, 2*len(in.Signal)) {
			t.Errorf("an input was not minimized:\n%s", in.Text)
		}
	}
	// Without a cap, nearly every program would give a candidate.
	if n := k.count(from("triage")); n > 500 {
		t.Errorf("%d runs went to triage", n)
	}
	if n := k.count(func(j *job.Job) bool { return j.Origin != "probe" && strings.Contains(string(j.Prog.Text()), "bpf") }); n > 0 {
		t.Errorf("%d programs made a call that the kernel lacks", n)
	}
	if k.count(func(j *job.Job) bool { return strings.Contains(string(j.Prog.Text()), "async") }) == 0 {
		t.Error("no calls collided")
	}
	var hits uint64
	counts := must(b.record(cfg).Counts())
	for _, call := range b.target.Calls {
		hits += counts.Hits[cover.Block(1+call.ID)]
	}
	if compared := stats.Origins["compare"].Programs; hits > stats.Calls || hits < stats.Calls-8*compared {
		t.Errorf("%d hits of the calls' entries, in %d calls", hits, stats.Calls)
	}
}

func TestHungProgramsAreNotKept(t *testing.T) {
	b := newBench(t)
	stats, corpus := b.run(b.config(&simulated{}, 3000))
	if stats.Endings["timed out"] == 0 || len(corpus.Inputs) == 0 || slices.Contains(corpus.Blocks, blockHung) {
		t.Errorf("endings %v, blocks %v", stats.Endings, corpus.Blocks)
	}
}

func TestDisabledFeaturesDoNotRun(t *testing.T) {
	b, k := newBench(t), &simulated{}
	cfg := b.config(k, 5000, "pause")
	cfg.Disabled = must(campaign.Switch(strings.Split(campaign.FeatureNames(), ","), nil))
	stats, corpus := b.run(cfg)
	for origin := range stats.Origins {
		if !slices.Contains([]string{"generate", "mutate", "triage"}, origin) {
			t.Errorf("%s ran", origin)
		}
	}
	if len(stats.Findings) != 0 || strings.Count(string(corpus.Inputs[0].Text), "\n") < 12 {
		t.Errorf("findings %v, first input:\n%s", stats.Findings, corpus.Inputs[0].Text)
	}
}

func TestRestart(t *testing.T) {
	b := newBench(t)
	_, before := b.run(b.config(&simulated{patched: true}, enough, "pause"))

	same := &simulated{patched: true}
	b.run(b.config(same, 2000, "pause"))
	if n := same.count(from("triage")) + same.count(from("recheck")); n != 0 || same.count(from("mutate")) == 0 {
		t.Errorf("on the same kernel, %d runs went to triage, and %d to mutants", n, same.count(from("mutate")))
	}

	if same.count(from("compare")) == 0 || same.count(from("faults")) == 0 {
		t.Error("resumed inputs got no hints or faults")
	}

	other := &simulated{shift: 1000, patched: true}
	_, after := b.run(b.config(other, enough, "pause"))
	// Each runs twice, or once if the others have left it nothing to add.
	if n := other.count(from("recheck")); n <= len(before.Inputs) || n > 2*len(before.Inputs) || len(after.Blocks) != len(before.Blocks) || after.Blocks[0] < other.shift {
		t.Errorf("%d rechecks of %d inputs turned the blocks %v into %v", other.count(from("recheck")), len(before.Inputs), before.Blocks, after.Blocks)
	}

	fewer := &simulated{patched: true}
	_, kept := b.run(b.config(fewer, 2000, "pause", "ioctl"))
	if fewer.count(func(j *job.Job) bool { return strings.Contains(string(j.Prog.Text()), "ioctl") }) != 0 || len(kept.Inputs) < len(after.Inputs) {
		t.Errorf("with fewer calls, skipped ones ran, or %d of %d inputs are left", len(kept.Inputs), len(after.Inputs))
	}
	if !strings.Contains(b.notes[len(b.notes)-1], "not enabled") {
		t.Errorf("notes: %q", b.notes)
	}
}

func TestInputsThatAreSetAsideHideNothing(t *testing.T) {
	b := newBench(t)
	cfg := b.config(&simulated{patched: true}, enough, "pause")
	cfg.Disabled = []campaign.Feature{campaign.Minimize}
	_, before := b.run(cfg)
	cfg = b.config(&simulated{}, 3000)
	cfg.Calls = must(calls.Choose(b.target, []string{"sync"}, nil))
	if stats, _ := b.run(cfg); stats.Corpus == len(before.Inputs) || stats.Origins["mutate"].Programs == 0 {
		t.Errorf("with only sync, no seed was found: %+v", stats)
	}
}

func TestReplay(t *testing.T) {
	b, k := newBench(t), &simulated{}
	_, corpus := b.run(b.config(k, 5000, "pause"))
	var programs []*prog.Prog
	for _, in := range corpus.Inputs {
		programs = append(programs, must(prog.Parse(b.target, in.Hash, in.Text)))
	}
	var reached cover.Set[cover.Block]
	err := job.Serve(t.Context(), k, func(ctx context.Context, s *job.Session) (err error) {
		reached, err = campaign.Replay(ctx, s, programs, func(int) {})
		return err
	})
	if err != nil || len(reached) == 0 || !slices.Equal(reached, corpus.Blocks) {
		t.Errorf("replay reached %v, %v; claimed were %v", reached, err, corpus.Blocks)
	}
}

type brokenRunner struct{ err error }

func (r brokenRunner) Run(context.Context, func(int) job.Client) error { return r.err }

func TestEndings(t *testing.T) {
	t.Run("duration", func(t *testing.T) {
		b := newBench(t)
		cfg := b.config(&simulated{}, 0)
		cfg.Duration = 50 * time.Millisecond
		if stats, _ := b.run(cfg); stats.Seconds < 0.05 {
			t.Errorf("ended after %v s", stats.Seconds)
		}
	})
	t.Run("interrupt", func(t *testing.T) {
		b := newBench(t)
		ctx, cancel := context.WithCancelCause(t.Context())
		b.onKept = func() { cancel(errors.New("a signal")) }
		c := must(campaign.New(b.config(&simulated{}, 0)))
		if err := c.Run(ctx); err != nil || must(b.db.Past(store.Fuzz)).Programs != c.Stats().Programs || c.Stats().Programs == 0 {
			t.Errorf("got %v, and stored %+v", err, must(b.db.Past(store.Fuzz)))
		}
	})
	t.Run("no boot", func(t *testing.T) {
		cfg, panicked := newBench(t).config(&simulated{}, 0), errors.New("panic at boot")
		cfg.Runner = brokenRunner{panicked}
		if err := must(campaign.New(cfg)).Run(t.Context()); !errors.Is(err, panicked) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("nothing runs", func(t *testing.T) {
		c := must(campaign.New(newBench(t).config(&simulated{picky: true}, 10)))
		if err := c.Run(t.Context()); !userinput.IsBad(err) || !strings.Contains(err.Error(), "too large") || c.Stats().Programs != 0 {
			t.Errorf("got %v after %d programs", err, c.Stats().Programs)
		}
	})
	t.Run("store fails", func(t *testing.T) {
		b := newBench(t)
		c := must(campaign.New(b.config(&simulated{}, 0)))
		if err := errors.Join(b.db.Close(), c.Run(t.Context())); err == nil || !strings.Contains(err.Error(), store.File) {
			t.Errorf("got %v", err)
		}
	})
}

func TestSeedsStartACampaignWithoutTheCallsThatAreOff(t *testing.T) {
	b, k := newBench(t), &simulated{patched: true}
	cfg := b.config(k, enough/10, "pause")
	opens := fmt.Sprintf("r0 = open()\nioctl$dial(r0, %#x)\nioctl$dial(r0, %#x)\n", combination[0], combination[1])
	for _, text := range []string{opens + "pause()\nioctl$pull(r0)\n", "pause()\nopen()\n"} {
		cfg.Seeds = append(cfg.Seeds, must(prog.Parse(b.target, "seed", []byte(text))))
	}
	// Without hints, nothing else finds the combination.
	cfg.Disabled = []campaign.Feature{campaign.Hints}
	stats, corpus := b.run(cfg)
	if !slices.Contains(corpus.Blocks, blockPulled) || stats.Origins["seed"].Kept != 1 || stats.Origins["recheck"].Programs != 2 {
		t.Errorf("blocks %v, origins %v", corpus.Blocks, stats.Origins)
	}
	// One that adds nothing is tried once for each set of calls.
	idle := []*prog.Prog{must(prog.Parse(b.target, "seed", []byte("open()\nopen()\nopen()\n")))}
	for i, skip := range []string{"pause", "pause", "pause ioctl$fancy"} {
		k = &simulated{patched: true}
		cfg = b.config(k, enough/10, strings.Fields(skip)...)
		cfg.Seeds = idle
		b.run(cfg)
		if runs := k.count(func(j *job.Job) bool { return j.Origin == "recheck" && bytes.Equal(j.Prog.Text(), idle[0].Text()) }); min(runs, 1) != 1-i%2 {
			t.Errorf("campaign %d ran it %d times", i, runs)
		}
	}
}

func TestWhatIsLearnedIsStoredAndShown(t *testing.T) {
	b := newBench(t)
	stats, _ := b.run(b.config(&simulated{patched: true}, enough, "pause"))
	var hits uint64
	for _, y := range stats.Mutators {
		hits += y.Hits
	}
	if stats.Mutators["use"].Tries == 0 || stats.Mutators["integer"].Tries == 0 || hits == 0 || stats.Origins["hints"].Blocks == 0 {
		t.Errorf("mutators %v, origins %v", stats.Mutators, stats.Origins)
	}
	before := must(b.db.Lessons(store.Fuzz))
	if before.Calls["ioctl$dial"].Influences["ioctl$dial"] == 0 || before.Origins["generate"].Expected == 0 {
		t.Errorf("learned %+v", before)
	}

	b.run(b.config(&simulated{}, 200, "pause", "ioctl"))
	again := &simulated{patched: true}
	b.run(b.config(again, 200, "pause"))
	if after := must(b.db.Lessons(store.Fuzz)); after.Calls["ioctl$dial"].Influences["ioctl$dial"] != before.Calls["ioctl$dial"].Influences["ioctl$dial"] {
		t.Errorf("after a campaign without the call, and one with it: %+v", after)
	}
	if again.count(from("deep")) == 0 || again.count(from("frontier")) == 0 {
		t.Error("after a restart, no stored input is extended")
	}
}

func TestAnotherSignalMeasuresTheCorpusAgain(t *testing.T) {
	b := newBench(t)
	_, before := b.run(b.config(&simulated{patched: true}, 5000, "pause"))
	for _, c := range []struct {
		signal   cover.Kind
		disabled []campaign.Feature
		rechecks bool
	}{{cover.Ngrams, []campaign.Feature{campaign.Signal}, false}, {cover.BareBlocks, nil, true}, {cover.BareBlocks, nil, false}, {cover.WholeTrace, nil, true}, {cover.Counts, nil, true}} {
		k := &simulated{patched: true}
		cfg := b.config(k, 1000, "pause")
		cfg.Signal, cfg.Disabled = c.signal, c.disabled
		b.run(cfg)
		if n := k.count(from("recheck")); c.rechecks && n < len(before.Inputs) || !c.rechecks && n > 0 || k.count(from("frontier")) == 0 {
			t.Errorf("%v: %d rechecks of %d inputs, and %d extensions", c, n, len(before.Inputs), k.count(from("frontier")))
		}
	}
}
