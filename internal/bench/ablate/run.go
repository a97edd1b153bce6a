package ablate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/learn"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/yardstick"
	"github.com/quern-fuzz/quern/prog"
)

// Options say what to compare.
type Options struct {
	// The first arm is the one that the others are compared with.
	Arms     []Arm
	Seeds    []uint
	Programs uint64
	// Warm, if set, is how many programs make the corpus that all runs start from. Its campaign is the first arm's, with the seed 0.
	Warm uint64
	// Jobs is how many campaigns run side by side, each in one VM.
	Jobs int
	// Out keeps the runs. One that is there already, with at least as many programs, is not run again.
	Out  string
	Note func(string)
}

// Run is one campaign, and the replay of its corpus.
type Run struct {
	Terms Terms `json:"terms"`
	// Build stands for the Quern that ran it.
	Build string `json:"build"`
	bench.BugsRun
	// Series has a moment for each input, and one for the end.
	Series []Moment `json:"series"`
	// Rarity is set for a run from a warm corpus.
	Rarity *Rarity `json:"rarity,omitempty"`
	// Reached is set for the warm corpus: the blocks of its replay.
	Reached cover.Set[cover.Block] `json:"reached,omitempty"`
}

// Terms are what runs must share to be compared.
type Terms struct {
	Kernel       string `json:"kernel"`
	Machine      string `json:"machine"`
	Descriptions string `json:"descriptions"`
	// Start stands for the enabled calls and the seeds.
	Start string `json:"start"`
}

// Moment is how far a campaign had come.
type Moment struct {
	store.Effort
	Succeeded uint64 `json:"succeeded_calls"`
	Corpus    int    `json:"corpus"`
	// Blocks are those that its inputs so far reach when they are replayed.
	Blocks int `json:"blocks"`
}

type comparison struct {
	Options
	machine vm.Config
	terms   Terms
	build   string
	warm    warmth
}

// Compare runs what is missing, with the planted bugs switched on if the kernel has them.
func Compare(ctx context.Context, machine vm.Config, o Options) (*Result, error) {
	quiet := machine
	quiet.Note = func(string) {}
	pool, err := vm.NewPool(ctx, quiet)
	if err != nil {
		return nil, err
	}
	quiet.Accel = pool.Accel()
	c := &comparison{Options: o, machine: machine, terms: termsOf(quiet, o.Arms[0].config)}
	// Each run has its own VMs, which all have the same to say.
	var said sync.Map
	c.machine.Note = func(text string) {
		if _, before := said.LoadOrStore(text, true); !before {
			o.Note(text)
		}
	}
	if c.build, err = ownBuild(); err != nil {
		return nil, err
	}
	if err := c.resolveFocuses(ctx); err != nil {
		return nil, err
	}
	if o.Warm > 0 {
		if err := c.warmUp(ctx); err != nil {
			return nil, err
		}
	}
	runs := make([][]*Run, len(o.Arms))
	for i, arm := range o.Arms {
		runs[i] = make([]*Run, len(o.Seeds))
		for j, seed := range o.Seeds {
			if runs[i][j], err = c.saved(arm, seed); err != nil {
				return nil, err
			}
		}
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(o.Jobs)
	// Seed by seed, so that whatever else the machine does falls on all arms alike.
	for j, seed := range o.Seeds {
		for i, arm := range o.Arms {
			if runs[i][j] == nil && ctx.Err() == nil {
				tasks.Go(func() (err error) {
					runs[i][j], err = c.run(ctx, arm, seed)
					return err
				})
			}
		}
	}
	interrupted := ctx.Err()
	if err := tasks.Wait(); err != nil || interrupted != nil {
		return nil, cmp.Or(err, interrupted)
	}
	result := summarize(o, runs, c.build)
	for i, arm := range o.Arms {
		if arm.focus != nil {
			if result.Arms[i].Focus, err = c.focusRow(arm); err != nil {
				return nil, err
			}
		}
	}
	return result, nil
}

func termsOf(machine vm.Config, cfg campaign.Config) Terms {
	start := sha256.New()
	for _, c := range cfg.Calls.Enabled {
		fmt.Fprintln(start, c.Name)
	}
	for _, p := range cfg.Seeds {
		start.Write(p.Text())
	}
	return Terms{
		Kernel:       store.Kernel{BuildID: machine.Kernel.BuildID}.With(machine.Modules).BuildID,
		Machine:      fmt.Sprintln(machine.Accel, machine.CPUs, machine.MemoryMB, machine.Sandbox, machine.Devices, machine.Disk, machine.Cmdline),
		Descriptions: learn.Fingerprint(cfg.Target), Start: fmt.Sprintf("%.8x", start.Sum(nil)),
	}
}

func ownBuild() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	binary, err := os.ReadFile(path)
	return fmt.Sprintf("%.8x", sha256.Sum256(binary)), err
}

func (c *comparison) file(arm Arm, seed uint) string {
	return filepath.Join(c.Out, arm.dir, fmt.Sprintf("seed-%d.json", seed))
}

func (c *comparison) workdirs(arm Arm) (dirs []string) {
	for _, seed := range c.Seeds {
		dirs = append(dirs, bench.BugsOptions{Keep: filepath.Join(c.Out, arm.dir)}.Workdir(seed))
	}
	return dirs
}

// saved returns nil if there is no run that is long enough.
func (c *comparison) saved(arm Arm, seed uint) (*Run, error) {
	path, run := c.file(arm, seed), &Run{}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(text, run)
	}
	switch {
	case err != nil:
		return nil, userinput.Errorf("%s is damaged; remove it to run it again: %w", path, err)
	case run.Terms != c.terms || run.Seed != seed || len(run.Series) == 0:
		return nil, userinput.Errorf("%s is of another kernel, VM, seed, warm corpus, or set of descriptions or calls; name another directory with --out", path)
	case run.Programs < c.Programs:
		return nil, nil
	// Counts are known only for the end.
	case run.Programs > c.Programs && c.Warm > 0:
		return nil, userinput.Errorf("%s is of %d programs, not %d; name another directory with --out", path, run.Programs, c.Programs)
	}
	return run, nil
}

func (c *comparison) run(ctx context.Context, arm Arm, seed uint) (*Run, error) {
	run, hashes := &Run{Terms: c.terms, Build: c.build}, map[string]int{}
	momentOf := func(s campaign.Stats) Moment {
		return Moment{Effort: s.Effort, Succeeded: s.Succeeded, Corpus: len(hashes)}
	}
	o := bench.BugsOptions{Campaign: arm.config, Bugs: yardstick.Bugs(), Keep: filepath.Join(c.Out, arm.dir), From: c.warm.dir, Focus: arm.focus}
	o.Campaign.Programs, o.Campaign.Duration, o.Campaign.Findings = c.Programs, 0, 0
	o.Note = func(text string) { c.Note(arm.Name + ": " + text) }
	o.Kept = func(hash string, then campaign.Stats) {
		hashes[hash] = len(run.Series)
		run.Series = append(run.Series, momentOf(then))
	}
	// It is that of a run that was shorter, or was not finished.
	if err := os.RemoveAll(o.Workdir(seed)); err != nil {
		return nil, err
	}
	o.Note(fmt.Sprintf("Seed %d begins", seed))
	var err error
	if run.BugsRun, err = bench.Hunt(ctx, c.machine, o, seed); err != nil {
		return nil, err
	}
	run.Series = append(run.Series, momentOf(run.Stats))
	if err := c.replay(ctx, run, arm, o.Workdir(seed), hashes); err != nil {
		return nil, err
	}
	if c.warm.dir != "" {
		if run.Rarity, err = c.warm.rarity(o.Workdir(seed)); err != nil {
			return nil, err
		}
	}
	o.Note(fmt.Sprintf("Seed %d reached %d blocks in %.0f s", seed, run.Series[len(run.Series)-1].Blocks, run.Seconds))
	text, _ := json.Marshal(run) // numbers and names cannot fail
	return run, renameio.WriteFile(c.file(arm, seed), text, 0o644)
}

// replay fills in the blocks of the series, with the planted bugs off. moments has that of each input.
func (c *comparison) replay(ctx context.Context, run *Run, arm Arm, workdir string, moments map[string]int) error {
	db, err := store.Open(workdir)
	if err != nil {
		return err
	}
	defer db.Close()
	corpus, err := db.Corpus(store.Fuzz, "")
	if err != nil {
		return err
	}
	programs := make([]*prog.Prog, len(moments))
	for _, in := range corpus.Inputs {
		if i, isNew := moments[in.Hash]; isNew {
			if programs[i], err = prog.Parse(arm.config.Target, in.Hash, in.Text); err != nil {
				return err
			}
		}
	}
	pool, err := vm.NewPool(ctx, c.machine)
	if err != nil {
		return err
	}
	return job.Serve(ctx, pool, func(ctx context.Context, s *job.Session) error {
		first, err := campaign.FirstReached(ctx, s, programs, func(int) {})
		if arm.dir == warmDir {
			run.Reached = slices.Sorted(maps.Keys(first))
		}
		for _, b := range c.warm.reached {
			first[b] = 0
		}
		for _, i := range first {
			run.Series[i].Blocks++
		}
		for i := 1; i < len(run.Series); i++ {
			run.Series[i].Blocks += run.Series[i-1].Blocks
		}
		return err
	})
}
