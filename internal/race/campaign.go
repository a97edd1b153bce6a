// Package race searches for data races in two stages. One runs groups cheaply, and notes the pairs of accesses
// that came close. The other schedules only those.
package race

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/userinput"
)

const (
	// historyShare is the most of the time that histories take while there is other work: each costs as much as hundreds of attempts.
	historyShare = 0.05
	idleNap      = 50 * time.Millisecond
)

// Campaign is one run of the search.
type Campaign struct {
	cfg    Config
	ledger *ledger.Ledger
	lab    *lab.Lab
	study  *Study
	traced []string

	mu        sync.Mutex
	stretch   int
	queue     queue
	setAside  []*task
	threshold threshold
	seeds     []*seed
	// stored are the groups of earlier campaigns that have not run yet, and unsaved the seeds that are not stored.
	stored, unsaved []*job.Job
	// arrived are the groups of other nodes that have not run yet.
	arrived []*job.Job
	// unsettled are called once the parcels that were taken are stored.
	unsettled []func()
	covered   map[cover.Block]bool
	races     map[string]*known
	// credit is the time that scheduling may take before it is the turn of inputs again.
	credit time.Duration
	stats  Stats
}

// New records the start of a campaign, and starts no VM.
func New(cfg Config) (*Campaign, error) {
	c := &Campaign{
		cfg: cfg, covered: map[cover.Block]bool{}, races: map[string]*known{}, stretch: 1,
		stats: Stats{Matches: map[lab.Match]int{}, Time: map[activity]float64{}},
	}
	for _, s := range cfg.Subjects {
		c.traced = append(c.traced, s.Trace...)
	}
	c.lab = &lab.Lab{NewVM: cfg.NewVM, Crashed: c.fileCrash, Names: cfg.Names}
	c.study = &Study{Lab: c.lab, Store: cfg.Store, Descriptions: cfg.Descriptions}
	c.resetQueue()
	var err error
	if c.ledger, err = ledger.Open(cfg.Terms); err != nil {
		return nil, err
	}
	// The corpus and the findings are enough to fill a queue again.
	if err := c.ledger.Record.RaceQueue(c.restore); err != nil {
		cfg.Note(fmt.Sprintf("The stored queue cannot be read, so its pairs are collected anew: %v", err))
		c.resetQueue()
	}
	return c, cmp.Or(c.loadFindings(), c.loadSeeds())
}

func (c *Campaign) resetQueue() {
	c.queue = newQueue(c.titleOf, func(title string) bool { return c.races[title] != nil })
	c.queue.noBackOff, c.setAside, c.threshold = c.cfg.Off[BackOff], nil, threshold{Gap: firstThreshold}
}

// titleOf returns "" unless both accesses are in the targets. A free may be anywhere.
func (c *Campaign) titleOf(p pair.Pair) string {
	if !c.isTraced(p.First.Site) || !p.IsFree() && !c.isTraced(p.Second.Site) {
		return ""
	}
	return c.cfg.Names.Title(p.First.Site, p.Second.Site, p.IsFree())
}

func (c *Campaign) isTraced(s job.Site) bool {
	file := c.cfg.Names.Outer(s).File
	return !strings.HasSuffix(file, ".c") || kernel.Covers(c.traced, file)
}

func (c *Campaign) subjectOf(group *job.Job) *breed.Subject {
	if i := slices.IndexFunc(c.cfg.Subjects, func(s *breed.Subject) bool { return s.Name == group.Origin }); i >= 0 {
		return c.cfg.Subjects[i]
	}
	return nil
}

func (c *Campaign) canRun(group *job.Job) bool {
	s := c.subjectOf(group)
	return s != nil && s.Sequences == len(group.Sequences)
}

// widestGap needs the lock.
func (c *Campaign) widestGap() time.Duration { return time.Duration(c.stretch) * c.threshold.Gap }

// Run searches until a limit is reached or ctx ends.
func (c *Campaign) Run(ctx context.Context) error {
	ready := make(chan struct{})
	tasks := []ledger.Task{func(ctx context.Context) error { return c.keepTime(ctx, ready) }}
	for vm := range c.cfg.VMs {
		tasks = append(tasks, func(ctx context.Context) error { return c.serve(ctx, vm, ready) })
	}
	if c.cfg.Fleet != nil {
		tasks = append(tasks, func(ctx context.Context) error { c.trade(ctx, ready); return nil })
	}
	if c.cfg.Model != nil {
		tasks = append(tasks, func(ctx context.Context) error { c.cfg.Model.Run(ctx); return nil })
	}
	err := c.ledger.Run(ctx, tasks...)
	err = cmp.Or(err, c.checkpoint())
	for more := c.ledger.Totals().Enough(c.cfg.Limits) && c.cfg.ReproShare > 0; more && err == nil && ctx.Err() == nil; {
		more, err = c.reproduce(ctx)
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// serve keeps one VM busy. The others wait until the first has found out which calls the kernel has.
func (c *Campaign) serve(ctx context.Context, vm int, ready chan struct{}) error {
	if vm > 0 {
		select {
		case <-ready:
		case <-ctx.Done():
			return nil
		}
	}
	return c.lab.With(ctx, func(ctx context.Context, m *lab.Machine) error {
		if vm == 0 {
			if err := c.begin(ctx, m); err != nil {
				return err
			}
			close(ready)
		}
		w := &worker{Campaign: c, machine: m, Rand: rand.New(rand.NewPCG(c.cfg.Seed, uint64(vm)))}
		// One VM takes turns. Of several, the later half schedule, and make inputs only while the queue is empty.
		w.inputs, w.schedules = c.cfg.VMs == 1 || vm < (c.cfg.VMs+1)/2, c.cfg.VMs == 1 || vm >= (c.cfg.VMs+1)/2
		for ctx.Err() == nil {
			if err := w.step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Campaign) begin(ctx context.Context, m *lab.Machine) error {
	for _, s := range c.cfg.Subjects {
		choice, err := s.Choice.Probe(ctx, m)
		if err == nil {
			err = s.Enable(choice)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return userinput.Errorf("the kernel cannot run the target %s: %w", s.Name, err)
		}
		if len(choice.Dropped) > 0 {
			c.cfg.Note(fmt.Sprintf("The target %s has %d calls, and lacks %d on this kernel", s.Name, len(choice.Enabled), len(choice.Dropped)))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ledger.Begin(); c.cfg.Emulated() {
		c.stretch = emulatedStretch
	}
	return nil
}

// keepTime adjusts the threshold, and saves the queue.
func (c *Campaign) keepTime(ctx context.Context, ready chan struct{}) error {
	select {
	case <-ready:
	case <-ctx.Done():
		return nil
	}
	return c.ledger.Every(ctx, thresholdPeriod, func() error {
		c.mu.Lock()
		if q := &c.queue; !c.cfg.Off[AdaptiveThreshold] {
			c.threshold.adjust(q.produced, q.consumed, q.pending)
			q.produced, q.consumed = 0, 0
		}
		c.mu.Unlock()
		return c.checkpoint()
	})
}

// checkpoint stores the seeds first, so that no pair is known whose seed is lost.
func (c *Campaign) checkpoint() error {
	c.mu.Lock()
	var texts, origins []string
	for _, group := range c.unsaved {
		texts, origins = append(texts, lab.GroupText(group)), append(origins, group.Origin)
	}
	settled := c.unsettled
	c.unsaved, c.unsettled = nil, nil
	queue, err := c.save()
	c.mu.Unlock()
	if err = cmp.Or(err, c.ledger.Record.AddInputs(texts, origins, time.Now())); err != nil {
		return err
	}
	if err := c.ledger.Record.SetRaceQueue(queue); err != nil {
		return err
	}
	for _, done := range settled {
		done()
	}
	return c.ledger.Record.SetEffort(c.Stats().Effort)
}
