package races

import (
	"context"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// PlantedRace is what one campaign made of a planted race.
type PlantedRace struct {
	Name    string  `json:"name"`
	Class   string  `json:"class"`
	Seed    uint    `json:"seed"`
	Found   bool    `json:"found"`
	Seconds float64 `json:"seconds"`
	// Expected is the harm that it was planted to do.
	Expected string `json:"expected_harm"`
	Replay
}

// Planted is the result of campaigns on the kernel with the planted races.
type Planted struct {
	// Ratio is the share of them that were found, with the harm that was expected.
	Ratio float64       `json:"ratio"`
	Races []PlantedRace `json:"races"`
	// False has the reports of accesses that are guarded.
	False []string `json:"false_reports"`
}

// RunPlanted searches for all at once, for the whole time, so that false reports have their chance too.
func RunPlanted(ctx context.Context, o Options) (*Planted, error) {
	bugs := []yardstick.Bug{yardstick.Guarded}
	for _, r := range yardstick.Races() {
		bugs = append(bugs, r.Bug)
	}
	o.VM.Cmdline = strings.TrimSpace(o.VM.Cmdline + " " + yardstick.Cmdline(bugs...))
	p := &Planted{False: []string{}}
	for _, seed := range o.Seeds {
		run, err := o.once(ctx, "planted", seed, func(dir string) (*Run, error) { return o.campaign(ctx, dir, seed, o.Race) })
		if err != nil {
			return nil, err
		}
		for _, f := range run.Stats.Findings {
			if slices.ContainsFunc(lab.Functions(f.Title), func(name string) bool { return slices.Contains(yardstick.GuardedFunctions(), name) }) {
				p.False = append(p.False, f.Title)
			}
		}
		replays, err := o.replay(ctx, o.workdir("planted", seed), func(all []store.Finding) []store.Finding {
			return slices.DeleteFunc(all, func(f store.Finding) bool {
				return !slices.ContainsFunc(yardstick.Races(), func(r yardstick.Race) bool { return r.Title == f.Title })
			})
		})
		if err != nil {
			return nil, err
		}
		for _, r := range yardstick.Races() {
			one := PlantedRace{Name: r.Name, Class: r.Class, Seed: seed, Expected: r.Harm}
			if i := slices.IndexFunc(run.Stats.Findings, func(f ledger.Found) bool { return f.Title == r.Title }); i >= 0 {
				one.Found, one.Seconds = true, run.Stats.Findings[i].Seconds
				one.Replay = replays[slices.IndexFunc(replays, func(replay Replay) bool { return replay.Title == r.Title })]
			}
			if p.Races = append(p.Races, one); one.Harm == finding.Harm(r.Harm) {
				p.Ratio += 1 / float64(len(o.Seeds)*len(yardstick.Races()))
			}
		}
	}
	return p, nil
}
