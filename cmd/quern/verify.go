package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/vm"
)

// The answers of verify.
const (
	stillCrashes = "still crashes"
	fixed        = "fixed"
	notReached   = "the code is no longer reached"
	untestable   = "the kernel cannot be tested"
)

const (
	defaultRuns = 3
	maxRuns     = 30
)

type verdict struct {
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	// Title is that of the crash that came, and Expected that of the reproducer.
	Title    string `json:"title"`
	Expected string `json:"expected_title"`
	Function string `json:"function"`
	Runs     int    `json:"runs"`
	Report   string `json:"report"`
}

func newVerify(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify ID|PROG|FILE.c",
		Short: "Test whether a kernel still has a bug",
		Long: `Run a finding's reproducer, a program or a C reproducer on a kernel, building that if it is a source tree.
It also takes syzkaller's logs, reproducers and crash directories.
A finding's modules are built again from their source as it is now, unless --module names others.
The answers have the statuses that 'git bisect run' takes:

    0  fixed: the functions in the title ran, and nothing went wrong
    1  still crashes; still races; or the eBPF verifier is still wrong
  125  the code is no longer reached; or the kernel does not build or boot`,
		Example: "  quern verify 3f9a --kernel ~/linux\n  quern verify repro.c --kernel \"$(quern kernel build --patch fix.patch)\"\n" +
			"  git bisect run quern verify ~/reports/eventfd/repro.c",
		Args: cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addKernel(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	s.addTargets(cmd)
	runs := cmd.Flags().Uint16("runs", 0, "run it up to `N` times (default: enough for the measured rate, or else 3)")
	function := cmd.Flags().String("function", "", "the kernel function, by `NAME`, that must be reached (default: the one in the title)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sub, err := s.readSubject(cmd, args[0])
		if err == nil {
			err = sub.orHistory(out)
		}
		if err != nil {
			return err
		}
		v := &verdict{Expected: sub.Title, Function: cmp.Or(*function, sub.Function())}
		err = v.judge(cmd.Context(), out, s, sub, cmp.Or(int(*runs), sub.runs()))
		if errors.As(err, new(vm.BootError)) || errors.As(err, new(kernel.BuildError)) {
			v.Verdict, v.Reason, err = untestable, err.Error(), nil
		}
		if err != nil {
			return sub.explain(err)
		}
		return cmp.Or(out.print(v), map[string]error{stillCrashes: errCheckFailed, stillWrong: errCheckFailed, stillRaces: errCheckFailed, notReached: errSkip, untestable: errSkip}[v.Verdict])
	}
	return cmd
}

// runs returns how many it takes for a bug that is still there to hide less than once in a hundred.
func (sub *subject) runs() int {
	if sub.stored == nil || sub.stored.Repro.Boots == 0 {
		return defaultRuns
	}
	// Laplace's rule, since ten of ten does not prove always.
	p := sub.stored.Repro
	miss := 1 - float64(p.Crashes+1)/float64(p.Boots+2)
	return min(int(math.Ceil(math.Log(0.01)/math.Log(miss))), maxRuns)
}

// entries returns where a function is entered: in the modules if any has it, and else in the vmlinux.
func entries(cfg vm.Config, function string) ([]uint64, error) {
	var all []uint64
	for _, m := range cfg.Modules {
		table, err := symbols.OpenModule(m.File, m.Base)
		if err != nil {
			return nil, err
		}
		// The rest is freed once the module has loaded.
		all = append(all, slices.DeleteFunc(table.Entries(function), func(at uint64) bool { return at-m.Base >= m.Size })...)
	}
	if len(all) > 0 {
		return all, nil
	}
	return breakpoints(cfg.Kernel, function)
}

func (v *verdict) judge(ctx context.Context, out *output, s *settings, sub *subject, runs int) error {
	if sub.race != nil {
		return v.judgeRace(ctx, out, s, sub.race, runs)
	}
	s.VMs = 1
	cfg, err := s.vmConfig(ctx, out)
	if err != nil {
		return err
	}
	if sub.isLoader() {
		return v.judgeLoader(ctx, cfg, sub)
	}
	if v.Function != "" {
		if cfg.Breakpoints, err = entries(cfg, v.Function); err != nil {
			return err
		}
	}
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return err
	}
	o, err := sub.Crash(ctx, repro.VMs{Pool: pool}, sub.target, runs, func(run int) {
		v.Runs = run
		out.note(fmt.Sprintf("Run %d of %d on Linux %s", run, runs, cfg.Kernel.Release))
	})
	survived := "no crash in " + counted(runs, "run")
	switch {
	case err != nil:
		return err
	case o != nil:
		report, _ := finding.OfOutage(o)
		v.Verdict, v.Title, v.Reason, v.Report = stillCrashes, report.Title, report.Title, report.Text
		if v.Expected != "" && v.Title != v.Expected {
			v.Reason += ", where it was " + v.Expected
		}
	case sub.isOutOfPlace(cfg.Kernel):
		v.Verdict, v.Reason = untestable, survived+", but its schedule has the addresses of one build; verify the race that caused it instead"
	case v.Function == "":
		v.Verdict, v.Reason = fixed, survived+"; whether the code is reached is unknown, so give --function"
	case len(cfg.Breakpoints) == 0:
		v.Verdict, v.Reason = notReached, survived+", and this kernel has no "+v.Function
	case !pool.Reached():
		v.Verdict, v.Reason = notReached, survived+", but "+v.Function+" never ran"
	default:
		v.Verdict, v.Reason = fixed, survived+", and "+v.Function+" ran"
	}
	return nil
}

func (v *verdict) writeText(w io.Writer) { fmt.Fprintf(w, "%s: %s\n", v.Verdict, v.Reason) }
