// Package campaign is the fuzzing loop.
//
// Each VM has a client, which asks the scheduler for a source, the source for a job, and records
// the result. A result with signal that nobody has seen becomes a candidate; triage shrinks it, sees
// it again in a fresh worker, and only then stores it and adds it to the corpus, from which the
// sources draw. No part waits for a VM but triage, which does so in goroutines of its own.
package campaign

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A kill loses at most this much of the counts and totals. Inputs and findings do not wait for it.
const checkpointEvery = 30 * time.Second

// Config says what a campaign does.
type Config struct {
	Target *syzlang.Target
	Calls  *calls.Choice
	// Seeds go through triage first, unless they are stored.
	Seeds  []*prog.Prog
	Runner job.Runner
	Store  *store.Campaign
	// Kernel and Machine are what the Runner runs, for the record of a crash.
	Kernel       store.Kernel
	Machine      store.Machine
	Suppressions finding.Suppressions
	Seed         uint64
	// The campaign ends at the first of these limits that is not zero. They count from when the
	// first VM is up and the kernel has been asked about its calls.
	Duration time.Duration
	Programs uint64
	Findings int
	Disabled []Feature
	Signal   cover.Kind
	Weights  mutate.Weights
	Searches []Search
	Now      func() time.Time
	Listener Listener
}

// Listener hears of a campaign's progress, from any goroutine. What it hears of has been stored.
type Listener interface {
	// Began is called once, with the calls that the kernel has.
	Began(*calls.Choice)
	Note(string)
	Kept(hash string, newBlocks int)
	Found(Found)
}

// Found is one sighting of a finding.
type Found struct {
	finding.Finding
	Report finding.Report
	// First is set for the first in this campaign, and New for the first in the work directory.
	First, New bool
}

// Campaign is one run of the search for crashes.
type Campaign struct {
	Config
	stats     stats
	census    *cover.Census
	signals   *signals
	corpus    *corpus
	scheduler scheduler
	// backlog has the candidates with new blocks, and detours those with only new edges between known ones.
	// Rechecks are the seeds and the stored inputs that have not run on this kernel.
	// Batches have those with new blocks first, and pass on what they cannot confirm.
	batches, backlog, detours, rechecks *backlog
	followUps                           followUps
	hints                               hints
	frontier, deep                      frontier
	known                               known
	arrivals                            arrivals
	// engine is set once the kernel has been asked about its calls, before any triage.
	engine atomic.Pointer[mutate.Engine]
	// callsHash stands for the set of enabled calls, and the kind of signal.
	callsHash string
	// warm is set once the first rechecks are done. Those of a fleet never end.
	warm atomic.Bool
	// The VMs with a number below this get no jobs.
	borrowed atomic.Int32
	// tails numbers the streams of random numbers of triage.
	tails atomic.Uint64
	stop  context.CancelFunc

	mu      sync.Mutex
	clients []*client
	failure error
}

// New reads what the store holds.
func New(cfg Config) (*Campaign, error) {
	if !cfg.has(Signal) {
		cfg.Signal = cover.Edges
	}
	cfg.Store.Signal = cfg.Signal
	stored, err := cfg.Store.Corpus()
	if err != nil {
		return nil, err
	}
	counts, err := cfg.Store.Counts()
	if err != nil {
		return nil, err
	}
	c := &Campaign{Config: cfg, signals: newSignals(counts.Flaky), corpus: newCorpus(stored), batches: newBacklog(), backlog: newBacklog(), detours: newBacklog(), rechecks: newBacklog()}
	c.census = cover.NewCensus(counts.Hits, counts.Inputs)
	c.scheduler.limit = cfg.Programs
	c.scheduler.lanes = c.triageLanes()
	return c, nil
}

// Run fuzzes until a limit is reached or ctx ends, neither of which is an error.
func (c *Campaign) Run(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	c.stop = stop
	var tasks errgroup.Group
	// Whatever ends first ends all.
	spawn := func(task func(context.Context) error) {
		tasks.Go(func() error {
			err := task(running)
			if running.Err() != nil && errors.Is(err, running.Err()) {
				return nil
			}
			stop()
			return err
		})
	}
	spawn(func(ctx context.Context) error { return c.Runner.Run(ctx, c.connect) })
	spawn(c.conduct)
	for range batchTasks {
		spawn(c.batchAll)
	}
	for range triageTasks {
		for _, from := range []*backlog{c.backlog, c.detours, c.rechecks} {
			spawn(func(ctx context.Context) error { return c.triageAll(ctx, from) })
		}
	}
	err := tasks.Wait()
	c.stats.finish(c.Now())
	for _, client := range c.clients {
		client.flushHits()
	}
	return cmp.Or(c.failure, err, c.checkpoint())
}

// fail ends the campaign with an error, even if it is ending already.
func (c *Campaign) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cmp.Or(c.failure, err)
	c.stop()
}

// conduct starts the fuzzing, and then keeps time.
func (c *Campaign) conduct(ctx context.Context) error {
	choice, err := c.Calls.Probe(ctx, &c.backlog.jobs)
	if err != nil {
		return err
	}
	c.Listener.Began(choice)
	engine := c.NewEngine(choice.Enabled)
	engine.Files = choice.Files
	lessons, err := c.Store.Lessons()
	if err != nil {
		return err
	}
	engine.Recall(lessons.Lessons)
	c.engine.Store(engine)
	searches, err := c.startSearches(engine)
	if err != nil {
		return err
	}
	past, err := c.resume(choice)
	if err != nil {
		return err
	}
	if !engine.CanGenerate() && past.resumed+len(past.unchecked) == 0 {
		return errNothingToRun
	}
	c.stats.begin(c.Now())
	// A VM may take a recheck at once, and it must count.
	c.scheduler.open(nil, nil)
	past.flush()
	c.scheduler.open(append(searches, c.lanes(engine)...), lessons.Origins)

	var end <-chan time.Time
	if c.Duration > 0 {
		end = time.After(c.Duration)
	}
	for ticks, seconds := time.Tick(checkpointEvery), time.Tick(time.Second); err == nil; {
		select {
		case <-seconds:
			err = past.welcome()
		case <-ticks:
			err = c.checkpoint()
		case <-end:
			c.stop()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (c *Campaign) checkpoint() error {
	defer c.stats.counting(c.Now(), c.Now)
	counts := store.Counts{Flaky: c.signals.flaky()}
	counts.Hits, counts.Inputs = c.census.Export()
	records := c.scheduler.records()
	if records == nil {
		return c.Store.Checkpoint(counts, c.Stats().Effort)
	}
	for _, s := range c.Searches {
		if err := s.Checkpoint(); err != nil {
			return err
		}
	}
	if c.has(Adapt) {
		if err := c.Store.SetLessons(store.Lessons{Origins: records, Lessons: c.engine.Load().Lessons()}); err != nil {
			return err
		}
	}
	return c.Store.Checkpoint(counts, c.Stats().Effort)
}
