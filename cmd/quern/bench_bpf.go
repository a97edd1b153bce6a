package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bench/verifier"
	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

func newBenchBPF(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bpf",
		Short: "Measure the eBPF oracle",
		Long: `Run a campaign against the verifier from an empty corpus, and give its verdicts a second for each core, the
time by stage, the gain from sampling and the verifier's coverage. It writes tests.csv and bpf.svg.
The ratio is to Beacon's published 0.11 a second. Four flags each measure something else instead.`,
		Example: "  quern bench bpf --duration 30m --out bpf-bench\n  quern bench bpf --agreement 100000\n  quern bench bpf --selftests\n  quern bench bpf --planted",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addVMs(cmd)
	s.addLimits(cmd)
	s.addSolver(cmd)
	s.addSampling(cmd)
	flags := cmd.Flags()
	flags.Lookup("duration").Usage = "how long a campaign runs (default 1m; with --planted, at most 15m)"
	var o verifier.Options
	flags.StringVar(&o.Workdir, "workdir", "", "keep the campaigns' findings in `DIR`")
	dir := flags.StringP("out", "o", "", "the `DIR` for the table and the plot (default bpf-bench)")
	agreement := flags.Uint64("agreement", 0, "compare the interpreter, the specification and the kernel on `N` programs")
	selftests := flags.Bool("selftests", false, "put the selftests of the kernel's source to the oracle")
	planted := flags.Bool("planted", false, "search for each of five planted bugs, in a kernel that is built for it")
	names := flags.StringSlice("bugs", nil, "with --planted, only the bugs with these `NAMES`")
	seeds := flags.UintSlice("seeds", []uint{1}, "with --planted, a campaign for each of these `SEEDS`")
	other := flags.String("blocks-of", "", "count the verifier's blocks that 'quern fuzz' has reached in the work directory `DIR`")
	cmd.MarkFlagsMutuallyExclusive("agreement", "selftests", "planted", "blocks-of")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		bugs, err := chooseBugs(yardstick.VerifierBugs(), *names)
		if err != nil {
			return err
		}
		if o.Hunt, err = s.huntConfig(out); err == nil && *planted && s.Kernel == "" {
			s.Kernel, err = buildPlanted(ctx, out, yardstick.VerifierSpec)
		}
		if err != nil {
			return err
		}
		if o.VM, err = s.vmConfig(ctx, out); err != nil {
			return err
		}
		switch {
		case *agreement > 0:
			o.Hunt.Programs = *agreement
			r, err := verifier.RunAgreement(ctx, o)
			return out.printUnless(err, agreementResult{r})
		case *other != "":
			r, err := verifier.BlocksOf(*other, o.VM.Kernel)
			return out.printUnless(err, blocksResult{r})
		case *selftests:
			r, err := verifier.RunSelftests(ctx, o)
			return out.printUnless(err, selftestsResult{r})
		case *planted:
			o.Hunt.Duration = cmp.Or(o.Hunt.Duration, 15*time.Minute)
			r, err := verifier.RunPlanted(ctx, o, bugs, *seeds)
			return out.printUnless(err, plantedResult{r})
		}
		r, err := benchSpeed(ctx, o, cmp.Or(*dir, outsideTree("bpf-bench")))
		return out.printUnless(err, r)
	}
	return cmd
}

func (o *output) printUnless(err error, r result) error {
	if err != nil {
		return err
	}
	return o.print(r)
}

type speedResult struct {
	*verifier.Speed
	Files []string `json:"files"`
}

func benchSpeed(ctx context.Context, o verifier.Options, dir string) (r speedResult, err error) {
	if o.Hunt.Programs == 0 {
		o.Hunt.Duration = cmp.Or(o.Hunt.Duration, time.Minute)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return r, userinput.Bad(err)
	}
	write := func(name string, fill func(io.Writer) error) error {
		f, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return userinput.Bad(err)
		}
		r.Files = append(r.Files, f.Name())
		return errors.Join(fill(f), f.Close())
	}
	err = write("tests.csv", func(w io.Writer) (err error) {
		r.Speed, err = verifier.RunSpeed(ctx, o, w)
		return err
	})
	if err == nil {
		err = write("bpf.svg", r.Plot().Write)
	}
	return r, err
}

func (r speedResult) writeText(w io.Writer) {
	s, each := r.Stages, 1000/max(float64(r.Programs), 1)
	fmt.Fprintf(w, "%.1f verdicts a second for each of %s, %.0f times Beacon's\n", r.Rate, counted(r.Cores, "core"), r.Ratio)
	fmt.Fprintf(w, "  programs  %d in %v; a median of %.0f instructions, %.0f%% with a helper call, %.0f%% accepted, %.2f%% unknown\n",
		r.Programs, wholeSeconds(r.Seconds), r.MedianLength, 100*r.HelperShare, 100*r.AcceptedShare, 100*r.UnknownShare)
	fmt.Fprintf(w, "  ms each   generate %.2f, guest %.2f, log %.2f, concrete %.2f, symbolic %.2f, solver %.2f\n",
		each*s.Generate, each*s.Guest, each*s.Log, each*s.Concrete, each*s.Symbolic, each*s.Solver)
	fmt.Fprintf(w, "  coverage  %d of %d blocks of %s, %.1f%%\n", r.Blocks, r.VerifierBlocks, hunt.VerifierFile, 100*r.Coverage)
	g := r.Gain
	fmt.Fprintf(w, "  sampling  %.2f times as fast on %d rejections, and %.2f on the %d that concrete runs leave open; it hides %d of %d findings\n",
		g.Ratio, g.Programs, g.OpenRatio, g.Open, g.Hidden, g.Findings)
	fmt.Fprintf(w, "  findings  %d\n", len(r.Findings))
	for _, f := range r.Findings {
		fmt.Fprintf(w, "    %s  %s\n", f.ID, withKindAndCount(f))
	}
	for _, file := range r.Files {
		fmt.Fprintln(w, file)
	}
}

type blocksResult struct{ verifier.Blocks }

func (r blocksResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "%d of %d blocks of %s, %.1f%%\n", r.Reached, r.All, hunt.VerifierFile, 100*r.Ratio)
}

type agreementResult struct{ *verifier.Agreement }

func (r agreementResult) writeText(w io.Writer) {
	for _, text := range r.Disagreements {
		fmt.Fprintln(w, text)
	}
	fmt.Fprintf(w, "%s on %d programs, %d of them compiled, with %d different results; %d more were skipped\n",
		counted(len(r.Disagreements), "disagreement"), r.Compared, r.Compiled, r.Distinct, r.Skipped)
}

type selftestsResult struct{ *verifier.Selftests }

func (r selftestsResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "%d of %d tests are inside the model, %.0f%%. Outside:\n", r.Inside, r.Tests, 100*r.Ratio)
	for _, why := range slices.Sorted(maps.Keys(r.Outside)) {
		fmt.Fprintf(w, "  %4d  %s\n", r.Outside[why], why)
	}
	fmt.Fprintf(w, "\nBoth accept %d loads, and both reject %d.\n", r.BothAccept, r.BothReject)
	list := func(heading string, names []string) {
		fmt.Fprintf(w, "\n%s: %d\n", heading, len(names))
		for _, name := range names {
			fmt.Fprintf(w, "  %s\n", name)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(r.Disagreements)) {
		list(kind, r.Disagreements[kind])
	}
	list("The kernel's verdict is not the one that the test expects", r.Unexpected)
}

type plantedResult struct{ *verifier.Planted }

func (r plantedResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BUG\tSEED\tTIME\tPROGRAMS\tFINDING")
	for _, run := range r.Runs {
		fmt.Fprintf(table, "%s\t%d\t%v\t%d\t%s\n", run.Bug, run.Seed, wholeSeconds(run.Seconds), run.Programs, cmp.Or(run.Title, "none"))
	}
	_ = table.Flush() // as unchecked as the other prints
}
