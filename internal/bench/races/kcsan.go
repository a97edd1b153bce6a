package races

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

// KCSAN runs every group that the full arm made, in order, or only those that it kept; both over and over.
const (
	kcsanAll    = "kcsan"
	kcsanCorpus = "kcsan-corpus"
	groupsFile  = "groups.zst"
)

// In runs of a minute, no other setting was clearly better.
const defaultSkip, defaultDelay = "60", "80"

type stock struct {
	onlyCorpus, interrupts bool
	skip, delay            string
}

var stockArm = regexp.MustCompile(`^kcsan(-corpus)?(?:=(\d{1,6}),(\d{1,5})(,irq)?)?$`)

func parseStock(arm string) (stock, bool) {
	m := stockArm.FindStringSubmatch(arm)
	if m == nil {
		return stock{}, false
	}
	return stock{m[1] != "", m[2] == "" || m[4] != "", cmp.Or(m[2], defaultSkip), cmp.Or(m[3], defaultDelay)}, true
}

func (o Options) groupsOf(seed uint, onlyCorpus bool) ([]job.Entry, error) {
	var text bytes.Buffer
	dir := o.workdir(full, seed)
	if !onlyCorpus {
		packed, err := os.ReadFile(filepath.Join(dir, groupsFile))
		if err == nil {
			err = job.UnpackHistory(&text, packed)
		}
		if err != nil {
			return nil, err
		}
		return job.SplitHistory(groupsFile, text.Bytes())
	}
	db, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	corpus, err := db.Corpus(store.Race, "")
	if err != nil {
		return nil, err
	}
	for _, in := range corpus.Inputs {
		text.Write(in.Text)
	}
	return job.SplitHistory(store.File, text.Bytes())
}

// sample runs the same kernel with KCSAN's own sampling. Its reports are collected and not printed, which only favours it.
func (o Options) sample(ctx context.Context, s stock, seed uint) (*Run, error) {
	entries, err := o.groupsOf(seed, s.onlyCorpus)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, userinput.Errorf("the arm %s ran no group for KCSAN to repeat; give it more time", full)
	}
	o.VM.Cmdline += fmt.Sprintf(" quern_race.stock=1 kcsan.skip_watch=%s kcsan.udelay_task=%s kcsan.udelay_interrupt=%[2]s kcsan.interrupt_watcher=%t", s.skip, s.delay, s.interrupts)
	l, _, err := fuzz.NewLab(ctx, o.VM)
	if err != nil {
		return nil, err
	}
	r := &Run{Seed: seed, Races: map[string]float64{}}
	var mu sync.Mutex
	var start time.Time
	// next returns nothing once a limit is reached.
	next := func() (batch []job.Entry) {
		mu.Lock()
		defer mu.Unlock()
		if start.IsZero() {
			start = time.Now()
		}
		r.Stats.Seconds = time.Since(start).Seconds()
		for limit := o.Race; len(batch) < 24 && (limit.Duration == 0 || time.Since(start) < limit.Duration) && (limit.Programs == 0 || r.Stats.Programs < limit.Programs); {
			batch = append(batch, entries[r.Stats.Programs%uint64(len(entries))])
			r.Stats.Programs, r.Stats.Groups = r.Stats.Programs+1, r.Stats.Groups+1
		}
		return batch
	}
	saw := func(sites [2]job.Site) {
		mu.Lock()
		defer mu.Unlock()
		r.add(functionPair(l.Names.Outer(sites[0]).Function, l.Names.Outer(sites[1]).Function), time.Since(start).Seconds())
	}
	group, ctx := errgroup.WithContext(ctx)
	for range o.VM.Count {
		group.Go(func() error {
			return l.With(ctx, func(ctx context.Context, m *lab.Machine) error { return o.feed(ctx, m, next, saw) })
		})
	}
	return r, group.Wait()
}

func (o Options) feed(ctx context.Context, m *lab.Machine, next func() []job.Entry, saw func([2]job.Site)) error {
	// As in a campaign, the boot is not counted.
	if _, err := m.Run(ctx, &job.Job{Prog: &prog.Prog{Target: o.Race.Descriptions}}); err != nil {
		return err
	}
	for batch := next(); len(batch) > 0; batch = next() {
		groups := make([]*job.Job, len(batch))
		for i, e := range batch {
			var err error
			if groups[i], err = e.Parse(o.Race.Descriptions); err != nil {
				return err
			}
		}
		trials, err := m.Run(ctx, groups...)
		if err != nil {
			return err
		}
		for _, t := range trials {
			for _, sites := range t.Accesses.Sampled {
				saw(sites)
			}
		}
	}
	return nil
}
