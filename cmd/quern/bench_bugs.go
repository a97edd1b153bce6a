package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

type bugsResult struct{ *bench.BugsResult }

func newBenchBugs(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bugs",
		Short: "Measure how soon planted bugs are found, and how well they are reproduced",
		Long: `Fuzz a kernel with planted bugs from an empty corpus, in one VM, once for each seed, and give the time
and the programs to each bug. Reproduction runs within its usual share, and is finished afterwards.
The ratio is the median share of the bugs that are found. The defaults take about an hour and a half.`,
		Example: "  quern bench bugs\n  quern bench bugs --seeds 7 --duration 5m --bugs tty,udp --json",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addDescriptions(cmd)
	s.addReproShare(cmd)
	options := bench.BugsOptions{Note: out.note}
	flags := cmd.Flags()
	flags.Lookup("kernel").Usage = "the `DIR` of a kernel with the planted bugs (default: build one)"
	flags.UintSliceVar(&options.Seeds, "seeds", []uint{1, 2, 3}, "run a campaign with each of these `SEEDS`")
	duration := flags.Duration("duration", 20*time.Minute, "how long each campaign fuzzes")
	programs := flags.Uint64("programs", 0, "end each campaign after `N` programs, if that is sooner")
	names := flags.StringSlice("bugs", nil, "switch on only the bugs with these `NAMES` (default: all)")
	disable := flags.StringSlice("disable", nil, "switch `FEATURES` off: "+campaign.FeatureNames())
	enable := flags.StringSlice("enable", nil, "switch `FEATURES` on that are off by default")
	flags.BoolVar(&options.Finish, "finish", true, "finish the reproductions after each campaign")
	flags.StringVar(&options.Keep, "workdir", "", "keep each campaign's work directory under `DIR`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.Bugs, err = chooseBugs(yardstick.Bugs(), *names); err != nil {
			return err
		}
		if len(options.Seeds) == 0 || *duration <= 0 {
			return userinput.Errorf("there must be a seed, and a duration of more than zero")
		}
		s.Duration.Duration, s.Programs, s.Disable, s.Enable, s.VMs = *duration, *programs, *disable, *enable, 1
		if options.Campaign, err = s.campaignConfig(out); err != nil {
			return err
		}
		if options.ReproShare, err = s.reproShare(); err != nil {
			return err
		}
		if s.Kernel == "" {
			if s.Kernel, err = buildYardstick(cmd.Context(), out); err != nil {
				return err
			}
		}
		cfg, err := s.vmConfig(cmd.Context(), out)
		if err != nil {
			return err
		}
		result, err := bench.Bugs(cmd.Context(), cfg, options)
		if err != nil {
			return err
		}
		return out.print(bugsResult{result})
	}
	return cmd
}

// buildYardstick returns the directory of the default kernel with the planted bugs.
func buildYardstick(ctx context.Context, out *output) (string, error) {
	return buildPlanted(ctx, out, yardstick.Spec)
}

func buildPlanted(ctx context.Context, out *output, describe func() (kernel.Spec, error)) (string, error) {
	spec, err := describe()
	if err != nil {
		return "", err
	}
	k, err := (&buildProgress{out: out}).build(ctx, spec)
	if err != nil {
		return "", err
	}
	return k.Dir, nil
}

func chooseBugs(all []yardstick.Bug, names []string) ([]yardstick.Bug, error) {
	var known []string
	for _, bug := range all {
		known = append(known, bug.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, userinput.Errorf("there is no planted bug %q; there are %v", name, known)
		}
	}
	return slices.DeleteFunc(all, func(b yardstick.Bug) bool { return len(names) > 0 && !slices.Contains(names, b.Name) }), nil
}

func (r bugsResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BUG\tCLASS\tFOUND\tTIME\tPROGRAMS\tGOOD REPRODUCERS")
	for _, b := range r.Bugs {
		fmt.Fprintf(table, "%s\t%s\t%d of %d\t%v\t%.0f\t%d\n", b.Name, b.Class, b.Found, len(r.Runs), wholeSeconds(b.Seconds), b.Programs, b.Good)
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nTime and programs are medians; a bug that is not found counts as the whole campaign.\n"+
		"Found: %.0f%% of the bugs, in the median campaign.\n", 100*r.Ratio)
	if r.ReproSeconds > 0 {
		fmt.Fprintf(w, "Of those, %.0f%% got C that crashed 9 of 10 boots with at most two calls too many, in a median of %v.\n",
			100*r.GoodRatio, wholeSeconds(r.ReproSeconds))
	}
}
