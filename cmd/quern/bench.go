package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func newBench(out *output) *cobra.Command {
	return group("bench", "Measure the figures that the documentation gives", newBenchFloor(out), newBenchBugs(out), newBenchPeer(out), newBenchAblate(out), newBenchBoost(out), newBenchRace(out), newBenchBPF(out),
		newBenchDashboard(out), newBenchNodes(out), newBenchSoak(out))
}

type floorResult struct {
	Ratio         float64 `json:"ratio"`
	BlockingRatio float64 `json:"blocking_ratio"`
	*bench.FloorResult
}

func newBenchFloor(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "floor",
		Short: "Compare Quern's speed with a bare C loop of the same calls",
		Long: `Run two programs of ten calls through Quern's whole path, and as a bare C loop under KCOV
in the same kind of VM. The second program has a call that blocks, a packet socket and inotify.

Each run boots a VM, which shares one core with Quern. The sides take turns, and the ratio is
that of their median rates. The defaults take about two minutes; keep the machine quiet.`,
		Example: "  quern bench floor\n  quern bench floor --rounds 5 --duration 10s --json",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	options := bench.FloorOptions{Note: out.note}
	cmd.Flags().IntVar(&options.Rounds, "rounds", 3, "run each program `N` times on each side")
	cmd.Flags().DurationVar(&options.Duration, "duration", 4*time.Second, "how long each run is timed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Rounds < 1 || options.Duration <= 0 {
			return userinput.Errorf("--rounds and --duration must be more than zero")
		}
		cfg, err := s.vmConfig(cmd.Context(), out)
		if err != nil {
			return err
		}
		result, err := bench.Floor(cmd.Context(), cfg, options)
		if err != nil {
			return err
		}
		return out.print(floorResult{result.Plain.Ratio, result.Blocking.Ratio, result})
	}
	return cmd
}

func (r floorResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROGRAM\tSIDE\tPROGRAMS/S\tPCS EACH\tCPU EACH\tRATIO")
	rows := func(name string, c bench.Comparison) {
		const row = "%s\t%s\t%.0f\t%.0f\t%.2f ms\t%.2f\n"
		fmt.Fprintf(table, row, name, bench.Bare, c.Floor.Rate, c.Floor.PCs, c.Floor.CPUMicros/1000, 1.0)
		fmt.Fprintf(table, row, name, bench.Quern, c.Quern.Rate, c.Quern.PCs, c.Quern.CPUMicros/1000, c.Ratio)
	}
	rows("plain", r.Plain)
	rows("blocking", r.Blocking)
	_ = table.Flush() // as unchecked as the other prints
}
