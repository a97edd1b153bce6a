package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

func newFuzz(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fuzz",
		Short: "Search a kernel for crashes",
		Long: "Build the kernel if need be, boot it in QEMU and fuzz it, until a limit is reached or Ctrl-C is pressed.\n" +
			"The corpus and the findings are kept in the work directory, and the next campaign there goes on from them.",
		Example: "  quern fuzz --duration 10m\n" +
			"  quern fuzz --kernel ~/linux --workdir ~/fuzz/linux\n" +
			"  quern fuzz --calls 'setsockopt$inet*,sendto' --programs 100000 --fail-on-finding",
		Args: cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	s.addVMs(cmd)
	s.addFailOnFinding(cmd)
	flags := cmd.Flags()
	setting(s, func(d *config.Duration, name string, _ config.Duration, usage string) { flags.Var(d, name, usage) },
		"duration", "stop after fuzzing for this `TIME`, such as 90s or 8h (default: never)",
		func(c *config.Config) *config.Duration { return &c.Duration })
	setting(s, flags.Uint64Var, "programs", "stop after `N` programs (default: never)", func(c *config.Config) *uint64 { return &c.Programs })
	setting(s, flags.Uint64Var, "seed", "the `N` that random choices follow from (default: a new one, which is shown)",
		func(c *config.Config) *uint64 { return &c.Seed })
	setting(s, flags.StringSliceVar, "calls", "make only the calls that match these `PATTERNS`, and those that make their resources",
		func(c *config.Config) *[]string { return &c.Calls })
	setting(s, flags.StringSliceVar, "skip-calls", "never make the calls that match these `PATTERNS`",
		func(c *config.Config) *[]string { return &c.SkipCalls })
	setting(s, flags.StringSliceVar, "disable", "switch `FEATURES` off: "+campaign.FeatureNames(),
		func(c *config.Config) *[]string { return &c.Disable })
	verbose := flags.BoolP("verbose", "v", false, "show each new input, each crash, and why each dropped call was dropped")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := fuzz(cmd.Context(), s, &fuzzProgress{out: out, verbose: *verbose})
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	}
	return cmd
}

// campaignConfig checks all that needs no kernel, so that a slip does not wait for a build.
func (s *settings) campaignConfig() (campaign.Config, error) {
	cfg := campaign.Config{Seed: s.Seed, Duration: s.Duration.Duration, Programs: s.Programs, Now: time.Now}
	if cfg.Seed == 0 {
		// Short enough to type, and to survive any reader of JSON.
		cfg.Seed = 1 + rand.Uint64N(1e9)
	}
	var err error
	if cfg.Disabled, err = campaign.ParseFeatures(s.Disable); err != nil {
		return cfg, err
	}
	if cfg.Target, err = loadTarget(s.Descriptions); err != nil {
		return cfg, err
	}
	cfg.Calls, err = calls.Choose(cfg.Target, s.Calls, s.SkipCalls)
	return cfg, err
}

func fuzz(ctx context.Context, s *settings, progress *fuzzProgress) (*fuzzResult, error) {
	start := time.Now()
	cfg, err := s.campaignConfig()
	if err != nil {
		return nil, err
	}
	db, err := store.Create(s.workdir())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	lease, err := db.Lease(store.Fuzz)
	if err != nil {
		return nil, err
	}
	defer lease.Close()
	machine, err := s.vmConfig(ctx, progress.out)
	if err != nil {
		return nil, err
	}
	pool, err := vm.NewPool(ctx, machine)
	if err != nil {
		return nil, err
	}
	k := machine.Kernel
	cfg.Runner, cfg.Listener = pool, progress
	if cfg.Store, err = lease.Begin(store.Kernel{BuildID: k.BuildID, Release: k.Release, Dir: k.Dir}, cfg.Seed, start); err != nil {
		return nil, err
	}
	c, err := campaign.New(cfg)
	if err != nil {
		return nil, err
	}

	progress.out.note(fmt.Sprintf("Fuzzing Linux %s in %s, %s, with seed %d; the work directory is %s",
		k.Release, counted(pool.Count(), "VM"), limitsOf(cfg), cfg.Seed, s.workdir()))
	stopStatus := progress.showStatus(c.Stats)
	err = c.Run(ctx)
	stopStatus()
	result := &fuzzResult{Stats: c.Stats(), Seed: cfg.Seed, Workdir: s.workdir(), VMs: pool.Count(), Accel: pool.Accel()}
	if !result.FirstProgram.IsZero() {
		result.Startup = result.FirstProgram.Sub(start).Seconds()
	}
	result.addChoice(progress.choice.Load())
	if err != nil {
		if result.Programs > 0 {
			result.writeText(progress.out)
		}
		return nil, ownFailure{err}
	}
	return result, nil
}

func limitsOf(cfg campaign.Config) string {
	switch {
	case cfg.Duration > 0 && cfg.Programs > 0:
		return fmt.Sprintf("for %v or %d programs", cfg.Duration, cfg.Programs)
	case cfg.Duration > 0:
		return fmt.Sprintf("for %v", cfg.Duration)
	case cfg.Programs > 0:
		return fmt.Sprintf("for %d programs", cfg.Programs)
	}
	return "until Ctrl-C"
}
