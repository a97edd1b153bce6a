package main

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/learn"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func newFuzz(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fuzz",
		Short: "Search a kernel for crashes",
		Long: "Build the kernel if need be, boot it in QEMU and fuzz it, until a limit is reached or Ctrl-C is pressed.\n" +
			"Each finding is symbolized, and reproduced as a program and in C.\n" +
			"The corpus and the findings are kept in the work directory, and the next campaign there goes on from them.",
		Example: "  quern fuzz --duration 10m\n" +
			"  quern fuzz --kernel ~/linux --workdir ~/fuzz/linux\n" +
			"  quern fuzz --calls 'setsockopt$inet*,sendto' --programs 100000 --fail-on-finding\n" +
			"  quern fuzz --focus origin/master..HEAD --duration 20m --min-reached 80 --junit quern.xml\n" +
			"  quern fuzz --config manager.cfg --bench-file quern.bench",
		Args: cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addCampaign(cmd)
	flags := cmd.Flags()
	s.addReproShare(cmd)
	s.addCalls(cmd)
	s.addMutation(cmd)
	boosts := flags.Bool("boost", true, "press on the rare blocks, or on those of --focus; --boost=false is --disable boost")
	s.Boost, s.overrides["boost"] = boosts, func(c *config.Config) { c.Boost = boosts }
	s.addFocus(cmd, "press on, and give a verdict on each line of,")
	setting(s, flags.StringVar, "base", "try each finding on the kernel or source tree in `DIR` too; --fail-on-finding then counts only those that it lacks",
		func(c *config.Config) *string { return &c.Base })
	setting(s, flags.StringVar, "signal", "the `KIND` of feedback that keeps a program: "+cover.KindNames+" (default edges)",
		func(c *config.Config) *string { return &c.Signal })
	setting(s, flags.StringVar, "bench-file", "write the campaign's figures to a new `FILE` each minute, as syz-manager's -bench does",
		func(c *config.Config) *string { return &c.BenchFile })
	verbose := flags.BoolP("verbose", "v", false, "show each new input, each crash, why each dropped call was dropped, and at the end what each origin and mutator gave")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := runFuzz(cmd.Context(), s, &fuzzProgress{out: out, verbose: *verbose})
		if err != nil {
			return err
		}
		if err := s.printFindings(out, result, result.newFindings()); err != nil || result.Focus == nil || result.Focus.Passed {
			return err
		}
		return errCheckFailed
	}
	return cmd
}

// addCampaign adds the flags that every search takes.
func (s *settings) addCampaign(cmd *cobra.Command) {
	s.addKernel(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	s.addVMs(cmd)
	s.addFailOnFinding(cmd)
	setting(s, cmd.Flags().StringVar, "junit", "write the findings, and any focus's verdicts, to `FILE` as JUnit XML", func(c *config.Config) *string { return &c.JUnit })
	setting(s, cmd.Flags().Uint16Var, "findings", "stop fuzzing at `N` findings, and end once they have been reproduced (default: never)",
		func(c *config.Config) *uint16 { return &c.Findings })
	s.addFindingFlags(cmd)
	s.addLimits(cmd)
	s.addHTTP(cmd)
	s.addCluster(cmd)
}

// addLimits adds the flags that end a campaign, and its seed.
func (s *settings) addLimits(cmd *cobra.Command) {
	flags := cmd.Flags()
	setting(s, func(d *config.Duration, name string, _ config.Duration, usage string) { flags.Var(d, name, usage) },
		"duration", "stop after fuzzing for this `TIME`, such as 90s or 8h (default: never)",
		func(c *config.Config) *config.Duration { return &c.Duration })
	setting(s, flags.Uint64Var, "programs", "stop after `N` programs (default: never)", func(c *config.Config) *uint64 { return &c.Programs })
	setting(s, flags.Uint64Var, "seed", "the `N` that random choices follow from (default: a new one, which is shown)",
		func(c *config.Config) *uint64 { return &c.Seed })
}

// seed makes one that is short enough to type, and to survive any reader of JSON.
func (s *settings) seed() uint64 { return cmp.Or(s.Seed, 1+rand.Uint64N(1e9)) }

func (s *settings) addCalls(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringSliceVar, "calls", "make only the calls that match these `PATTERNS`, and those that make their resources",
		func(c *config.Config) *[]string { return &c.Calls })
	setting(s, cmd.Flags().StringSliceVar, "skip-calls", "never make the calls that match these `PATTERNS`",
		func(c *config.Config) *[]string { return &c.SkipCalls })
}

func (s *settings) addMutation(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringSliceVar, "disable", "switch `FEATURES` off: "+campaign.FeatureNames(),
		func(c *config.Config) *[]string { return &c.Disable })
	setting(s, cmd.Flags().StringSliceVar, "enable", "switch `FEATURES` on that --disable names, or that are off by default: "+campaign.OffByDefault(),
		func(c *config.Config) *[]string { return &c.Enable })
	setting(s, cmd.Flags().StringVar, "weights", "mutate by the weights in `FILE`, from 'quern corpus learn' (default: the work directory's, if it has any)",
		func(c *config.Config) *string { return &c.Weights })
}

// loadWeights gives a campaign those that the user has named, or else those of the work directory.
func (s *settings) loadWeights(out *output, cfg *campaign.Config) (err error) {
	path := cmp.Or(s.Weights, filepath.Join(s.workdir(), learn.FileName))
	if _, err := os.Stat(path); slices.Contains(cfg.Disabled, campaign.Weights) || s.Weights == "" && err != nil {
		return nil
	}
	if cfg.Weights, err = learn.Load(path, cfg.Target); err == nil {
		out.note("Mutating by the weights in " + path)
	}
	return err
}

// campaignConfig checks all that needs no kernel, so that a slip does not wait for a build.
func (s *settings) campaignConfig(out *output) (cfg campaign.Config, err error) {
	if cfg.Terms, err = s.terms(out); err != nil {
		return cfg, err
	}
	if cfg.Disabled, err = campaign.Switch(s.Disable, s.Enable); err != nil {
		return cfg, err
	}
	if s.Boost != nil && !*s.Boost {
		cfg.Disabled = append(cfg.Disabled, campaign.Boost)
	}
	if cfg.Signal, err = cover.ParseKind(cmp.Or(s.Signal, cfg.Signal.String())); err != nil {
		return cfg, userinput.Bad(err)
	}
	var withBuiltin bool
	if cfg.Target, withBuiltin, err = loadDescriptions(s.Descriptions); err != nil {
		return cfg, err
	}
	if cfg.Seeds, err = loadSeeds(cfg.Target, s.Descriptions, withBuiltin); err != nil {
		return cfg, err
	}
	cfg.Calls, err = calls.Choose(cfg.Target, s.Calls, s.SkipCalls)
	return cfg, err
}

func (s *settings) addReproShare(cmd *cobra.Command) {
	share := cmd.Flags().Float64("repro-share", repro.DefaultShare, "the `PART` of the VMs' time that reproducing findings may take; 0 for none")
	s.ReproShare, s.overrides["repro-share"] = share, func(c *config.Config) { c.ReproShare = share }
}

func (s *settings) reproShare() (float64, error) {
	if s.ReproShare == nil {
		return repro.DefaultShare, nil
	}
	if share := *s.ReproShare; share >= 0 && share <= 1 {
		return share, nil
	}
	return 0, userinput.Errorf("the share of time for reproduction is from 0 to 1, not %v", *s.ReproShare)
}
