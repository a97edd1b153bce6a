package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

type bpfFuzzResult struct {
	hunt.Stats
	// Findings are those of Stats, as they are stored.
	Findings []store.Finding `json:"findings"`
	Seed     uint64          `json:"seed"`
	Workdir  string          `json:"workdir"`
	VMs      int             `json:"vms"`
	// Cluster is set in one.
	Cluster *status.Link `json:"cluster,omitempty"`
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
	cfg = hunt.Config{Solver: s.Solver, Sampling: s.Sampling, Seed: s.seed(), Duration: s.Duration.Duration, Programs: s.Programs, Findings: int(s.Findings), Note: out.note}
	if cfg.Suppressions, err = finding.NewSuppressions(s.Suppress); err != nil {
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
		limitsOf(campaign.Config{Duration: cfg.Duration, Programs: cfg.Programs, Findings: cfg.Findings}), cfg.Seed, s.workdir()))
	err = st.run(ctx, h, func(*status.Status) string { return "" })
	r := &bpfFuzzResult{Stats: h.Stats(), Seed: cfg.Seed, Workdir: s.workdir(), VMs: h.VMs, Cluster: st.Link()}
	all, listErr := cfg.Store.Findings()
	if err = cmp.Or(err, listErr); err != nil {
		return nil, ownFailure{err}
	}
	r.Findings = slices.DeleteFunc(all, func(f store.Finding) bool { return !slices.Contains(r.Stats.Findings, f.Finding) })
	return r, nil
}

func (s *settings) runSolver(ctx context.Context, st *station, cfg hunt.Config) (*bpfFuzzResult, error) {
	cfg.VMs = cmp.Or(int(s.VMs), runtime.GOMAXPROCS(0))
	if err := st.Prepare(vm.Config{}, cfg.Seed); err != nil {
		return nil, err
	}
	solver, err := fuzz.NewSolver(cfg, st.Station)
	if err != nil {
		return nil, err
	}
	st.Note(fmt.Sprintf("Judging the trials of other nodes, %d at a time, %s", cfg.VMs, limitsOf(campaign.Config{Duration: cfg.Duration, Programs: cfg.Programs})))
	if err := st.run(ctx, solver, func(*status.Status) string { return "" }); err != nil {
		return nil, ownFailure{err}
	}
	return &bpfFuzzResult{Stats: solver.Stats(), Findings: []store.Finding{}, Seed: cfg.Seed, Workdir: s.workdir(), Cluster: st.Link()}, nil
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
	writeLink(w, r.Cluster)
	writeCounted(w, r.Findings)
	if len(r.Findings) > 0 {
		fmt.Fprintf(w, "\nSee one with: quern findings show %s --workdir %s\n", r.Findings[0].ID, shellescape.Quote(r.Workdir))
	}
}

func writeCounted(w io.Writer, findings []store.Finding) {
	fmt.Fprintf(w, "  findings  %d\n", len(findings))
	for _, f := range findings {
		fmt.Fprintf(w, "    %s  %-13s %6d  %s\n", f.ID, f.Kind, f.Count, f.Title)
	}
}
