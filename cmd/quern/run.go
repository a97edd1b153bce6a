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
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
)

type runResult struct {
	// Programs counts every run. Calls are those of the last round, and Ending is the last program's.
	Programs int               `json:"programs"`
	Calls    []ranCall         `json:"calls"`
	Ending   string            `json:"ending"`
	Findings []finding.Finding `json:"findings"`
	Console  string            `json:"console"`
}

type ranCall struct {
	// Program counts from 1.
	Program int    `json:"program"`
	Name    string `json:"name"`
	Errno   int    `json:"errno"`
	Value   int64  `json:"value"`
	Blocks  int    `json:"blocks"`
	// Notes say what else happened to the call.
	Notes  []string `json:"notes"`
	Output []string `json:"output,omitempty"`

	outcome string
}

// repeatRounds is how often a reproducer that asks to be repeated is run.
const repeatRounds = 100

func newRun(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run PROG|LOG",
		Short: "Run a program in a fresh VM",
		Long: "Run a program in a fresh VM, and show what each call did. Of syzkaller's files it takes a reproducer with its\n" +
			"options, a directory of its crashes, or an execution log, whose programs run in order until the kernel crashes.\n\n" +
			"With --check, run test programs, or folders of them, each in a fresh worker. A comment after a call states its result:\n" +
			"an error such as EACCES, or blocked, unfinished or unexecuted. No comment means success. The status is 1 if a test fails.",
		Example: "  quern run test.syz\n  quern run --kernel ~/linux --output --json test.syz\n" +
			"  quern run --descriptions ~/syzkaller/sys/linux --check ~/syzkaller/sys/linux/test",
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addDescriptions(cmd)
	s.addFailOnFinding(cmd)
	keepOutput := cmd.Flags().Bool("output", false, "show the bytes that each call got from the kernel")
	check := cmd.Flags().Bool("check", false, "run any number of test programs, and check the results that they state")
	manual := cmd.Flags().Bool("manual", false, "with --check, also run the tests that are marked as manual")
	cmd.MarkFlagsMutuallyExclusive("check", "output")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *check {
			return cobra.MinimumNArgs(1)(cmd, args)
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *check {
			return checkTests(cmd.Context(), out, s, args, *manual)
		}
		c, err := s.readCase(cmd, args[0])
		if err != nil {
			return err
		}
		result, err := runCase(cmd.Context(), out, s, c, *keepOutput)
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	}
	return cmd
}

// readCase takes a program, or one of syzkaller's files of programs.
func (s *settings) readCase(cmd *cobra.Command, path string) (repro.Case, error) {
	file, err := readSubjectFile(cmd, path)
	if err != nil {
		return repro.Case{}, err
	}
	target, err := loadTarget(s.Descriptions)
	if err != nil {
		return repro.Case{}, err
	}
	if script, err := s.syzkallerScript(cmd, target, file); err != nil {
		return repro.Case{}, err
	} else if script != nil {
		return script.Case(target), nil
	}
	j := &job.Job{Origin: "run"}
	if j.Prog, err = prog.Parse(target, file.path, file.text); err != nil {
		return repro.Case{}, userinput.Bad(withDescriptionsHint(err))
	}
	if len(j.Prog.Calls) == 0 {
		return repro.Case{}, userinput.Errorf("%s: the program has no calls", file.path)
	}
	if err := new(wire.Encoded).Encode(j, wire.Limits{CPUs: 1}); err != nil {
		return repro.Case{}, userinput.Errorf("%s: %w", file.path, err)
	}
	return repro.Case{Jobs: []*job.Job{j}}, nil
}

func (s *settings) oneVM(ctx context.Context, out *output) (*vm.Pool, error) {
	s.VMs = 1
	cfg, err := s.vmConfig(ctx, out)
	if err != nil {
		return nil, err
	}
	return vm.NewPool(ctx, cfg)
}

// settle waits for a report from deferred work, which can come a moment after its program.
func settle(ctx context.Context, exec job.Executor, after *job.Result) error {
	if after.Ending == job.Lost {
		return nil
	}
	_, err := exec.Execute(ctx, &job.Job{Prog: &prog.Prog{Target: after.Job.Prog.Target}, Isolation: job.FreshWorker})
	return err
}

// runCase runs programs in order, until the kernel crashes.
func runCase(ctx context.Context, out *output, s *settings, c repro.Case, keepOutput bool) (*runResult, error) {
	pool, err := s.oneVM(ctx, out)
	if err != nil {
		return nil, err
	}
	total := len(c.Jobs)
	if c.Repeat {
		total *= repeatRounds
	}
	result := &runResult{Findings: []finding.Finding{}}
	err = job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) (err error) {
		var r *job.Result
		for ; result.Programs < total && len(session.Outages()) == 0; result.Programs++ {
			index := result.Programs % len(c.Jobs)
			j := *c.Jobs[index]
			// Colliding calls meet at another point in each round.
			j.KeepOutput, j.Seed = keepOutput, uint32(result.Programs/len(c.Jobs))
			if r, err = session.Execute(ctx, &j); err != nil {
				return err
			}
			if r.Ending == job.Invalid {
				return userinput.Bad(r.Err)
			}
			if index == 0 {
				result.Calls, result.Console = nil, ""
			}
			result.add(r, index+1)
		}
		if len(session.Outages()) == 0 {
			err = settle(ctx, session, r)
		}
		for _, outage := range session.Outages() {
			f, ok := finding.FromOutage(outage)
			if !ok {
				return fmt.Errorf("the VM went down: %s", finding.Excuse(outage))
			}
			result.Findings, result.Console = append(result.Findings, f), string(outage.Log)
		}
		return err
	})
	return result, err
}

func (r *runResult) add(ran *job.Result, program int) {
	r.Ending, r.Console = ran.Ending.String(), r.Console+string(ran.Log)
	for i, c := range ran.Calls {
		call := ranCall{
			Program: program,
			Name:    ran.Job.Prog.Calls[i].Desc.Name,
			Errno:   int(c.Errno),
			Value:   int64(c.Value),
			Blocks:  len(cover.Blocks(c.Trace)),
			Notes:   notesOn(c.Status),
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
		r.Calls = append(r.Calls, call)
	}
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
	for i, c := range r.Calls {
		if r.Calls[len(r.Calls)-1].Program > 1 && (i == 0 || r.Calls[i-1].Program != c.Program) {
			fmt.Fprintf(table, "# program %d\t\t\t\n", c.Program)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", c.Name, c.outcome, c.Blocks, strings.Join(append(c.Notes, c.Output...), ", "))
	}
	_ = table.Flush() // as unchecked as the other prints
	if r.Programs > 1 {
		fmt.Fprintf(w, "\nRan %d programs\n", r.Programs)
	}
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
