package peer

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
)

// recorder listens to Quern's campaign.
type recorder struct {
	note  func(string)
	stats func() campaign.Stats

	mu   sync.Mutex
	cpu  meter
	kept map[string]float64
	bugs []Bug
}

func (r *recorder) Note(text string)                 { r.note(text) }
func (*recorder) Reproducing(string, store.Progress) {}

func (r *recorder) Began(*calls.Choice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cpu = newMeter()
}

func (r *recorder) Kept(hash string, _ int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.kept[hash]; !known {
		r.kept[hash] = r.stats().Seconds
	}
}

func (r *recorder) Found(f ledger.Found) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.bugs, func(b Bug) bool { return b.Title == f.Report.Title }) {
		r.bugs = append(r.bugs, Bug{Seconds: r.stats().Seconds, Title: f.Report.Title})
	}
}

// runQuern fills in what there is of the run even if it is interrupted.
func (c *comparison) runQuern(ctx context.Context, run *Run) error {
	launched := time.Now()
	rec := &recorder{note: c.Note, kept: map[string]float64{}}
	cfg := fuzz.Config{Campaign: c.Campaign, VM: c.VM, Listener: rec}
	cfg.Campaign.Seed, cfg.Campaign.Duration, cfg.VM.Cmdline = uint64(run.Number), c.Duration, c.cmdline()
	var first [][]byte
	if c.Campaign.Target == c.Target {
		cfg.Campaign.Calls, first = c.choice, c.corpus
	}
	var err error
	if cfg.Store, err = store.Create(filepath.Join(c.dir(run), "workdir")); err != nil {
		return err
	}
	defer cfg.Store.Close()
	if cfg.Lease, err = cfg.Store.Lease(store.Fuzz); err != nil {
		return err
	}
	defer cfg.Lease.Close()
	if _, err := cfg.Store.Import(store.Fuzz, first, launched); err != nil {
		return err
	}
	fuzzer, err := fuzz.New(ctx, cfg)
	if err != nil {
		return err
	}
	rec.stats = fuzzer.Campaign.Stats
	series, err := c.sample(ctx, fuzzer, run)
	stats := rec.stats()
	if stats.Seconds == 0 {
		return cmp.Or(err, ctx.Err())
	}
	run.CoreShare, run.SetupSeconds, run.Bugs = rec.cpu.share(), rec.cpu.since.Sub(launched).Seconds(), rec.bugs
	run.Counters, _ = json.Marshal(stats) // numbers and names cannot fail
	stored, unread := cfg.Store.Corpus(store.Fuzz, c.VM.Kernel.BuildID)
	if unread != nil {
		return unread
	}
	run.Series, run.Corpus = series, entriesOf(first, stored, rec.kept)
	return cmp.Or(err, ctx.Err())
}

// sample runs the campaign, and notes its counters each second.
func (c *comparison) sample(ctx context.Context, fuzzer *fuzz.Run, run *Run) (series []Sample, err error) {
	ended := make(chan error)
	go func() { ended <- fuzzer.Run(ctx) }()
	for ticks, over := time.Tick(time.Second), false; !over; {
		select {
		case err = <-ended:
			over = true
		case <-ticks:
		}
		if s := fuzzer.Campaign.Stats(); s.Seconds > 0 {
			series = append(series, Sample{s.Seconds, s.Programs, s.Calls, uint64(s.Blocks)})
			if len(series)%int(noteEvery/time.Second) == 0 {
				c.noteSample(run, series[len(series)-1])
			}
		}
	}
	return series, err
}

// entriesOf counts the first corpus from the start, as the peer's file does.
func entriesOf(first [][]byte, stored *store.Corpus, kept map[string]float64) []Entry {
	var entries []Entry
	given := map[string]bool{}
	for _, text := range first {
		entries, given[string(text)] = append(entries, Entry{Text: string(text)}), true
	}
	for _, in := range stored.Inputs {
		if seconds, ok := kept[in.Hash]; ok && !given[string(in.Text)] {
			entries = append(entries, Entry{seconds, string(in.Text)})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return entries
}
