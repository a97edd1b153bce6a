package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// BugsOptions say which campaigns Bugs runs.
type BugsOptions struct {
	Campaign campaign.Config
	Seeds    []uint
	Bugs     []yardstick.Bug
	// ReproShare is as in fuzz.Config.
	ReproShare float64
	// Finish lets the reproductions end after each campaign has.
	Finish bool
	// Keep, if set, is where the work directories stay.
	Keep string
	// From, if set, is a work directory that each campaign starts with a copy of.
	From string
	// Focus is as in fuzz.Config.
	Focus *focus.Map
	Note  func(string)
	// Kept, if set, hears of each new input, one at a time.
	Kept func(hash string, then campaign.Stats)
}

// Workdir is that of a seed's campaign.
func (o BugsOptions) Workdir(seed uint) string {
	return filepath.Join(o.Keep, fmt.Sprint("seed-", seed))
}

// BugsResult is how a number of campaigns fared.
type BugsResult struct {
	// Ratio is the median share of the bugs that a campaign found.
	Ratio float64 `json:"ratio"`
	// GoodRatio is the share of the finds that got a good reproducer, and ReproSeconds the median time to make
	// one, in which a find with no C counts as a whole campaign. Both are zero if reproduction was off.
	GoodRatio    float64      `json:"good_reproducer_ratio"`
	ReproSeconds float64      `json:"repro_seconds"`
	Bugs         []BugSummary `json:"bugs"`
	Runs         []BugsRun    `json:"runs"`
}

// BugSummary is one bug over all campaigns.
type BugSummary struct {
	Name  string `json:"name"`
	Class string `json:"class"`
	// How many campaigns found it, and how many got a good reproducer.
	Found int `json:"found"`
	Good  int `json:"good_reproducers"`
	// Medians, in which a campaign that did not find it counts whole.
	Seconds  float64 `json:"seconds"`
	Programs float64 `json:"programs"`
}

// BugsRun is one campaign.
type BugsRun struct {
	Seed uint `json:"seed"`
	campaign.Stats
	Boost *boost.Stats `json:"boost,omitempty"`
	// Finds are by the name of the bug.
	Finds map[string]*Find `json:"finds"`
}

// Find is the first time that a campaign found a planted bug.
type Find struct {
	Seconds      float64        `json:"seconds"`
	Programs     uint64         `json:"programs"`
	Reproduction store.Progress `json:"reproduction"`
	// Good is set for C that crashed 9 of 10 boots, with at most two calls more than the bug needs.
	Good bool `json:"good"`
}

// Bugs runs a campaign for each seed, on a kernel that has the yardstick's bugs.
func Bugs(ctx context.Context, cfg vm.Config, o BugsOptions) (*BugsResult, error) {
	if o.Keep == "" {
		var err error
		if o.Keep, err = os.MkdirTemp("", "quern-bench"); err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(o.Keep) }() // it is only temporary
	}
	var runs []BugsRun
	for _, seed := range o.Seeds {
		run, err := Hunt(ctx, cfg, o, seed)
		if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return o.summarize(runs), nil
}

// hunter listens to one campaign.
type hunter struct {
	BugsOptions
	stats func() campaign.Stats
	mu    sync.Mutex
	run   BugsRun
	// ids has the finding of each bug that is found.
	ids map[string]yardstick.Bug
}

func (*hunter) Began(*calls.Choice) {}
func (h *hunter) Note(text string)  { h.BugsOptions.Note(text) }

func (h *hunter) Kept(hash string, _ int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.BugsOptions.Kept != nil {
		h.BugsOptions.Kept(hash, h.stats())
	}
}

func (h *hunter) Found(f ledger.Found) {
	h.mu.Lock()
	defer h.mu.Unlock()
	stats := h.stats()
	i := slices.IndexFunc(h.Bugs, func(b yardstick.Bug) bool { return b.Is(f.Report.Title) })
	// A reproduction that goes on after the campaign may come upon another bug.
	if i >= 0 && !stats.Over && h.run.Finds[h.Bugs[i].Name] == nil {
		bug := h.Bugs[i]
		bug.Title = f.Report.Title
		h.run.Finds[bug.Name], h.ids[f.ID] = &Find{Seconds: stats.Seconds, Programs: stats.Programs}, bug
	}
	if f.First {
		h.Note(fmt.Sprintf("Seed %d, %.0f s, %d programs: %s", h.run.Seed, stats.Seconds, stats.Programs, f.Title))
	}
}

func (h *hunter) Reproducing(id string, p store.Progress) {
	h.mu.Lock()
	defer h.mu.Unlock()
	bug, planted := h.ids[id]
	if !planted {
		return
	}
	find := h.run.Finds[bug.Name]
	find.Reproduction = p
	find.Good = p.HasC && p.Boots == repro.DefaultBoots && p.Crashes*10 >= p.Boots*9 && p.Calls <= bug.Calls+2 &&
		id == finding.New(finding.Crash, bug.Title).ID
	if p.State == store.Done || p.State == store.Failed {
		h.Note(fmt.Sprintf("Seed %d, %s: %d calls where %d are needed, in %.0f s; %s %s", h.run.Seed, bug.Name, p.Calls, bug.Calls, p.Seconds, p.Rate(), p.Detail))
	}
}

// Hunt runs one campaign, with the bugs switched on. It needs Keep.
func Hunt(ctx context.Context, machine vm.Config, o BugsOptions, seed uint) (BugsRun, error) {
	machine.Cmdline += " " + yardstick.Cmdline(o.Bugs...)
	h := &hunter{BugsOptions: o, run: BugsRun{Seed: seed, Finds: map[string]*Find{}}, ids: map[string]yardstick.Bug{}}
	cfg := fuzz.Config{Campaign: o.Campaign, VM: machine, Focus: o.Focus, ReproShare: o.ReproShare, Listener: h}
	cfg.Campaign.Seed = uint64(seed)
	dir := o.Workdir(seed)
	if _, err := os.Stat(dir); err == nil {
		return h.run, userinput.Errorf("%s exists, and each campaign must start from nothing", dir)
	}
	if o.From != "" {
		if err := os.CopyFS(dir, os.DirFS(o.From)); err != nil {
			return h.run, err
		}
	}
	var err error
	if cfg.Store, err = store.Create(dir); err != nil {
		return h.run, err
	}
	defer cfg.Store.Close()
	if cfg.Lease, err = cfg.Store.Lease(store.Fuzz); err != nil {
		return h.run, err
	}
	defer cfg.Lease.Close()
	cfg.FinishRepros = o.Finish
	run, err := fuzz.New(ctx, cfg)
	if err != nil {
		return h.run, err
	}
	h.stats = run.Campaign.Stats
	if err := run.Run(ctx); err != nil {
		return h.run, err
	}
	if h.run.Stats = run.Campaign.Stats(); run.Boost != nil {
		h.run.Boost = new(run.Boost.Stats())
	}
	return h.run, ctx.Err()
}

func (o BugsOptions) summarize(runs []BugsRun) *BugsResult {
	result := &BugsResult{Runs: runs}
	var shares, reproSeconds []float64
	for _, run := range runs {
		shares = append(shares, float64(len(run.Finds))/float64(len(o.Bugs)))
	}
	good := 0
	for _, bug := range o.Bugs {
		summary := BugSummary{Name: bug.Name, Class: bug.Class}
		var seconds, programs []float64
		for _, run := range runs {
			find := run.Finds[bug.Name]
			if find == nil {
				find = &Find{Seconds: run.Seconds, Programs: run.Programs}
			} else {
				summary.Found++
				reproSeconds = append(reproSeconds, find.Reproduction.Seconds)
				if !find.Reproduction.HasC {
					reproSeconds[len(reproSeconds)-1] = run.Seconds
				}
			}
			if find.Good {
				summary.Good++
			}
			seconds, programs = append(seconds, find.Seconds), append(programs, float64(find.Programs))
		}
		summary.Seconds, summary.Programs = middle(seconds), middle(programs)
		result.Bugs, good = append(result.Bugs, summary), good+summary.Good
	}
	result.Ratio = middle(shares)
	if len(reproSeconds) > 0 && o.ReproShare > 0 {
		result.GoodRatio, result.ReproSeconds = float64(good)/float64(len(reproSeconds)), middle(reproSeconds)
	}
	return result
}
