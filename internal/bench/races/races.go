// Package races measures the search for races: against its own parts switched off, and against KCSAN.
package races

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

// Options are those of every measurement.
type Options struct {
	VM      vm.Config
	Targets target.Set
	// Race needs only its descriptions, its limits and Note.
	Race      race.Config
	Sequences int
	// Model is for the arm of that name.
	Model *model.Config
	// Dir gets a work directory for each run. A run whose result is there already is not made again.
	Dir   string
	Seeds []uint

	terms string
}

// Settle notes all that a run depends on and the other options do not tell: Quern's own build, and some directories of descriptions.
func (o *Options) Settle(descriptions []string) error {
	files := []string{"/proc/self/exe"}
	for _, dir := range descriptions {
		some, _ := filepath.Glob(filepath.Join(dir, "*.txt*")) // a bad pattern has no files
		files = append(files, some...)
	}
	hash := sha256.New()
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		hash.Write(content)
	}
	if o.Model != nil {
		fmt.Fprint(hash, o.Model.URL, o.Model.Name, o.Model.Tokens)
	}
	err := json.NewEncoder(hash).Encode(o.Targets)
	o.terms = fmt.Sprintf("%.8x", hash.Sum(nil))
	return err
}

// Run is one campaign.
type Run struct {
	Arm  string `json:"arm"`
	Seed uint   `json:"seed"`
	// Races has, for each pair of functions, the seconds until it was first confirmed.
	Races map[string]float64 `json:"races"`
	Stats race.Stats         `json:"stats"`
}

func functionPair(a, b string) string { return min(a, b) + " / " + max(a, b) }

func pairOfTitle(title string) string {
	names := lab.Functions(title)
	return functionPair(names[0], names[1])
}

func (r *Run) add(pair string, seconds float64) {
	if _, known := r.Races[pair]; !known {
		r.Races[pair] = seconds
	}
}

func (o Options) workdir(name string, seed uint) string {
	return filepath.Join(o.Dir, fmt.Sprintf("%s-%d", name, seed))
}

// campaign searches in a work directory.
func (o Options) campaign(ctx context.Context, dir string, seed uint, cfg race.Config) (r *Run, err error) {
	cfg.Seed = uint64(seed)
	if cfg.Subjects, err = breed.NewSubjects(o.Targets, cfg.Descriptions, o.Sequences); err != nil {
		return nil, err
	}
	if cfg.Store, err = store.Create(dir); err != nil {
		return nil, err
	}
	defer cfg.Store.Close()
	if cfg.Lease, err = cfg.Store.Lease(store.Race); err != nil {
		return nil, err
	}
	defer cfg.Lease.Close()
	c, err := fuzz.NewRace(ctx, cfg, o.VM, nil)
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		return nil, err
	}
	r = &Run{Seed: seed, Races: map[string]float64{}, Stats: c.Stats()}
	for _, f := range r.Stats.Findings {
		if f.Kind == finding.Race {
			r.add(pairOfTitle(f.Title), f.Seconds)
		}
	}
	return r, nil
}

// once returns the run that a directory has the result of, and else makes it there. Long measurements can so be taken in parts.
func (o Options) once(ctx context.Context, name string, seed uint, run func(dir string) (*Run, error)) (*Run, error) {
	dir := o.workdir(name, seed)
	result := filepath.Join(dir, "result.json")
	type saved struct {
		// Terms are what the run depends on.
		Terms string `json:"terms"`
		Run   *Run   `json:"run"`
	}
	s := saved{Terms: fmt.Sprintln(o.terms, o.VM.Kernel.BuildID, o.VM.Accel, o.VM.Cmdline, o.VM.Count, o.Targets, o.Sequences, o.Race.Duration, o.Race.Programs)}
	var old saved
	if text, err := os.ReadFile(result); err == nil && json.Unmarshal(text, &old) == nil && old.Terms == s.Terms && old.Run != nil {
		return old.Run, nil
	}
	if err := renew(dir); err != nil {
		return nil, err
	}
	o.Race.Note(fmt.Sprintf("Running %s with seed %d", name, seed))
	var err error
	if s.Run, err = run(dir); err != nil || ctx.Err() != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	s.Run.Arm = name
	o.Race.Note(fmt.Sprintf("It confirmed races in %d pairs of functions", len(s.Run.Races)))
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return s.Run, renameio.WriteFile(result, text, 0o644)
}

// markFile tells a directory that a measurement made from one that is the user's.
const markFile = "made-by-bench"

func renew(dir string) error {
	if entries, err := os.ReadDir(dir); err == nil && len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(dir, markFile)); err != nil {
			return userinput.Errorf("%s was not made by this command, so it is not replaced; give another --out", dir)
		}
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, markFile), nil, 0o644)
}

// without returns the configuration with some features off.
func (o Options) without(features ...race.Feature) race.Config {
	cfg := o.Race
	cfg.Off = map[race.Feature]bool{}
	for _, f := range features {
		cfg.Off[f] = true
	}
	return cfg
}
