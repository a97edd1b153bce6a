package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
)

type runResult struct {
	Calls    []ranCall         `json:"calls"`
	Ending   string            `json:"ending"`
	Findings []finding.Finding `json:"findings"`
	Console  string            `json:"console"`
}

type ranCall struct {
	Name   string `json:"name"`
	Errno  int    `json:"errno"`
	Value  int64  `json:"value"`
	Blocks int    `json:"blocks"`
	// Notes say what else happened to the call.
	Notes  []string `json:"notes"`
	Output []string `json:"output,omitempty"`

	outcome string
}

func newRun(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run PROG",
		Short:   "Run one program in a fresh VM",
		Example: "  quern run test.syz\n  quern run --kernel ~/linux --output --json test.syz",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addDescriptions(cmd)
	s.addFailOnFinding(cmd)
	keepOutput := cmd.Flags().Bool("output", false, "show the bytes that each call got from the kernel")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := readProgram(s, args[0])
		if err != nil {
			return err
		}
		result, err := runOnce(cmd.Context(), out, s, &job.Job{Prog: p, KeepOutput: *keepOutput, Origin: "run"})
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	}
	return cmd
}

func readProgram(s *settings, path string) (*prog.Prog, error) {
	text, err := userinput.ReadText(path, prog.MaxText)
	if err != nil {
		return nil, err
	}
	target, err := loadTarget(s.Descriptions)
	if err != nil {
		return nil, err
	}
	p, err := prog.Parse(target, path, text)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	if len(p.Calls) == 0 {
		return nil, userinput.Errorf("%s: the program has no calls", path)
	}
	if err := new(wire.Encoded).Encode(&job.Job{Prog: p}, wire.Limits{CPUs: 1}); err != nil {
		return nil, userinput.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func runOnce(ctx context.Context, out *output, s *settings, j *job.Job) (*runResult, error) {
	s.VMs = 1
	cfg, err := s.vmConfig(ctx, out)
	if err != nil {
		return nil, err
	}
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return nil, err
	}
	var result *runResult
	err = job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) error {
		r, err := session.Execute(ctx, j)
		if err != nil {
			return err
		}
		if r.Ending == job.Invalid {
			return userinput.Bad(r.Err)
		}
		result = describeRun(r)
		// A report can come a moment after its program, from deferred work. An empty job waits for that.
		if r.Ending != job.Lost {
			_, err = session.Execute(ctx, &job.Job{Prog: &prog.Prog{Target: j.Prog.Target}, Isolation: job.FreshWorker})
		}
		for _, outage := range session.Outages() {
			f, ok := finding.FromOutage(outage)
			if !ok {
				return fmt.Errorf("the VM went down: %s", outage.Detail)
			}
			result.Findings, result.Console = append(result.Findings, f), string(outage.Log)
		}
		return err
	})
	return result, err
}

func describeRun(r *job.Result) *runResult {
	result := &runResult{Ending: r.Ending.String(), Findings: []finding.Finding{}, Console: string(r.Log)}
	for i, c := range r.Calls {
		call := ranCall{
			Name:   r.Job.Prog.Calls[i].Desc.Name,
			Errno:  int(c.Errno),
			Value:  int64(c.Value),
			Blocks: len(cover.Blocks(c.Trace)),
			Notes:  notesOn(c.Status),
		}
		switch {
		case !c.Status.Has(job.Returned):
			call.outcome = "-"
		case c.Errno != 0:
			call.outcome, call.Value = unix.ErrnoName(c.Errno), -1
		default:
			call.outcome = fmt.Sprintf("%#x", c.Value)
		}
		for _, bytes := range c.Output {
			call.Output = append(call.Output, fmt.Sprintf("%x", bytes))
		}
		result.Calls = append(result.Calls, call)
	}
	return result
}

func notesOn(status job.Status) []string {
	notes := []string{}
	for _, n := range []struct {
		holds bool
		note  string
	}{
		{!status.Has(job.Started), "not run"},
		{status.Has(job.Started) && !status.Has(job.Returned), "did not return"},
		{status.Has(job.Blocked), "blocked"},
		{status.Has(job.Refused), "refused"},
		{status.Has(job.Faulted), "fault injected"},
		{status.Has(job.Overflowed), "trace cut short"},
	} {
		if n.holds {
			notes = append(notes, n.note)
		}
	}
	return notes
}

func (r *runResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CALL\tRESULT\tBLOCKS\tNOTES")
	for _, c := range r.Calls {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", c.Name, c.outcome, c.Blocks, strings.Join(append(c.Notes, c.Output...), ", "))
	}
	_ = table.Flush() // as unchecked as the other prints
	if r.Ending != job.Clean.String() {
		fmt.Fprintf(w, "\nThe program's worker: %s\n", r.Ending)
	}
	if r.Console != "" {
		fmt.Fprintf(w, "\n%s", vm.Printable(r.Console))
	}
	for _, f := range r.Findings {
		fmt.Fprintf(w, "\nCrash: %s\n", f.Title)
	}
}
