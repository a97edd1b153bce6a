package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

// stillRaces is verify's answer for a race.
const stillRaces = "still races"

// loadRace takes a finding's reproducer, or else its group with all its history.
func (sub *subject) loadRace(db *store.Store) (err error) {
	var c lab.Case
	if sub.stored.Reproduced {
		c, err = lab.ParseCase(sub.target, "the stored reproducer", sub.stored.Repro.Program)
	} else {
		c, err = race.Whole(db, sub.target, sub.stored.ID)
	}
	sub.race = &c
	return userinput.Bad(err)
}

// machineFor returns a VM that can run a case, with the targets that its groups name.
func (s *settings) machineFor(ctx context.Context, out *output, c *lab.Case) (vm.Config, error) {
	named, err := target.Load(s.Race.Targets...)
	if err != nil {
		return vm.Config{}, err
	}
	var needed target.Set
	allNamed := true
	for _, j := range append(slices.Clone(c.History), c.Job) {
		t := named.Named(j.Origin)
		if allNamed = allNamed && t != nil; t == nil && slices.Contains(target.Names(), j.Origin) {
			one, _ := target.Load(j.Origin) // it is built in
			t = one[0]
		}
		if t == nil {
			return vm.Config{}, userinput.Errorf("the race is of the target %.40q; give its file with --target", j.Origin)
		}
		if needed.Named(t.Name) == nil {
			needed = append(needed, t)
		}
	}
	// The kernel of a campaign's targets is the one that is likely to be built already.
	if _, err := os.Stat(filepath.Join(s.Kernel, "vmlinux")); allNamed && (err != nil || s.Kernel == "") {
		needed = named
	}
	s.VMs, s.Race.Sequences = 1, uint8(len(c.Job.Sequences))
	return s.raceMachine(ctx, out, needed)
}

func (v *verdict) judgeRace(ctx context.Context, out *output, s *settings, c *lab.Case, runs int) error {
	cfg, err := s.machineFor(ctx, out, c)
	if err != nil {
		return err
	}
	l, _, err := fuzz.NewLab(ctx, cfg)
	if err != nil {
		return err
	}
	missing := lab.Functions(c.Title)
	v.Function = strings.Join(slices.Compact(slices.Clone(missing)), " and ")
	for v.Runs < runs {
		v.Runs++
		out.note(fmt.Sprintf("Run %d of %d on Linux %s", v.Runs, runs, cfg.Kernel.Release))
		sought, err := l.Seek(ctx, *c, c.BuildID == cfg.Kernel.BuildID)
		if err != nil {
			return err
		}
		if m := sought.Meeting; m != nil {
			v.Verdict, v.Title, v.Reason, v.Report = stillRaces, c.Title, c.Title, l.Names.Describe(*m).Text(c.Title)
			return nil
		}
		if sought.Crash != nil {
			report, _ := finding.OfOutage(sought.Crash)
			v.Verdict, v.Title, v.Reason, v.Report = stillCrashes, report.Title, report.Title+", where it was "+c.Title, report.Text
			return nil
		}
		missing = slices.DeleteFunc(missing, func(name string) bool { return !slices.Contains(sought.Missing, name) })
	}
	v.Verdict, v.Reason = fixed, fmt.Sprintf("no race in %s, and %s ran", counted(runs, "run"), v.Function)
	if len(missing) > 0 {
		v.Verdict, v.Reason = notReached, fmt.Sprintf("no race in %s, but %s never ran", counted(runs, "run"), missing[0])
	}
	return nil
}

// reproduceRace stores the race first if it comes from a file or from another kernel.
func (r *reproCommand) reproduceRace(ctx context.Context, sub *subject, db *store.Store, suppressions finding.Suppressions, result *reproResult) error {
	var cfg vm.Config
	var err error
	if sub.stored != nil && r.Kernel == "" {
		cfg, err = r.vmFor(ctx, sub)
	} else {
		cfg, err = r.machineFor(ctx, r.out, sub.race)
	}
	if err != nil {
		return err
	}
	l, _, err := fuzz.NewLab(ctx, cfg)
	if err != nil {
		return err
	}
	if r.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.limit)
		defer cancel()
	}
	desk, err := r.openDesk(cfg, db, suppressions, result)
	if err != nil {
		return err
	}
	defer desk.Wait()
	study := &race.Study{Lab: l, Store: db, Descriptions: sub.target}
	if sub.stored == nil || sub.stored.Seen.Kernel.Vmlinux() != cfg.Kernel.BuildID {
		var met bool
		if met, err = r.adoptRace(ctx, study, desk, *sub.race); !met {
			// What is stored is of another kernel, and says nothing of this one.
			result.Finding, result.absent = store.Finding{}, "No race"
			return ignoreDeadline(err)
		}
		result.Finding.Finding = finding.New(finding.Race, sub.Title)
	}
	l.Crashed = desk.fileApart
	return ignoreDeadline(study.Demand(ctx, result.ID, int(r.boots), r.again, func(p store.Progress) {
		r.out.note("Reproducer: " + describeRace(p))
	}))
}

func ignoreDeadline(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func (r *reproCommand) adoptRace(ctx context.Context, study *race.Study, desk *reproDesk, c lab.Case) (bool, error) {
	sought, err := study.Lab.Seek(ctx, c, c.BuildID == desk.Kernel.BuildID)
	if sought.Crash != nil {
		report, _ := finding.OfOutage(sought.Crash)
		r.out.note("The kernel crashed: " + report.Title)
	}
	if err != nil || sought.Meeting == nil {
		return false, err
	}
	seen, err := race.NewSighting(study.Descriptions, *sought.Meeting, c.Title, desk.kernel, desk.machine)
	if err != nil {
		return false, err
	}
	report := study.Lab.Names.Describe(*sought.Meeting)
	f, isNew, err := study.Store.AddRace(seen, report)
	if err == nil {
		desk.Take(f, finding.Report{Title: c.Title, Text: report.Text(c.Title)}, isNew)
	}
	return err == nil, err
}

// isOutOfPlace reports whether a crash's programs hold an access, by an address that a kernel may not have.
func (sub *subject) isOutOfPlace(k *kernel.Kernel) bool {
	holds := slices.ContainsFunc(sub.Entries, func(e job.Entry) bool { return e.Options.Race != nil && e.Options.Race.Mode != job.Trace })
	return holds && (sub.stored == nil || sub.stored.Seen.Kernel.Vmlinux() != k.BuildID)
}

// describeRace is describeReproduction for a race.
func describeRace(p store.Progress) string {
	text := strings.Replace(describeReproduction(p), "; crashed ", "; its accesses met in ", 1)
	return strings.Replace(text, "a program of ", "a scheduled group of ", 1)
}

// describe says what a finding's reproducer is.
func describe(f store.Finding, c string) string {
	if f.Kind == finding.Race {
		return describeRace(f.Reproduction)
	}
	return describeWithSource(f.Reproduction, c)
}
