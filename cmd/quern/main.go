// Quern is a fuzzer for the Linux kernel.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// The exit statuses.
const (
	exitDone        = 0
	exitCheckFailed = 1
	exitBadInput    = 2
	exitEnvironment = 3
	// What git bisect takes for a commit that cannot be judged.
	exitSkip        = 125
	exitInterrupted = 130
)

// errCheckFailed ends a command that has printed its result, and whose result is a failure.
var errCheckFailed = errors.New("check failed")

// errSkip ends a command that has printed its result, and cannot judge the kernel.
var errSkip = errors.New("cannot be judged")

// ownFailure marks an error that an interrupt did not cause, though one may have come as well.
type ownFailure struct{ error }

func (f ownFailure) Unwrap() error { return f.error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// After the first signal, a second one kills.
	context.AfterFunc(ctx, stop)
	status := execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func newRoot(out *output) *cobra.Command {
	root := &cobra.Command{
		Use:           "quern",
		Short:         "Quern fuzzes the Linux kernel in QEMU",
		Example:       "  quern doctor\n  quern fuzz --duration 10m\n  quern findings",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&out.json, "json", false, "print the result as one JSON object")
	showVersion := root.Flags().Bool("version", false, "print the version")
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *showVersion {
			return out.print(version())
		}
		return cmd.Help()
	}
	root.AddCommand(
		newDoctor(out),
		newKernelCommand(out),
		newFuzz(out),
		newRace(out),
		newBPF(out),
		newFindings(out),
		newRepro(out),
		newVerify(out),
		newCover(out),
		newServe(out),
		newHub(out),
		newCorpus(out),
		newDescribeCommand(out),
		newRun(out),
		newMutate(out),
		newReport(out),
		newBench(out),
	)
	return root
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	out := &output{stdout: stdout, stderr: stderr}
	root := newRoot(out)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Cobra calls this once the flags and arguments are accepted, so earlier errors are of usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// It would check these only afterwards.
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	status := exitEnvironment
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errCheckFailed):
		return exitCheckFailed
	case errors.Is(err, errSkip):
		return exitSkip
	case !started:
		// Parsing stopped at the slip, perhaps before this flag.
		out.json = out.json || slices.Contains(args, "--json")
		status, err = exitBadInput, fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	case ctx.Err() != nil && !errors.As(err, new(ownFailure)):
		status, err = exitInterrupted, errors.New("interrupted")
	case userinput.IsBad(err):
		status = exitBadInput
	}
	out.fail(err)
	return status
}

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	for _, sub := range commands {
		if cmd.Example != "" {
			cmd.Example += "\n"
		}
		cmd.Example += sub.Example
	}
	return cmd
}
