package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench/ablate"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

type ablateResult struct{ *ablate.Result }

func newBenchAblate(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ablate [ARM...]",
		Short: "Measure what features, signals and weights are worth",
		Long: `Fuzz from an empty corpus for an equal number of programs, once for each arm and seed, replay each corpus,
and say whether an arm's coverage really differs from the first's. An arm is switches, joined by commas:

  default        no switch
  no-FEATURE     ` + campaign.FeatureNames() + `
  with-FEATURE   one that is off by default, or that the arm has switched off
  signal=KIND    ` + cover.KindNames + `
  weights=FILE   from 'quern corpus learn'

The default arms are no-guidance and default, and take about four hours on two cores under emulation.
Finished runs are kept, so the command can be stopped and given again, also with more arms or seeds.`,
		Example: "  quern bench ablate\n  quern bench ablate default with-markov no-guidance,with-state signal=counts --programs 10000 --seeds 1,2,3",
	}
	var o ablate.Options
	compare := addComparison(cmd, out, &o, "ablate", "no-"+campaign.Guidance)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		result, err := compare(args)
		if err != nil {
			return err
		}
		return out.print(ablateResult{result})
	}
	return cmd
}

// addComparison adds the flags of a command that compares arms, by default a reference and no switch, and returns what runs them.
func addComparison(cmd *cobra.Command, out *output, o *ablate.Options, dir, reference string) func(arms []string) (*ablate.Result, error) {
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addDescriptions(cmd)
	s.addCalls(cmd)
	flags := cmd.Flags()
	flags.Lookup("kernel").Usage = "the `DIR` of a built kernel or a source tree (default: build one with the planted bugs)"
	flags.UintSliceVar(&o.Seeds, "seeds", []uint{1, 2, 3, 4, 5}, "run each arm with each of these `SEEDS`")
	flags.Uint64Var(&o.Programs, "programs", 30_000, "compare after `N` programs, triage included")
	flags.IntVar(&o.Jobs, "jobs", 0, "run `N` campaigns side by side (default: one for each core)")
	flags.StringVar(&o.Out, "out", "", "keep the runs in `DIR` (default "+dir+"; in a kernel tree, ../TREE-"+dir+")")
	return func(args []string) (*ablate.Result, error) {
		if len(o.Seeds) == 0 || o.Programs == 0 || o.Jobs < 0 {
			return nil, userinput.Errorf("there must be a seed, and --programs and --jobs must be more than zero")
		}
		if len(slices.Compact(slices.Sorted(slices.Values(o.Seeds)))) < len(o.Seeds) {
			return nil, userinput.Errorf("--seeds %v has one twice", o.Seeds)
		}
		if len(args) == 0 {
			args = []string{reference, ablate.Default}
		}
		// Only the arms say what is switched.
		s.Disable, s.Enable, s.Boost, s.Signal, s.VMs = nil, nil, nil, "", 1
		o.Jobs, o.Out, o.Note = cmp.Or(o.Jobs, runtime.GOMAXPROCS(0)), cmp.Or(o.Out, outsideTree(dir)), out.note
		base, err := s.campaignConfig(out)
		if err != nil {
			return nil, err
		}
		if o.Arms, err = ablate.ParseArms(args, base); err != nil {
			return nil, err
		}
		if s.Kernel == "" {
			if s.Kernel, err = buildYardstick(cmd.Context(), out); err != nil {
				return nil, err
			}
		}
		machine, err := s.vmConfig(cmd.Context(), out)
		if err != nil {
			return nil, err
		}
		return ablate.Compare(cmd.Context(), machine, *o)
	}
}

func (r ablateResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "ARM\tBLOCKS\tRANGE\tRATIO\tP\tDIFFERENCE\tINPUTS\tCALLS\tSUCCEEDED\tBUGS\tTIME\tBLOCKS AFTER %v\n", wholeSeconds(r.EqualSeconds))
	for _, a := range r.Arms {
		compared := fmt.Sprintf("%.3f\t%.3f\t%s", a.Ratio, a.P, a.Verdict)
		if a.Verdict == ablate.Reference {
			compared = "\t\t"
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.0f-%.0f\t%s\t%.0f\t%.0f\t%.0f%%\t%v\t%v\t%.0f\n", a.Name, a.Blocks.Median, a.Blocks.Min, a.Blocks.Max,
			compared, a.Corpus.Median, a.Calls.Median, 100*a.Succeeded.Median, a.Bugs.Median, wholeSeconds(a.Seconds.Median), a.BlocksInTime.Median)
	}
	if slices.ContainsFunc(r.Arms, func(a ablate.Row) bool { return a.Bugs.Max > 0 }) {
		fmt.Fprintln(table)
		r.writeBugs(table)
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nMedians of %s after %d programs. A difference in blocks is real if p < 0.05, which takes four seeds;\n"+
		"with fewer, it is apart if the ranges are.\n", counted(len(r.Seeds), "seed"), r.Programs)
	if r.OtherBuilds > 0 {
		fmt.Fprintf(w, "Another build of Quern made %d of these runs; to measure this one, name another --out.\n", r.OtherBuilds)
	}
}

func (r ablateResult) writeBugs(w io.Writer) {
	fmt.Fprint(w, "PROGRAMS TO")
	for _, bug := range yardstick.Bugs() {
		fmt.Fprint(w, "\t", bug.Name)
	}
	for _, a := range r.Arms {
		fmt.Fprint(w, "\n", a.Name)
		for _, bug := range yardstick.Bugs() {
			if programs := a.ProgramsToBug[bug.Name].Median; programs < float64(r.Programs) {
				fmt.Fprintf(w, "\t%.0f", programs)
			} else {
				fmt.Fprint(w, "\t-")
			}
		}
	}
	fmt.Fprintln(w)
}
