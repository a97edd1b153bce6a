package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

type reproCommand struct {
	*settings
	out                *output
	again, cancel, gdb bool
	boots              uint16
	limit              time.Duration
}

type reproResult struct {
	store.Finding
	Reproducer  string `json:"reproducer"`
	CReproducer string `json:"c_reproducer"`
	// Others are the other crashes that came instead, which are stored apart.
	Others  []finding.Finding `json:"other_findings"`
	Workdir string            `json:"workdir"`
	// absent is what to say if a race did not come.
	absent string
}

func newRepro(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repro ID|LOG|PROG",
		Short: "Make the shortest reproducer of a crash, as a program and in C",
		Long: "Make the shortest reproducer of a crash, as a program and in C, and measure how often it works.\n" +
			"It goes on from where a campaign, or an earlier run, stopped. Given a program or a history of programs,\n" +
			"or syzkaller's log, reproducer or crash directory, it runs that first, and stores the crash as a finding.\n" +
			"A race gets a group with its schedule, and no C. The status is 1 if the bug does not come.",
		Example: "  quern repro 3f9a\n  quern repro --kernel ~/linux crash.syz\n  quern repro 3f9a --gdb\n  quern repro 3f9a --cancel",
		Args:    cobra.ExactArgs(1),
	}
	r := &reproCommand{settings: newSettings(cmd), out: out}
	r.addKernel(cmd)
	r.addWorkdir(cmd)
	r.addDescriptions(cmd)
	r.addFindingFlags(cmd)
	r.addTargets(cmd)
	flags := cmd.Flags()
	flags.Lookup("kernel").Usage = "the `DIR` of a built kernel or a source tree (default: the finding's; for a file, as for fuzz)"
	flags.BoolVar(&r.again, "again", false, "start afresh; the reproducers that there are stay unless new ones are made")
	flags.BoolVar(&r.cancel, "cancel", false, "stop a finding's reproduction, wherever it runs, and keep campaigns from taking it up")
	flags.BoolVar(&r.gdb, "gdb", false, "boot a VM with the reproducer, and hold it for a debugger")
	flags.Uint16Var(&r.boots, "boots", repro.DefaultBoots, "measure the rate on `N` fresh boots")
	flags.DurationVar(&r.limit, "duration", 0, "stop after this `TIME`, with what there is by then (default: never)")
	cmd.MarkFlagsMutuallyExclusive("again", "cancel", "gdb")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sub, err := r.readSubject(cmd, args[0])
		switch {
		case err != nil:
			return err
		case r.cancel && sub.stored == nil:
			return userinput.Errorf("--cancel takes a finding's id, and %s is a file", args[0])
		case r.gdb && sub.race != nil:
			return userinput.Errorf("--gdb stops at a crash, and %s is a race", args[0])
		case r.gdb:
			return r.debug(cmd.Context(), sub)
		case sub.stored == nil && sub.C != nil:
			return userinput.Errorf("%s is C, which cannot be made shorter; 'quern verify' and 'quern repro --gdb' run it", args[0])
		}
		return r.run(cmd.Context(), sub)
	}
	return cmd
}

// vmFor returns the VM in which a subject crashes: a finding's own kernel and modules, unless others are named.
func (r *reproCommand) vmFor(ctx context.Context, sub *subject) (vm.Config, error) {
	if r.VMs = 1; sub.stored != nil && r.Kernel == "" {
		k, err := sub.stored.kernel()
		if err != nil {
			return vm.Config{}, userinput.Errorf("the kernel of finding %s is gone, so name one with --kernel: %w", sub.stored.ID, err)
		}
		r.Kernel = k.Dir
		if gone := sub.stored.checkModules(); r.seenModules != nil && gone != nil {
			r.out.note(fmt.Sprintf("The modules are taken as they are now: %v", gone))
		} else if r.seenModules != nil {
			r.Modules = nil
			cfg, err := r.vmConfig(ctx, r.out)
			cfg.Modules = r.seenModules
			return cfg, err
		}
	}
	return r.vmConfig(ctx, r.out)
}

func (r *reproCommand) run(ctx context.Context, sub *subject) error {
	suppressions, err := finding.NewSuppressions(r.Suppress)
	if err != nil {
		return err
	}
	db, err := store.Create(r.workdir())
	if err != nil {
		return err
	}
	defer db.Close()
	result := &reproResult{Others: []finding.Finding{}, Workdir: r.workdir()}
	if sub.stored != nil {
		result.Finding = sub.stored.Finding
	}
	switch done := result.Reproduction.State == store.Done; {
	case r.cancel && !done:
		err = db.SetState(result.ID, store.Cancelled)
	case sub.isLoader() && !r.cancel && (r.again || result.Reproduction.Boots == 0):
		err = r.measureLoader(ctx, sub, db)
	case done && !r.again && (sub.race == nil || r.Kernel == "" || r.cancel):
		r.out.note("It has been reproduced; --again starts afresh, and 'quern verify' tests another kernel")
	case sub.race != nil:
		err = r.reproduceRace(ctx, sub, db, suppressions, result)
	default:
		err = r.reproduce(ctx, sub, db, suppressions, result)
	}
	if err != nil {
		return err
	}
	if result.ID != "" {
		e, err := loadEvidence(db, result.ID)
		if err != nil {
			return err
		}
		result.Finding, result.Reproducer, result.CReproducer = e.Finding, string(e.Repro.Program), string(e.Repro.C)
	}
	if err := r.out.print(result); err != nil || r.cancel || result.Reproduced && (!sub.isLoader() || result.Reproduction.Crashes > 0) {
		return err
	}
	return errCheckFailed
}

func (r *reproCommand) reproduce(ctx context.Context, sub *subject, db *store.Store, suppressions finding.Suppressions, result *reproResult) error {
	cfg, err := r.vmFor(ctx, sub)
	if err != nil {
		return err
	}
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return err
	}
	desk, err := r.openDesk(cfg, db, suppressions, result)
	if err != nil {
		return err
	}
	defer desk.Wait()
	var progress reproProgress
	reproducer := &repro.Reproducer{
		Lab: repro.VMs{Pool: pool}, Store: db, Target: sub.target, Release: desk.kernel.Release, Machine: desk.machine,
		Boots: int(r.boots), Now: time.Now, Apart: desk.file,
		Changed: func(id string, p store.Progress) {
			if progress.update(id, p) && p.State == store.Running {
				r.out.note("Reproducer: " + describeReproduction(p))
			}
		},
	}
	limited := ctx
	if r.limit > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, r.limit)
		defer cancel()
	}
	if sub.stored == nil {
		var o *job.Outage
		if o, err = sub.Provoke(limited, reproducer.Lab, sub.target, r.out.note); o != nil {
			err = desk.file(o)
		}
	}
	if err == nil && result.ID != "" {
		// What was measured on one kernel does not go on on another.
		err = reproducer.Demand(limited, result.ID, r.again || sub.stored != nil && sub.stored.Seen.Kernel.BuildID != desk.kernel.BuildID)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return ctx.Err()
	}
	return sub.explain(err)
}

// add takes the first finding for the one that is reproduced. It reports whether f is news.
func (r *reproResult) add(f finding.Finding) bool {
	if f == r.Finding.Finding || slices.Contains(r.Others, f) {
		return false
	}
	if r.ID == "" {
		r.Finding.Finding = f
	} else {
		r.Others = append(r.Others, f)
	}
	return true
}

func (r *reproResult) writeText(w io.Writer) {
	if r.ID == "" {
		fmt.Fprintln(w, cmp.Or(r.absent, "No crash"))
		return
	}
	fmt.Fprintf(w, "%s\n\n", r.Title)
	writeField(w, "id", r.ID)
	writeField(w, "reproducer", describe(r.Finding, r.CReproducer))
	writeField(w, "harm", string(r.Harm))
	for _, f := range r.Others {
		writeField(w, "also found", f.ID+"  "+f.Title)
	}
	if r.Reproduced {
		fmt.Fprintf(w, "\n%s\nGet the report and the reproducers with: quern findings export %s --workdir %s\n", r.Reproducer, r.ID, shellescape.Quote(r.Workdir))
	}
}
