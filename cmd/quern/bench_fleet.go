package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/bench/fleet"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type (
	nodesResult struct{ *fleet.NodesResult }
	soakResult  struct{ *fleet.SoakResult }
)

// fleetOptions has the flags of a benchmark that runs 'quern fuzz'. They are complete once cmd runs.
func fleetOptions(cmd *cobra.Command, out *output, duration time.Duration) *fleet.Options {
	o := &fleet.Options{Note: out.note}
	cmd.Flags().DurationVar(&o.Duration, "duration", duration, "how long each campaign fuzzes")
	cmd.Flags().StringVarP(&o.Out, "out", "o", "", "the new `DIR` for the work directories and logs (default "+cmd.Name()+"-bench)")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			return userinput.Errorf("%.40q is no flag; those for 'quern fuzz' go after --", args[0])
		}
		if o.Duration <= 0 {
			return userinput.Errorf("--duration must be more than zero")
		}
		o.Flags, o.Out = args, cmp.Or(o.Out, outsideTree(cmd.Name()+"-bench"))
		return userinput.Bad(newFuzz(out).ParseFlags(args))
	}
	return o
}

func newBenchNodes(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes [-- FLAGS]",
		Short: "Compare two joined nodes with one that has two VMs, and with two that are apart",
		Long: `Fuzz from an empty corpus in each of the three ways, once for each seed, without reproduction. FLAGS go to each 'quern fuzz'.
The ratio is that of the blocks of the worse joined node to those of the one with two VMs. The defaults take an hour and a half.`,
		Example: "  quern bench nodes\n  quern bench nodes --duration 3m --seeds 7 -- --kernel ~/linux",
	}
	o := fleetOptions(cmd, out, 10*time.Minute)
	seeds := cmd.Flags().UintSlice("seeds", []uint{1, 2, 3}, "run the campaigns with each of these `SEEDS`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := fleet.Nodes(cmd.Context(), *o, slices.Compact(slices.Sorted(slices.Values(*seeds))))
		if err != nil {
			return err
		}
		return out.print(nodesResult{result})
	}
	return cmd
}

func (r nodesResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TWO VMS IN\tBLOCKS\tRANGE")
	row := func(name string, s bench.Spread) {
		fmt.Fprintf(table, "%s\t%.0f\t%.0f to %.0f\n", name, s.Median, s.Min, s.Max)
	}
	row("one node", r.Single)
	row("two joined nodes: the worse", r.Joined)
	row("two nodes apart: the better", r.Apart)
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nJoined nodes reach %.1f%% of the one node's blocks, and %.1f%% of those of a node that is apart.\n", 100*r.Ratio, 100*r.ApartRatio)
}

func newBenchSoak(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "soak [-- FLAGS]",
		Short: "Watch a long campaign whose VMs are killed at random",
		Long: `Run one campaign, and give its speed, memory and disk for each sixth of its time. Then look for processes
that it has left, and start it again. FLAGS go to 'quern fuzz'. The ratio is that of the calls a second
in the last sixth to those in the second.`,
		Example: "  quern bench soak\n  quern bench soak --duration 12h --kill-every 10m -- --kernel ~/linux --vms 4",
	}
	o := fleetOptions(cmd, out, 2*time.Hour)
	killEvery := cmd.Flags().Duration("kill-every", time.Minute, "the mean `TIME` between two kills")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *killEvery <= 0 {
			return userinput.Errorf("--kill-every must be more than zero")
		}
		out.note(fmt.Sprintf("Fuzzing for %v; the campaign's log is in %s", o.Duration, o.Out))
		result, err := fleet.Soak(cmd.Context(), *o, *killEvery)
		if err != nil {
			return err
		}
		return out.print(soakResult{result})
	}
	return cmd
}

func (r soakResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "UNTIL\tCALLS/S\tPROGRAMS/S\tBLOCKS\tCORPUS\tQUEUED\tMEMORY MB\tDISK MB\tOPEN FILES")
	for _, p := range r.Parts {
		fmt.Fprintf(table, "%v\t%.0f\t%.1f\t%d\t%d\t%d\t%d\t%d\t%d\n",
			wholeSeconds(p.Seconds), p.CallRate, p.ProgramRate, p.Blocks, p.Corpus, p.Queued, p.MemoryBytes>>20, p.DiskBytes>>20, p.OpenFiles)
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nWith %s of QEMU, the last sixth had %.0f%% of the second's calls a second.\nLeft running: %s.\nA restart began with %d of its %d blocks.\n",
		counted(r.Kills, "kill"), 100*r.Ratio, cmp.Or(strings.Join(r.Left, ", "), "nothing"), r.Resumed, r.Blocks)
}
