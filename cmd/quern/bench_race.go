package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench/races"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

func newBenchRace(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "race [ARM]...",
		Short: "Measure the search for races",
		Long: `Count the races, by pair of functions, that each arm confirms from an empty corpus. The ratio is that of the
first arm to the best of the others. The default arms are full, coupled and kcsan.

  full, random, model   both stages, with groups made by rules, at random, or by rules and a language model
  fixed-threshold       without backpressure
  coupled, coupled-all  every group is scheduled: its eight least-tried pairs, or all
  queue, no-history, no-occurrence, no-back-off
                        the scheduling stage alone, on one recorded queue
  kcsan, kcsan-corpus   stock KCSAN on the groups that full ran, or on those that it kept;
                        kcsan=200,80 sets skip_watch and the delay, and kcsan=200,80,irq interrupt_watcher too

Runs that the directory of --out has already, from the same Quern, are not made again. Three flags each measure something else.`,
		Example: "  quern bench race --duration 30m\n  quern bench race queue no-history no-back-off --duration 5m --seeds 1,2,3\n" +
			"  quern bench race --planted --duration 5m\n  quern bench race --each-target --target xfs,btrfs\n  quern bench race --replay 100",
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addVMs(cmd)
	s.addDescriptions(cmd)
	s.addLimits(cmd)
	s.addTargets(cmd)
	s.addModel(cmd)
	flags := cmd.Flags()
	flags.Lookup("duration").Usage = "how long each campaign runs (default 1m)"
	flags.Lookup("seed").Hidden = true
	var o races.Options
	flags.UintSliceVar(&o.Seeds, "seeds", []uint{1}, "a campaign for each of these `SEEDS`")
	flags.StringVarP(&o.Dir, "out", "o", "", "the `DIR` for the campaigns' work directories (default race-bench)")
	planted := flags.Bool("planted", false, "search for the planted races, in a kernel that is built for it")
	eachTarget := flags.Bool("each-target", false, "run each target alone")
	replays := flags.Uint16("replay", 0, "reduce up to `N` of the races that full confirms, and replay each on ten fresh boots")
	cmd.MarkFlagsMutuallyExclusive("planted", "each-target", "replay")
	cmd.RunE = func(cmd *cobra.Command, arms []string) error {
		ctx := cmd.Context()
		if len(arms) > 0 && (*planted || *eachTarget || *replays > 0) {
			return userinput.Errorf("--planted, --each-target and --replay take no arms")
		} else if len(arms) == 0 {
			arms = races.DefaultArms
		}
		if err := s.prepareRaceBench(ctx, out, &o, arms, *planted); err != nil {
			return err
		}
		switch {
		case *planted:
			r, err := races.RunPlanted(ctx, o)
			return out.printUnless(err, plantedRaces{r})
		case *eachTarget:
			r, err := races.RunTargets(ctx, o)
			return out.printUnless(err, targetRuns{r})
		case *replays > 0:
			r, err := races.RunReplays(ctx, o, int(*replays))
			return out.printUnless(err, raceReplays{r})
		}
		r, err := races.Compare(ctx, o, arms)
		return out.printUnless(err, raceArms{r})
	}
	return cmd
}

func (s *settings) prepareRaceBench(ctx context.Context, out *output, o *races.Options, arms []string, planted bool) (err error) {
	if o.Dir, o.Model = cmp.Or(o.Dir, outsideTree("race-bench")), s.modelConfig(out); s.Seed != 0 {
		o.Seeds = []uint{uint(s.Seed)}
	}
	if len(o.Seeds) == 0 {
		return userinput.Errorf("--seeds names none")
	}
	if err := o.CheckArms(arms); err != nil {
		return err
	}
	if o.Targets, err = target.Load(s.Race.Targets...); err != nil {
		return err
	}
	if o.Race, err = s.raceConfig(out, o.Targets); err != nil {
		return err
	}
	// Each arm has its own.
	o.Race.Model, o.Race.Off, o.Race.ReproShare, o.Race.Findings, o.Sequences = nil, nil, 0, 0, o.Race.Subjects[0].Sequences
	if o.Race.Programs == 0 {
		o.Race.Duration = cmp.Or(o.Race.Duration, time.Minute)
	}
	if planted && s.Kernel == "" {
		if s.Kernel, err = buildPlanted(ctx, out, func() (kernel.Spec, error) {
			spec, err := yardstick.RaceSpec()
			return o.Targets.Spec(spec), err
		}); err != nil {
			return err
		}
	}
	if o.VM, err = s.raceMachine(ctx, out, o.Targets); err != nil {
		return err
	}
	return o.Settle(s.Descriptions)
}

type (
	raceArms     struct{ *races.Comparison }
	plantedRaces struct{ *races.Planted }
	targetRuns   struct{ *races.Targets }
	raceReplays  struct{ *races.Replays }
)

func (r raceArms) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ARM\tRACES\tRANGE\tGROUPS\tATTEMPTS\tPAIRS OF SITES THAT MET")
	for _, a := range r.Arms {
		var groups, attempts, met float64
		for _, run := range a.Runs {
			groups, attempts, met = groups+float64(run.Stats.Groups), attempts+float64(run.Stats.Attempts), met+float64(run.Stats.Confirmed)
		}
		n := float64(len(a.Runs))
		fmt.Fprintf(table, "%s\t%v\t%d-%d\t%.0f\t%.0f\t%.0f\n", a.Name, a.Median, a.Min, a.Max, groups/n, attempts/n, met/n)
	}
	_ = table.Flush() // as unchecked as the other prints
}

func (r plantedRaces) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RACE\tCLASS\tSEED\tFOUND\tHARM\tCALLS\tEARLIER GROUPS\tREPLAYS")
	for _, one := range r.Races {
		if fmt.Fprintf(table, "%s\t%s\t%d\t", one.Name, one.Class, one.Seed); one.Found {
			fmt.Fprintf(table, "%v\t%s\t%d\t%d\t%d of %d\n", wholeSeconds(one.Seconds), one.Harm, one.Calls, one.History, one.Met, one.Boots)
		} else {
			fmt.Fprintln(table, "no\t\t\t\t")
		}
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "%s of guarded accesses %q\n", counted(len(r.False), "false report"), r.False)
}

func (r targetRuns) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TARGET\tSEED\tGROUPS/S\tPAIRS\tRACES\tIN ITS OWN CODE\tCRASHES")
	for _, one := range r.Runs {
		s := one.Stats
		fmt.Fprintf(table, "%s\t%d\t%.1f\t%d\t%d\t%d\t%d\n", one.Target, one.Seed, share(float64(s.Groups), s.InputSeconds()), s.Pairs, len(one.Races), one.Own, one.Crashes)
	}
	_ = table.Flush() // as unchecked as the other prints
}

func (r raceReplays) writeText(w io.Writer) {
	fmt.Fprintf(w, "%.0f%% of %s, out of %d, met in at least 8 of 10 fresh boots\n", 100*r.Ratio, counted(len(r.Races), "race"), r.Confirmed)
	fmt.Fprintf(w, "A fresh VM takes %.2f s as a copy, and %.2f s to boot\n", r.SnapshotSeconds, r.BootSeconds)
}
