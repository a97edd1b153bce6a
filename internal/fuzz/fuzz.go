// Package fuzz runs a campaign on real VMs, with all that follows a finding: its symbolized report,
// the user's command, and its reproduction.
package fuzz

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// Listener hears of a campaign and its reproductions, from any goroutine.
type Listener interface {
	campaign.Listener
	Note(string)
	Found(ledger.Found)
	Reproducing(id string, p store.Progress)
}

// Config says what a Run does.
type Config struct {
	// Campaign needs no Runner, Searches or Listener, and of its Terms no store, VM or functions but Now.
	Campaign campaign.Config
	// VM is complete.
	VM    vm.Config
	Store *store.Store
	Lease *store.Lease
	// RarePercent is that of the blocks that boost presses on, or zero for the default. With a Focus it presses on that instead.
	RarePercent float64
	Focus       *focus.Map
	// ReproShare is the part of the VMs' time that reproductions may take; zero for none.
	ReproShare float64
	// FinishRepros lets the reproductions go on when the campaign ends, as they do at its number of findings.
	FinishRepros bool
	// Station may be nil.
	Station  *Station
	Hook     Hook
	Listener Listener
}

// Run is one campaign.
type Run struct {
	cfg      Config
	Pool     *vm.Pool
	Campaign *campaign.Campaign
	Desk     *Desk
	// Boost is nil if it is switched off.
	Boost *boost.Delegator

	choice atomic.Pointer[calls.Choice]

	mu sync.Mutex
	// start is called when fuzzing begins, since the probe of the calls needs a VM.
	start   func()
	service *repro.Service
}

// Identify returns what the store records of a VM.
func Identify(cfg vm.Config) (store.Kernel, store.Machine, error) {
	k := cfg.Kernel
	config, err := os.ReadFile(filepath.Join(k.Dir, ".config"))
	return store.Kernel{BuildID: k.BuildID, Release: k.Release, Dir: k.Dir, Config: string(config)}.With(cfg.Modules), store.Machine{
		CPUs: cfg.CPUs, MemoryMB: cfg.MemoryMB, Cmdline: cfg.Cmdline, Sandbox: cfg.Sandbox,
		Modules: cfg.Modules, Devices: cfg.Devices, Disk: cfg.Disk, Volumes: cfg.Volumes,
	}, err
}

// New records the start of a campaign, and starts no VM.
func New(ctx context.Context, cfg Config) (*Run, error) {
	r := &Run{Desk: &Desk{Store: cfg.Store, Kernel: cfg.VM.Kernel, Modules: cfg.VM.Modules, Hook: cfg.Hook, Note: cfg.Listener.Note}}
	var err error
	if r.Pool, err = vm.NewPool(ctx, cfg.VM); err != nil {
		return nil, err
	}
	c := &cfg.Campaign
	if c.Kernel, c.Machine, err = Identify(cfg.VM); err != nil {
		return nil, err
	}
	l := listener{cfg.Listener, r}
	c.Store, c.Lease, c.Runner, c.Listener, c.Note, c.Found = cfg.Store, cfg.Lease, cfg.Station.watched(r.Pool), l, l.Note, l.Found
	if c.Boosts() {
		targets := boost.Config{Percent: cmp.Or(cfg.RarePercent, boost.DefaultPercent)}
		if cfg.Focus != nil {
			targets.Aim = cfg.Focus.Aim
		}
		r.Boost = boost.New(targets)
		c.Searches = []campaign.Search{r.Boost}
	}
	r.cfg = cfg
	if r.Campaign, err = campaign.New(*c); err != nil {
		return nil, err
	}
	if r.Desk.Campaign = r.Campaign; cfg.Station != nil {
		cfg.Station.shared = r.Campaign.Census()
	}
	return r, nil
}

// Run fuzzes until the campaign ends. Reproductions end with it, and the next goes on with them,
// unless they are to be finished.
func (r *Run) Run(ctx context.Context) error {
	defer r.Desk.Wait()
	reproducing, stop := context.WithCancel(ctx)
	defer stop()
	r.start = func() { r.reproduce(reproducing) }
	err := r.Campaign.Run(ctx)
	if finish := r.cfg.FinishRepros || r.Campaign.Stats().Enough(r.cfg.Campaign.Limits); err != nil || !finish {
		stop()
	}
	if service := r.reproductions(); service != nil {
		service.Finish()
	}
	return err
}

func (r *Run) reproductions() *repro.Service {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.service
}

// ReproTime returns the VM time that reproductions have taken.
func (r *Run) ReproTime() time.Duration {
	if service := r.reproductions(); service != nil {
		return service.Spent()
	}
	return 0
}

// reproduce starts the service, with what earlier campaigns on the same VM left unfinished.
func (r *Run) reproduce(ctx context.Context) {
	if r.cfg.ReproShare == 0 {
		return
	}
	c := r.cfg.Campaign
	reproducer := &repro.Reproducer{
		Lab: repro.VMs{Pool: r.Pool}, Store: r.cfg.Store, Target: c.Target, Release: c.Kernel.Release, Machine: c.Machine,
		Boots: repro.DefaultBoots, Now: c.Now, Apart: r.Campaign.File, Changed: r.cfg.Listener.Reproducing,
	}
	budget := repro.Budget{VMs: r.Pool.Count(), Share: r.cfg.ReproShare, Duration: c.Duration, Borrow: r.Campaign.Borrow}
	if node := r.cfg.Station.fleet(); node != nil {
		budget.Fleet = node
	}
	service := reproducer.Serve(ctx, budget, r.cfg.Listener.Note)
	r.mu.Lock()
	r.service = service
	r.mu.Unlock()

	// If the store cannot be read, the campaign will say so.
	all, _ := r.cfg.Store.Findings()
	for _, f := range all {
		r.Learn(f)
	}
}

// Learn takes up a reproduction that waits, if its crash was on the same VM.
func (r *Run) Learn(f store.Finding) {
	service, c := r.reproductions(), &r.cfg.Campaign
	if service == nil || f.Kind != finding.Crash || f.Reproduction.State != store.Waiting {
		return
	}
	seen, err := r.cfg.Store.Sightings(f.ID)
	// One that came without its history is for the node that has that.
	if err != nil || r.cfg.Station.fleet() != nil && len(seen[0].History) == 0 || c.Suppressions.Match(seen[0].Report) {
		return
	}
	if seen[0].On(c.Kernel, c.Machine) {
		service.Add(f.ID)
	}
}

// Offer implements Search.
func (r *Run) Offer(in store.Travelling) { r.Campaign.Offer(in) }

type listener struct {
	Listener
	run *Run
}

func (l listener) Began(c *calls.Choice) {
	l.run.choice.Store(c)
	l.Listener.Began(c)
	l.run.start()
}

func (l listener) Found(f ledger.Found) {
	l.Listener.Found(f)
	if f.First {
		l.run.Desk.Take(f.Finding, f.Report, f.New)
	}
	if service := l.run.reproductions(); service != nil {
		service.Add(f.ID)
	}
}
