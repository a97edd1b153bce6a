package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench/pages"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type pagesResult struct{ *pages.Result }

func newBenchDashboard(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Time the dashboard's pages on a large work directory",
		Long: "Run a short campaign, swell its work directory with copies and made-up findings, and ask for each page over loopback.\n" +
			"The ratio is the share of one core that an open page takes. The directory is a temporary one, of about 2 GB.",
		Example: "  quern bench dashboard\n  quern bench dashboard --inputs 5000 --findings 50 --days 1",
		Args:    cobra.NoArgs,
	}
	s, flags := newSettings(cmd), cmd.Flags()
	s.addKernel(cmd)
	s.addVMs(cmd)
	var size pages.Size
	duration := flags.Duration("duration", 2*time.Minute, "how long the real campaign runs")
	flags.IntVar(&size.Programs, "inputs", 100_000, "swell the corpus to `N` inputs")
	flags.IntVar(&size.Findings, "findings", 1000, "add `N` findings")
	flags.Float64Var(&size.Days, "days", 7, "add statistics for so many `DAYS`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *duration <= 0 || size.Findings < 1 || !(size.Days > 0 && size.Days < 1000) {
			return userinput.Errorf("--duration, --findings and --days must be more than zero, and --days under 1000")
		}
		if s.Workdir, err = os.MkdirTemp("", "quern-bench"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(s.Workdir) }() // the result matters more
		s.Duration.Duration, s.HTTP, s.Focus, s.ReproShare = *duration, noDashboard, []string{"fs/pipe.c"}, new(0.0)
		s.Disable = append(s.Disable, "boost")
		if _, err := runFuzz(cmd.Context(), s, &fuzzProgress{out: out}); err != nil {
			return err
		}
		return s.withStore(func(cmd *cobra.Command, _ []string, db *store.Store) error {
			dashboard := s.newDashboard(db)
			defer dashboard.Close()
			result, err := pages.Measure(cmd.Context(), db, dashboard, size, out.note)
			if err != nil {
				return err
			}
			return out.print(pagesResult{result})
		})(cmd, nil)
	}
	return cmd
}

func (r pagesResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PAGE\tFIRST\tMEDIAN\tSLOWEST\tCPU\tKB")
	for _, p := range r.Pages {
		first := fmt.Sprintf("%.0f ms%s", p.FirstMillis, map[bool]string{true: ", pending"}[p.Pending])
		if p.FirstMillis == 0 {
			first = "-"
		}
		fmt.Fprintf(table, "/%s\t%s\t%.0f ms\t%.0f ms\t%.0f ms\t%d\n", p.Path, first, p.MedianMillis, p.MaxMillis, p.CPUMillis, p.Bytes>>10)
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nThe heat map was ready after %.0f s. An open page takes at most %.2f%% of a core, and storing the status %.2f%%.\n",
		r.PrepareSeconds, 100*r.Ratio, 100*r.StatusShare)
}
