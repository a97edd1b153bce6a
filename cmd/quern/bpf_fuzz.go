package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

type bpfFuzzResult struct {
	hunt.Stats
	summary
}

func newBPFFuzz(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fuzz",
		Short: "Search for wrong verdicts of the eBPF verifier",
		Long: "Put generated eBPF programs to a kernel's verifier, in QEMU, and compare each verdict with the oracle's.\n" +
			"Each finding is minimized and gets a C reproducer and a selftest. The work directory is as for 'quern fuzz'.",
		Example: "  quern bpf fuzz --duration 10m\n  quern bpf fuzz --kernel ~/linux --duration 20m --fail-on-finding --suppress 'rejects|blames|follows'",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addCampaign(cmd)
	s.addSolver(cmd)
	s.addSampling(cmd)
	s.addRole(cmd, store.BPF)
	cmd.Flags().Lookup("descriptions").Usage = "check the descriptions in `DIR`, as other campaigns do; eBPF programs need none"
	cmd.Flags().Lookup("findings").Usage = "stop at `N` findings that are crashes or of soundness (default: never)"
	cmd.Flags().Lookup("suppress").Usage = "store no finding whose title matches `REGEXP`, and no crash of whose report a line does; may be repeated"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := s.runHunt(cmd.Context(), out)
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	}
	return cmd
}

func (s *settings) addSampling(cmd *cobra.Command) {
	setting(s, cmd.Flags().BoolVar, "sampling", "check a rejection first on the verifier's own state just before it, which hides some imprecision",
		func(c *config.Config) *bool { return &c.Sampling })
}

// huntConfig checks all that needs no kernel, so that a slip does not wait for a build.
func (s *settings) huntConfig(out *output) (cfg hunt.Config, err error) {
	cfg = hunt.Config{Solver: s.Solver, Sampling: s.Sampling}
	if cfg.Terms, err = s.terms(out); err != nil {
		return cfg, err
	}
	if len(s.Descriptions) > 0 {
		if _, err := loadTarget(s.Descriptions); err != nil {
			return cfg, err
		}
	}
	solver, err := smt.Start(s.Solver)
	if err == nil {
		solver.Close()
	}
	return cfg, err
}

func (s *settings) runHunt(ctx context.Context, out *output) (*bpfFuzzResult, error) {
	cfg, err := s.huntConfig(out)
	if err != nil {
		return nil, err
	}
	st, err := s.openStation(ctx, out, store.BPF)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	cfg.Store, cfg.Lease = st.Store, st.Lease
	if st.Role == fuzz.SolverRole {
		return s.runSolver(ctx, st, cfg)
	}
	machine, err := s.vmConfig(ctx, out)
	if err == nil {
		err = st.Prepare(machine, cfg.Seed)
	}
	if err != nil {
		return nil, err
	}
	var wait func()
	cfg.Found, wait = s.announcer(out, cfg.Store, machine)
	defer wait()
	h, err := fuzz.NewHunt(ctx, cfg, machine, st.Station)
	if err != nil {
		return nil, err
	}
	out.note(fmt.Sprintf("Testing the verifier of Linux %s in %s, %s, with seed %d; the work directory is %s", machine.Kernel.Release, counted(h.VMs, "VM"),
		cfg.Span(), cfg.Seed, s.workdir()))
	return s.attendHunt(ctx, st, h, cfg.Seed, h.Stats, h.Pool)
}

func (s *settings) attendHunt(ctx context.Context, st *station, search fuzz.Search, seed uint64, stats func() hunt.Stats, pool *vm.Pool) (*bpfFuzzResult, error) {
	err := st.run(ctx, search, func(*status.Status) string { return "" })
	r := &bpfFuzzResult{Stats: stats()}
	var failed error
	r.summary, failed = s.summarize(st, seed, r.Totals, pool)
	return r, s.conclude(st, r, &r.summary, nil, nil, cmp.Or(err, failed))
}

func (s *settings) runSolver(ctx context.Context, st *station, cfg hunt.Config) (*bpfFuzzResult, error) {
	// What it finds is filed by the node that ran the program.
	cfg.VMs, cfg.Findings = cmp.Or(int(s.VMs), runtime.GOMAXPROCS(0)), 0
	if err := st.Prepare(vm.Config{}, cfg.Seed); err != nil {
		return nil, err
	}
	solver, err := fuzz.NewSolver(cfg, st.Station)
	if err != nil {
		return nil, err
	}
	st.Note(fmt.Sprintf("Judging the trials of other nodes, %d at a time, %s", cfg.VMs, cfg.Span()))
	return s.attendHunt(ctx, st, solver, cfg.Seed, solver.Stats, nil)
}

func (r *bpfFuzzResult) writeText(w io.Writer) {
	programs := float64(r.Programs)
	fmt.Fprintf(w, "Fuzzed for %v\n", wholeSeconds(r.Seconds))
	fmt.Fprintf(w, "  programs  %d, %.0f a second; %.0f%% were accepted, and %.1f%% got no verdict\n", r.Programs, share(programs, r.Seconds),
		100*share(float64(r.Accepted), programs), 100*share(float64(r.Unknown), programs))
	fmt.Fprintf(w, "  results   %d compared with the interpreter's\n", r.Ran)
	fmt.Fprintf(w, "  corpus    %s that reach %s", counted(r.Corpus, "input"), counted(r.Blocks, "block"))
	if r.VerifierBlocks > 0 {
		fmt.Fprintf(w, ", %.0f%% of %s", 100*share(float64(r.Blocks), float64(r.VerifierBlocks)), hunt.VerifierFile)
	}
	fmt.Fprintln(w)
	r.writeFindings(w, withKindAndCount)
	r.writeNextSteps(w)
}

func withKindAndCount(f store.Finding) string {
	return fmt.Sprintf("%-13s %6d  %s", f.Kind, f.Count, f.Title)
}
