package races

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// The arms that others are compared with.
const (
	full      = "full"
	queue     = "queue"
	withModel = "model"
	// recording is no arm: it makes the queue.
	recording = "recording"
)

// whole has the arms that run both stages, and onQueue those that only schedule one recorded queue.
var (
	whole = map[string][]race.Feature{
		full: nil, withModel: nil, "coupled": {race.Decoupling}, "coupled-all": {race.Decoupling, race.BackOff},
		"random": {race.Rules}, "fixed-threshold": {race.AdaptiveThreshold},
	}
	onQueue = map[string][]race.Feature{queue: nil, "no-history": {race.History}, "no-occurrence": {race.Occurrence}, "no-back-off": {race.BackOff}}
)

// DefaultArms are those of the headline.
var DefaultArms = []string{full, "coupled", kcsanAll}

// CheckArms fails for a name that is no arm's.
func (o Options) CheckArms(arms []string) error {
	for _, arm := range arms {
		_, isWhole := whole[arm]
		_, isOnQueue := onQueue[arm]
		_, isStock := parseStock(arm)
		switch {
		case arm == withModel && o.Model == nil:
			return userinput.Errorf("the arm %s needs --model-url and --model", arm)
		case !isWhole && !isOnQueue && !isStock:
			names := slices.Concat(slices.Sorted(maps.Keys(whole)), slices.Sorted(maps.Keys(onQueue)))
			return userinput.Errorf("there is no arm %.80q; there are: %s, and %s and %s, each with an optional =SKIP,MICROSECONDS[,irq]", arm, strings.Join(names, ", "), kcsanAll, kcsanCorpus)
		}
	}
	return nil
}

// Arm is the runs of one arm.
type Arm struct {
	Name string `json:"name"`
	// The median, least and most of their races.
	Median float64 `json:"median"`
	Min    int     `json:"min"`
	Max    int     `json:"max"`
	Runs   []*Run  `json:"runs"`
}

// Comparison is some arms.
type Comparison struct {
	// Ratio is the first arm's median over the highest of the others.
	Ratio float64 `json:"ratio"`
	Arms  []Arm   `json:"arms"`
}

// Compare runs each arm with each seed.
func Compare(ctx context.Context, o Options, names []string) (*Comparison, error) {
	c := &Comparison{Arms: make([]Arm, len(names))}
	for _, seed := range o.Seeds {
		for i, name := range names {
			run, err := o.arm(ctx, name, seed)
			if err != nil {
				return nil, err
			}
			c.Arms[i].Name, c.Arms[i].Runs = name, append(c.Arms[i].Runs, run)
		}
	}
	best := 0.0
	for i := range c.Arms {
		a := &c.Arms[i]
		counts := bench.SpreadOf(a.Runs, func(r *Run) float64 { return float64(len(r.Races)) })
		if a.Median, a.Min, a.Max = counts.Median, int(counts.Min), int(counts.Max); i > 0 {
			best = max(best, a.Median)
		}
	}
	if best > 0 {
		c.Ratio = c.Arms[0].Median / best
	}
	return c, nil
}

func (o Options) arm(ctx context.Context, name string, seed uint) (*Run, error) {
	if s, isStock := parseStock(name); isStock {
		source, err := o.arm(ctx, full, seed)
		if err != nil {
			return nil, err
		}
		o.terms += fmt.Sprint(source.Stats.Effort)
		return o.once(ctx, name, seed, func(string) (*Run, error) { return o.sample(ctx, s, seed) })
	}
	if off, isOnQueue := onQueue[name]; isOnQueue {
		return o.onRecordedQueue(ctx, name, seed, off)
	}
	return o.once(ctx, name, seed, func(dir string) (*Run, error) {
		cfg := o.without(whole[name]...)
		groups, err := job.NewHistory()
		if name == full {
			cfg.Ran = groups.Add
		} else if name == withModel && err == nil {
			cfg.Model, err = model.New(*o.Model)
		}
		if err != nil {
			return nil, err
		}
		run, err := o.campaign(ctx, dir, seed, cfg)
		if name == full {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, groupsFile), groups.Finish(), 0o644))
		}
		return run, err
	})
}

func (o Options) onRecordedQueue(ctx context.Context, name string, seed uint, off []race.Feature) (*Run, error) {
	// The input stage fills the queue in a fraction of the time that emptying it takes.
	const part = 5
	cfg := o.without(race.Scheduling, race.AdaptiveThreshold)
	cfg.Duration, cfg.Programs = cfg.Duration/part, (cfg.Programs+part-1)/part
	if _, err := o.once(ctx, recording, seed, func(dir string) (*Run, error) { return o.campaign(ctx, dir, seed, cfg) }); err != nil {
		return nil, err
	}
	return o.once(ctx, name, seed, func(dir string) (*Run, error) {
		recorded, err := os.ReadFile(filepath.Join(o.workdir(recording, seed), store.File))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, store.File), recorded, 0o644)
		}
		if err != nil {
			return nil, err
		}
		return o.campaign(ctx, dir, seed, o.without(slices.Concat(off, []race.Feature{race.Inputs, race.AdaptiveThreshold})...))
	})
}
