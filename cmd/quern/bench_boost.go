package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench/ablate"
	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type boostResult struct {
	// Ratio and P are of the last arm's inputs, and hide those of its blocks.
	Ratio float64 `json:"ratio"`
	P     float64 `json:"p"`
	Warm  uint64  `json:"warm_programs"`
	Plot  string  `json:"plot"`
	*ablate.Result
}

func newBenchBoost(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "boost [ARM...]",
		Short: "Measure what pressure on rare blocks is worth",
		Long: `Make a warm corpus, and fuzz from a copy of it for an equal number of programs, once for each arm and seed.
Give the distinct inputs that the blocks of its bottom 5% have by the end, the share of them that is still in
the bottom 5%, the coverage and the planted bugs, and plot the distribution of counts.

The arms are those of 'quern bench ablate'. Any but the first may also have focus=WHAT, as in 'quern fuzz --focus'.
The default ones are no-boost and default, and take about four hours on two cores under emulation.
Finished runs are kept, so the command can be stopped and given again.`,
		Example: "  quern bench boost\n  quern bench boost no-boost no-prefix no-needs --warm 10000 --programs 10000 --seeds 1,2,3\n" +
			"  quern bench boost default focus=simple_xattr_set --programs 3000",
	}
	var o ablate.Options
	compare := addComparison(cmd, out, &o, "boost", "no-"+string(campaign.Boost))
	cmd.Flags().Uint64Var(&o.Warm, "warm", 30_000, "make the warm corpus with `N` programs of the first arm")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if o.Warm == 0 {
			return userinput.Errorf("--warm must be more than zero")
		}
		result, err := compare(args)
		if err != nil {
			return err
		}
		inputs := result.Arms[len(result.Arms)-1].Rare.Inputs
		r := boostResult{inputs.Ratio, inputs.P, o.Warm, filepath.Join(o.Out, "plot.svg"), result}
		var svg bytes.Buffer
		if err := result.WritePlot(&svg); err != nil {
			return err
		}
		if err := os.WriteFile(r.Plot, svg.Bytes(), 0o644); err != nil {
			return err
		}
		return out.print(r)
	}
	return cmd
}

func (r boostResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "The bottom %d%% of a corpus of %d programs, whose median block had %s:\n\n", boost.DefaultPercent, r.Warm, counted(int(r.Arms[0].Rare.InputsBefore), "input"))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ARM\tINPUTS\tRANGE\tRATIO\tP\tHITS\tSTILL RARE\tRANGE\tP\tDENIED\tCOUNTING")
	for _, a := range r.Arms {
		in, still := a.Rare.Inputs, a.Rare.Persistent
		fmt.Fprintf(table, "%s\t%v\t%v-%v\t%.2f\t%.3f\t%v\t%.1f%%\t%.1f-%.1f%%\t%.3f\t%.1f%%\t%.1f%%\n", a.Name, in.Median, in.Min, in.Max, in.Ratio, in.P,
			a.Rare.Hits.Median, 100*still.Median, 100*still.Min, 100*still.Max, still.P, 100*a.Rare.Denied.Median, 100*a.Rare.Counting.Median)
	}
	fmt.Fprint(table, "\nINPUTS AT PERCENTILE")
	for _, percent := range percentiles {
		fmt.Fprintf(table, "\t%d", percent)
	}
	for _, a := range r.Arms {
		fmt.Fprint(table, "\n", a.Name)
		for _, percent := range percentiles {
			fmt.Fprintf(table, "\t%v", a.Rare.Percentiles[percent])
		}
	}
	fmt.Fprint(table, "\n\n")
	r.writeFocuses(table)
	_ = table.Flush() // as unchecked as the other prints
	ablateResult{r.Result}.writeText(w)
	fmt.Fprintf(w, "The plot is %s\n", r.Plot)
}

func (r boostResult) writeFocuses(w io.Writer) {
	if !slices.ContainsFunc(r.Arms, func(a ablate.Row) bool { return a.Focus != nil }) {
		return
	}
	fmt.Fprintf(w, "ARM\tRAREST LINE\tINPUTS AT THE START\tGAINED BY %s\tRANGE\tGAINED\tRANGE\tRATIO\tP\n", r.Arms[0].Name)
	for _, a := range r.Arms {
		if f := a.Focus; f != nil {
			fmt.Fprintf(w, "%s\t%s:%d\t%d\t%v\t%v-%v\t%v\t%v-%v\t%.1f\t%.3f\n", a.Name, f.Line.File, f.Line.Line, f.InputsBefore,
				f.Reference.Median, f.Reference.Min, f.Reference.Max, f.Gained.Median, f.Gained.Min, f.Gained.Max, f.Gained.Ratio, f.Gained.P)
		}
	}
	fmt.Fprintln(w)
}
