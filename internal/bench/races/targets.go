package races

import (
	"context"
	"slices"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/store"
)

// TargetRun is a campaign on one target.
type TargetRun struct {
	Target string `json:"target"`
	// Own counts those of Races with an access in the target's own code, rather than in what it extends.
	Own     int `json:"own"`
	Crashes int `json:"crashes"`
	*Run
}

// Targets is a campaign for each.
type Targets struct {
	// Ratio is the share of them with a race of their own.
	Ratio float64     `json:"ratio"`
	Runs  []TargetRun `json:"runs"`
}

// RunTargets runs each of the targets alone, on one kernel that has them all.
func RunTargets(ctx context.Context, o Options) (*Targets, error) {
	all := &Targets{}
	for _, t := range o.Targets {
		alone := o
		alone.Targets = target.Set{t}
		alone.VM.Volumes = alone.Targets.Volumes()
		alone.VM.Devices = slices.DeleteFunc(slices.Clone(o.VM.Devices), func(d string) bool {
			return slices.Contains(o.Targets.Devices(), d) && !slices.Contains(t.Devices, d)
		})
		for _, seed := range o.Seeds {
			run, err := alone.once(ctx, "target-"+t.Name, seed, func(dir string) (*Run, error) { return alone.campaign(ctx, dir, seed, o.Race) })
			if err != nil {
				return nil, err
			}
			one := TargetRun{Target: t.Name, Run: run}
			if err := one.count(o.workdir("target-"+t.Name, seed), t); err != nil {
				return nil, err
			}
			if all.Runs = append(all.Runs, one); one.Own > 0 {
				all.Ratio += 1 / float64(len(o.Targets)*len(o.Seeds))
			}
		}
	}
	return all, nil
}

func (r *TargetRun) count(dir string, t *target.Target) error {
	db, err := store.Open(dir)
	if err != nil {
		return err
	}
	defer db.Close()
	// Two functions may have both a data race and a use after free.
	own := map[string]bool{}
	for _, f := range r.Stats.Findings {
		if f.Kind != finding.Race {
			r.Crashes++
			continue
		}
		report, err := db.Race(f.ID)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(report.Accesses[:], func(a finding.RaceAccess) bool { return kernel.Covers(t.Own, a.At.File) }) {
			own[pairOfTitle(f.Title)] = true
		}
	}
	r.Own = len(own)
	return nil
}
