package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

type bpfCheckResult struct {
	Oracle oracle.Answer `json:"oracle"`
	bpfEnding
	// Reason is why the answer is unknown.
	Reason    string      `json:"reason,omitempty"`
	Type      string      `json:"type"`
	Privilege string      `json:"privilege"`
	Policies  []bpfPolicy `json:"policies"`
	// The rest is there with a kernel. Verifier is accepted, rejected or unknown.
	Verifier  string        `json:"verifier,omitempty"`
	Complaint string        `json:"complaint,omitempty"`
	Outcome   judge.Outcome `json:"outcome,omitempty"`
	Title     string        `json:"title,omitempty"`
	Log       string        `json:"log,omitempty"`
}

type bpfPolicy struct {
	Name  string `json:"name"`
	Means string `json:"means"`
	PC    int    `json:"pc"`
}

func newBPFCheck(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Say whether an eBPF program is safe",
		Long: `Say whether a listing in the verifier's syntax, or an ELF object, is safe for every input: safe, unsafe with
the rule and the inputs that break it, or unknown. With --kernel it is also put to the verifier, in a VM.
The status is 0 for any answer; with --fail-on-finding it is 1 if the two disagree or, without a kernel, unless it is safe.`,
		Example: "  quern bpf check prog.s\n  quern bpf check --type xdp --privilege bpf --kernel ~/linux filter.o",
		Args:    cobra.ExactArgs(1),
	}
	s, file := newSettings(cmd), addBPFFile(cmd)
	s.addKernel(cmd)
	s.addSolver(cmd)
	s.addFailOnFinding(cmd)
	cmd.Flags().Lookup("kernel").Usage = "ask the verifier too, of the built kernel or source tree in `DIR`"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := file.read(args[0])
		if err != nil {
			return err
		}
		solver, err := smt.Start(s.Solver)
		if err != nil {
			return err
		}
		defer solver.Close()
		j := &judge.Judge{Oracle: &oracle.Oracle{Solver: solver, Limits: oracle.Patient, Rand: rand.New(rand.NewPCG(1, 0)), Done: cmd.Context().Done()}}
		r, err := s.checkBPF(cmd.Context(), out, j, c.Program, cmd.Flags().Changed("kernel"))
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if r.Title != "" || r.Verifier == "" && r.Oracle != oracle.Safe {
			return s.printFindings(out, r, 1)
		}
		return out.print(r)
	}
	return cmd
}

func (s *settings) checkBPF(ctx context.Context, out *output, j *judge.Judge, p *isa.Program, withKernel bool) (*bpfCheckResult, error) {
	r := &bpfCheckResult{Type: p.Type.String(), Privilege: p.Privilege.String(), Policies: []bpfPolicy{}}
	for _, b := range rules.Breaches(p) {
		r.Policies = append(r.Policies, bpfPolicy{b.Name, b.Means, b.PC})
	}
	load := trial.Trial{Program: p, LogLevel: 2, Patient: true}
	var reply *trial.Reply
	if withKernel {
		var err error
		if reply, err = s.askVerifier(ctx, out, load); errors.Is(err, trial.ErrNoVerdict) {
			r.Verifier, r.Complaint = "unknown", err.Error()
		} else if err != nil {
			return nil, err
		}
	}
	var v oracle.Verdict
	if reply == nil {
		v = j.Check(p, oracle.Anywhere)
	} else {
		found := j.Compare(load, reply)
		v, r.Verifier, r.Outcome, r.Title, r.Log = found.Verdict, "accepted", found.Outcome, found.Title, reply.Log
		if !reply.Accepted() {
			r.Verifier, r.Complaint = "rejected", strings.Join(judge.Complaint(reply, vlog.Parse(p, reply.Log)), "; ")
		}
	}
	switch r.Oracle = v.Answer; v.Answer {
	case oracle.Unsafe:
		r.bpfEnding = endingOf(p, v.Ending, v.Witness)
	case oracle.Unknown:
		r.Reason = v.Doubt
	}
	return r, ctx.Err()
}

func (s *settings) askVerifier(ctx context.Context, out *output, load trial.Trial) (reply *trial.Reply, err error) {
	if load.Program.Type == isa.Plain {
		return nil, userinput.Errorf("no kernel has the conformance suite's type of program; give one with --type")
	}
	s.VMs = 1
	cfg, err := s.vmConfig(ctx, out)
	if err != nil {
		return nil, err
	}
	load.Program.CPUs = cfg.CPUs
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return nil, err
	}
	err = job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) error {
		if err := trial.Probe(ctx, session); err != nil {
			return err
		}
		if reply, err = load.Run(ctx, session); err != nil && len(session.Outages()) > 0 {
			if report, crashed := finding.OfOutage(session.Outages()[0]); crashed {
				return fmt.Errorf("%w, and the kernel crashed: %s", err, report.Title)
			}
		}
		return err
	})
	return reply, err
}

func (r *bpfCheckResult) writeText(w io.Writer) {
	switch r.Oracle {
	case oracle.Unsafe:
		r.write(w, string(r.Oracle))
	case oracle.Unknown:
		fmt.Fprintf(w, "unknown: %s\n", r.Reason)
	default:
		fmt.Fprintf(w, "safe, as type %s at privilege %s\n", r.Type, r.Privilege)
	}
	for _, p := range r.Policies {
		fmt.Fprintf(w, "At %d it breaks the verifier's %s: %s.\n", p.PC, p.Name, p.Means)
	}
	if r.Verifier == "" {
		return
	}
	if fmt.Fprintf(w, "\nverifier: %s", r.Verifier); r.Complaint != "" {
		fmt.Fprintf(w, ": %s", vm.Printable(r.Complaint))
	}
	if fmt.Fprintln(w); r.Title != "" {
		fmt.Fprintf(w, "They disagree: %s\n", r.Title)
	}
	if r.Log != "" {
		fmt.Fprintf(w, "\n%s", vm.Printable(writeup.ShortLog(r.Log)))
	}
}
