package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

type raceResult struct {
	race.Stats
	summary
	Targets []string `json:"targets"`
}

func newRace(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "race",
		Short: "Find data races, confirm them and replay them",
		Long: "Run calls on two CPUs at once, note the accesses that come close, and hold one until the other arrives.\n" +
			"Each race gets both stacks, an experiment on its harm, and a reproducer with its schedule.\n" +
			"The kernel is built with the race profile. The work directory is as for 'quern fuzz'.",
		Example: "  quern race --duration 10m\n  quern race --kernel ~/linux --target xfs,btrfs\n  quern race --target tty,mine.toml --fail-on-finding",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addCampaign(cmd)
	s.addTargets(cmd)
	s.addReproShare(cmd)
	s.addModel(cmd)
	s.addRole(cmd, store.Race)
	flags := cmd.Flags()
	setting(s, flags.Uint8Var, "sequences", "run `N` sequences together, each on a CPU of its own (default 2)", func(c *config.Config) *uint8 { return &c.Race.Sequences })
	setting(s, flags.StringArrayVar, "disable", "switch a `FEATURE` off: "+race.FeatureNames(), func(c *config.Config) *[]string { return &c.Race.Disable })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := s.runRace(cmd.Context(), out)
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	}
	cmd.AddCommand(newRaceTargets(out))
	return cmd
}

func (s *settings) addModel(cmd *cobra.Command) {
	flags := cmd.Flags()
	setting(s, flags.StringVar, "model-url", "also ask a language model for groups, at this OpenAI-compatible `URL`; its key is taken from "+model.KeyVariable,
		func(c *config.Config) *string { return &c.Race.ModelURL })
	setting(s, flags.StringVar, "model", "the `NAME` of that model", func(c *config.Config) *string { return &c.Race.Model })
	setting(s, flags.Uint64Var, "model-tokens", fmt.Sprintf("let the model use `N` tokens in all (default %d)", model.DefaultTokens),
		func(c *config.Config) *uint64 { return &c.Race.ModelTokens })
}

// modelConfig returns nil if no model is named.
func (s *settings) modelConfig(out *output) *model.Config {
	if s.Race.ModelURL == "" && s.Race.Model == "" {
		return nil
	}
	return &model.Config{URL: s.Race.ModelURL, Name: s.Race.Model, Key: os.Getenv(model.KeyVariable), Tokens: s.Race.ModelTokens, Note: out.note}
}

// raceConfig checks all that needs no kernel, so that a slip does not wait for a build.
func (s *settings) raceConfig(out *output, targets target.Set) (cfg race.Config, err error) {
	if cfg.Terms, err = s.terms(out); err != nil {
		return cfg, err
	}
	if cfg.Off, err = race.ParseFeatures(s.Race.Disable); err != nil {
		return cfg, err
	}
	if cfg.ReproShare, err = s.reproShare(); err != nil {
		return cfg, err
	}
	if m := s.modelConfig(out); m != nil {
		if cfg.Model, err = model.New(*m); err != nil {
			return cfg, err
		}
	}
	if cfg.Descriptions, err = loadTarget(s.Descriptions); err != nil {
		return cfg, err
	}
	sequences, err := s.sequences()
	if err == nil {
		cfg.Subjects, err = breed.NewSubjects(targets, cfg.Descriptions, sequences)
	}
	return cfg, err
}

func (s *settings) runRace(ctx context.Context, out *output) (*raceResult, error) {
	targets, err := target.Load(s.Race.Targets...)
	if err != nil {
		return nil, err
	}
	cfg, err := s.raceConfig(out, targets)
	if err != nil {
		return nil, err
	}
	st, err := s.openStation(ctx, out, store.Race)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	cfg.Store, cfg.Lease = st.Store, st.Lease
	machine, err := s.raceMachine(ctx, out, targets)
	if err == nil {
		err = st.Prepare(machine, cfg.Seed)
	}
	if err != nil {
		return nil, err
	}
	var wait func()
	cfg.Found, wait = s.announcer(out, cfg.Store, machine)
	defer wait()
	c, err := fuzz.NewRace(ctx, cfg, machine, st.Station)
	if err != nil {
		return nil, err
	}
	out.note(fmt.Sprintf("Looking for races in %s of Linux %s in %s, %s, with seed %d; the work directory is %s", targets, machine.Kernel.Release,
		counted(machine.Count, "VM"), cfg.Span(), cfg.Seed, s.workdir()))
	err = st.run(ctx, c, func(now *status.Status) string {
		return fmt.Sprintf("  %d pairs  %d queued", now.Race.Pairs, now.Queued)
	})
	r := &raceResult{Stats: c.Stats(), Targets: strings.Split(targets.String(), ",")}
	var failed error
	r.summary, failed = s.summarize(st, cfg.Seed, r.Totals, c.Pool)
	return r, s.conclude(st, r, &r.summary, nil, nil, cmp.Or(err, failed))
}

func (r *raceResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "Searched for %v\n", wholeSeconds(r.Seconds))
	fmt.Fprintf(w, "  groups    %d, %.0f a second of their stage\n", r.Groups, share(float64(r.Groups), r.InputSeconds()))
	fmt.Fprintf(w, "  corpus    %s that reach %s\n", counted(r.Corpus, "group"), counted(r.Blocks, "block"))
	fmt.Fprintf(w, "  pairs     %d of sites, %d of which met in %s; %d queued\n", r.Pairs, r.Confirmed, counted(int(r.Attempts), "attempt"), r.Pending)
	if r.FullLogs > 0 {
		fmt.Fprintf(w, "  dropped   %d accesses, in %s whose log was full\n", r.Dropped, counted(int(r.FullLogs), "run"))
	}
	if m := r.Model; m != nil {
		fmt.Fprintf(w, "  model     %s from %s and %d tokens; %d failed\n", counted(m.Groups, "group"), counted(m.Requests, "request"), m.Tokens, m.Failures)
	}
	r.writeFindings(w, func(f store.Finding) string { return f.Title + garbledMark(f.Garbled) + harmMark(f.Harm) })
	r.writeNextSteps(w)
}

// harmMark is empty for what is no race, and for a race that did no harm.
func harmMark(h finding.Harm) string {
	if h.Rank() <= finding.NoDifference.Rank() {
		return ""
	}
	return " (" + string(h) + ")"
}
