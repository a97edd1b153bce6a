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
	"sync"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A kill loses at most this much of the counts and totals. Inputs and findings do not wait for it.
const checkpointEvery = 30 * time.Second

// Config says what a campaign does.
type Config struct {
	// The limits count from when the first VM is up and the kernel has been asked about its calls.
	ledger.Terms
	Target *syzlang.Target
	Calls  *calls.Choice
	// Seeds go through triage first, unless they are stored.
	Seeds    []*prog.Prog
	Runner   job.Runner
	Disabled []Feature
	Signal   cover.Kind
	Weights  mutate.Weights
	Searches []Search
	Listener Listener
}

// Listener hears of a campaign's progress, from any goroutine. What it hears of has been stored.
type Listener interface {
	// Began is called once, with the calls that the kernel has.
	Began(*calls.Choice)
	Kept(hash string, newBlocks int)
}

// Campaign is one run of the search for crashes.
type Campaign struct {
	Config
	ledger    *ledger.Ledger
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

	mu      sync.Mutex
	clients []*client
}

// New records the start of a campaign, and reads what the store holds.
func New(cfg Config) (*Campaign, error) {
	if !cfg.has(Signal) {
		cfg.Signal = cover.Edges
	}
	l, err := ledger.Open(cfg.Terms)
	if err != nil {
		return nil, err
	}
	l.Record.Signal = cfg.Signal
	stored, err := l.Record.Corpus()
	if err != nil {
		return nil, err
	}
	counts, err := l.Record.Counts()
	if err != nil {
		return nil, err
	}
	c := &Campaign{Config: cfg, ledger: l, signals: newSignals(counts.Flaky), corpus: newCorpus(stored), batches: newBacklog(), backlog: newBacklog(), detours: newBacklog(), rechecks: newBacklog()}
	c.census = cover.NewCensus(counts.Hits, counts.Inputs)
	c.scheduler.limit = cfg.Programs
	c.scheduler.lanes = c.triageLanes()
	return c, nil
}

// Run fuzzes until a limit is reached or ctx ends, neither of which is an error.
func (c *Campaign) Run(ctx context.Context) error {
	tasks := []ledger.Task{c.conduct, func(ctx context.Context) error {
		defer c.ledger.End()
		return c.Runner.Run(ctx, c.connect)
	}}
	for range batchTasks {
		tasks = append(tasks, c.batchAll)
	}
	for range triageTasks {
		for _, from := range []*backlog{c.backlog, c.detours, c.rechecks} {
			tasks = append(tasks, func(ctx context.Context) error { return c.triageAll(ctx, from) })
		}
	}
	err := c.ledger.Run(ctx, tasks...)
	for _, client := range c.clients {
		client.flushHits()
	}
	return cmp.Or(err, c.checkpoint())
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
	lessons, err := c.ledger.Record.Lessons()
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
	c.ledger.Begin()
	// A VM may take a recheck at once, and it must count.
	c.scheduler.open(nil, nil)
	past.flush()
	c.scheduler.open(append(searches, c.lanes(engine)...), lessons.Origins)

	for ticks, seconds := time.Tick(checkpointEvery), time.Tick(time.Second); err == nil; {
		select {
		case <-seconds:
			err = past.welcome()
		case <-ticks:
			err = c.checkpoint()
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
		return c.ledger.Record.Checkpoint(counts, c.Stats().Effort)
	}
	for _, s := range c.Searches {
		if err := s.Checkpoint(); err != nil {
			return err
		}
	}
	if c.has(Adapt) {
		if err := c.ledger.Record.SetLessons(store.Lessons{Origins: records, Lessons: c.engine.Load().Lessons()}); err != nil {
			return err
		}
	}
	return c.ledger.Record.Checkpoint(counts, c.Stats().Effort)
}
