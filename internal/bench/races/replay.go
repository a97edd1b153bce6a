package races

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Replay is a race's reproducer, as it was measured.
type Replay struct {
	Title string       `json:"title"`
	Harm  finding.Harm `json:"harm"`
	// Calls is zero if it has none. History counts the groups before its own.
	Calls   int `json:"calls"`
	History int `json:"history"`
	Met     int `json:"met"`
	Boots   int `json:"boots"`
}

// Replays is how well the races of a campaign replay.
type Replays struct {
	// Ratio is the share of the Races that met in at least 8 of 10 boots. They are a sample of Confirmed.
	Ratio     float64  `json:"ratio"`
	Confirmed int      `json:"confirmed"`
	Races     []Replay `json:"races"`
	// The medians of the time until a VM has run a first job: as a copy of one that has booted, and by booting.
	SnapshotSeconds float64 `json:"snapshot_seconds"`
	BootSeconds     float64 `json:"boot_seconds"`
}

// RunReplays reduces and replays up to some number of the full arm's races. It takes those with the lowest ids, which are hashes.
func RunReplays(ctx context.Context, o Options, most int) (*Replays, error) {
	r := &Replays{}
	for _, seed := range o.Seeds {
		if _, err := o.arm(ctx, full, seed); err != nil {
			return nil, err
		}
		replays, err := o.replay(ctx, o.workdir(full, seed), func(all []store.Finding) []store.Finding {
			r.Confirmed += len(all)
			slices.SortFunc(all, func(a, b store.Finding) int { return strings.Compare(a.ID, b.ID) })
			return all[:min(len(all), most)]
		})
		if r.Races = append(r.Races, replays...); err != nil {
			return nil, err
		}
	}
	for _, one := range r.Races {
		if one.Boots > 0 && 10*one.Met >= 8*one.Boots {
			r.Ratio += 1 / float64(len(r.Races))
		}
	}
	l, pool, err := fuzz.NewLab(ctx, o.VM)
	if err != nil {
		return nil, err
	}
	if r.SnapshotSeconds, err = o.resetSeconds(ctx, l); err == nil {
		l.NewVM = func() job.Runner { return pool.Single().WithoutSnapshots() }
		r.BootSeconds, err = o.resetSeconds(ctx, l)
	}
	return r, err
}

func (o Options) resetSeconds(ctx context.Context, l *lab.Lab) (float64, error) {
	// The first two VMs boot in any case.
	const warmUp, timed = 2, 5
	var seconds []float64
	for range warmUp + timed {
		start := time.Now()
		if err := l.With(ctx, func(ctx context.Context, m *lab.Machine) error {
			_, err := m.Run(ctx, &job.Job{Prog: &prog.Prog{Target: o.Race.Descriptions}})
			return err
		}); err != nil {
			return 0, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return slices.Sorted(slices.Values(seconds[warmUp:]))[timed/2], nil
}

// replay finishes the reproduction of the races that choose picks in a work directory.
func (o Options) replay(ctx context.Context, dir string, choose func([]store.Finding) []store.Finding) (replays []Replay, err error) {
	db, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	all, err := db.Findings()
	if err != nil {
		return nil, err
	}
	l, _, err := fuzz.NewLab(ctx, o.VM)
	if err != nil {
		return nil, err
	}
	study := &race.Study{Lab: l, Store: db, Descriptions: o.Race.Descriptions}
	for _, f := range choose(slices.DeleteFunc(all, func(f store.Finding) bool { return f.Kind != finding.Race })) {
		for p := f.Reproduction; p.State == store.Waiting; {
			if p, err = study.Step(ctx, f.ID, repro.DefaultBoots); err != nil {
				return nil, err
			}
		}
		one, err := o.describe(db, f.ID)
		if err != nil {
			return nil, err
		}
		o.Race.Note(fmt.Sprintf("%s: %d calls, %d of %d boots", one.Title, one.Calls, one.Met, one.Boots))
		replays = append(replays, one)
	}
	return replays, nil
}

func (o Options) describe(db *store.Store, id string) (Replay, error) {
	f, err := db.Finding(id)
	if err != nil {
		return Replay{}, err
	}
	r, err := db.Reproduction(id)
	one := Replay{Title: f.Title, Harm: f.Harm, Calls: r.Calls, Met: r.Crashes, Boots: r.Boots}
	if err != nil || r.Calls == 0 {
		return one, err
	}
	c, err := lab.ParseCase(o.Race.Descriptions, "the stored reproducer", r.Program)
	one.History = len(c.History)
	return one, err
}
