// Package peer compares Quern with an already built syzkaller, on the same kernel, calls, seeds and
// processor time.
//
// A run is saved when it ends, with the moment at which each program entered its corpus. One replay
// in that order, through Quern's executor for both sides, then gives its coverage at any moment.
package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/yardstick"
	"github.com/quern-fuzz/quern/syzlang"
)

// Side is one of the two fuzzers.
type Side string

// The sides.
const (
	Quern Side = "quern"
	Peer  Side = "peer"
)

// Options say what Compare runs.
type Options struct {
	Manager *syzcompat.Manager
	// Target has the peer's descriptions.
	Target *syzlang.Target
	// Campaign is Quern's. If its Target is not the peer's, it keeps its own calls.
	Campaign campaign.Config
	// VM has the kernel and the added command line of both sides; see Machine.
	VM vm.Config
	// Label names Quern's runs, and the files of the result.
	Label string
	// Quern runs once for each seed, for Duration. PeerDuration is no shorter.
	Seeds                  []uint
	PeerRuns               int
	Duration, PeerDuration time.Duration
	// Planted are the bugs to switch on.
	Planted []yardstick.Bug
	Out     string
	// Only, if set, is the one side that may run. The other's saved runs are still compared.
	Only Side
	// Rerun replaces Quern's saved runs, and Remeasure the saved replays and checks.
	Rerun, Remeasure bool
	// Check is how many of Quern's programs are also run by the peer's executor.
	Check int
	Note  func(string)
}

// comparison is one call of Compare.
type comparison struct {
	Options
	*terms
}

// Compare makes the runs that are not saved yet, one after another, and compares them. The caller
// has pinned the process to a core.
func Compare(ctx context.Context, o Options) (*Result, error) {
	c := &comparison{Options: o}
	err := c.checkManager()
	if err != nil {
		return nil, err
	}
	if c.Out, err = filepath.Abs(c.Out); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(c.Out, "runs"), 0o755); err != nil {
		return nil, err
	}
	if c.terms, err = agree(o); err != nil {
		return nil, err
	}
	runs := map[Side][]*Run{}
	for _, wanted := range c.plan() {
		run, err := c.obtain(ctx, wanted)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", wanted.Name, err)
		}
		if run != nil {
			runs[run.Side] = append(runs[run.Side], run)
		}
	}
	result := summarize(o, runs[Quern], runs[Peer])
	result.addPlaces(c.VM.Kernel.Vmlinux)
	if c.Check > 0 && c.Only != Peer {
		if result.Check, err = c.check(ctx, runs[Quern][0]); err != nil {
			return nil, fmt.Errorf("the check under syz-execprog: %w", err)
		}
	}
	return result, result.save(filepath.Join(c.Out, c.Label))
}

func (c *comparison) plan() []*Run {
	var runs []*Run
	for i := range uint(c.PeerRuns) {
		runs = append(runs, &Run{Side: Peer, Number: i + 1, Seconds: c.PeerDuration.Seconds()})
	}
	for _, seed := range c.Seeds {
		runs = append(runs, &Run{Side: Quern, Number: seed, Seconds: c.Duration.Seconds()})
	}
	for _, run := range runs {
		run.Name, run.Conditions = c.nameOf(run), c.Conditions
	}
	return runs
}

func (c *comparison) nameOf(r *Run) string {
	label := c.Label
	if r.Side == Peer {
		label = string(Peer)
	}
	return fmt.Sprintf("%s-%v-%d", label, clock(r.Seconds), r.Number)
}

func (c *comparison) dir(r *Run) string { return filepath.Join(c.Out, "runs", r.Name) }

// obtain loads or makes a run, with its replay. It returns nil for one that is another process's to make.
func (c *comparison) obtain(ctx context.Context, run *Run) (*Run, error) {
	dir, ours := c.dir(run), c.Only == "" || c.Only == run.Side
	if ours {
		lock := flock.New(dir + ".lock")
		defer lock.Close()
		if locked, err := lock.TryLock(); !locked {
			return nil, cmp.Or(err, errors.New("another 'quern bench peer' is making this run"))
		}
	}
	err := run.load(dir, c.Conditions)
	missing := errors.Is(err, os.ErrNotExist)
	switch {
	case !ours && (missing || err == nil && run.Replay == nil):
		return nil, nil
	case !ours:
		return run, err
	case missing || c.Rerun && run.Side == Quern:
		*run = Run{Name: c.nameOf(run), Side: run.Side, Number: run.Number, Seconds: run.Seconds, Conditions: c.Conditions}
		err = c.make(ctx, run)
	case err == nil:
		c.Note("Using the saved run " + run.Name)
	}
	if err != nil {
		return nil, err
	}
	if run.Replay == nil || c.Remeasure {
		if run.Replay, err = c.replay(ctx, run.Side, run.Corpus); err != nil {
			return nil, err
		}
		err = writeJSON(filepath.Join(dir, replayFile), run.Replay)
	}
	return run, err
}

// make runs one side and saves the run. What there is of one that ends early is saved as a shorter run.
func (c *comparison) make(ctx context.Context, run *Run) error {
	dir, wanted := c.dir(run), run.Seconds
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	c.Note(fmt.Sprintf("Running %s in %s", run.Name, dir))
	fuzz := c.runQuern
	if run.Side == Peer {
		fuzz = c.runPeer
	}
	err := fuzz(ctx, run)
	if err == nil {
		return run.save(dir)
	}
	if len(run.Series) == 0 {
		return err
	}
	run.Seconds = min(wanted, float64(int(run.Series[len(run.Series)-1].Seconds)))
	run.Name = c.nameOf(run)
	if _, taken := os.Stat(filepath.Join(c.dir(run), runFile)); taken == nil || run.Seconds == 0 {
		return err
	}
	c.Note(fmt.Sprintf("The run ended early, and is kept as one of %v", clock(run.Seconds)))
	return errors.Join(err, os.MkdirAll(c.dir(run), 0o755), run.save(c.dir(run)))
}

// cmdline is what both sides add to the kernel's command line while they fuzz.
func (o *Options) cmdline() string { return o.VM.Cmdline + " " + yardstick.Cmdline(o.Planted...) }

func clock(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second)
}
