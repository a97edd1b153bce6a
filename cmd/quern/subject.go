package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// A history of a whole boot fits.
const maxSubject = 512 << 20

var (
	findingID = regexp.MustCompile(`^[0-9a-f]{1,10}$`)
	cSource   = regexp.MustCompile(`(?m)^[ \t]*(#[ \t]*include[ \t]*[<"]|int\s+main\s*\()`)
)

// subject is what an argument of repro or verify names.
type subject struct {
	repro.Subject
	name string
	// stored is nil unless it is a finding.
	stored *evidence
	target *syzlang.Target
	// race is nil unless it is one.
	race *lab.Case
}

// readSubject takes a finding's id, a log of a finding, a program, a history, C, or syzkaller's
// log, reproducer or directory of a crash.
func (s *settings) readSubject(cmd *cobra.Command, arg string) (*subject, error) {
	target, err := loadTarget(s.Descriptions)
	if err != nil {
		return nil, err
	}
	sub := &subject{name: arg, target: target}
	if _, err := os.Stat(arg); errors.Is(err, fs.ErrNotExist) && findingID.MatchString(arg) {
		return sub, s.readFinding(cmd, sub, arg)
	}
	file, err := readSubjectFile(cmd, arg)
	if err != nil {
		return nil, err
	}
	text := file.text
	if lab.IsCase(text) {
		c, err := lab.ParseCase(target, file.path, text)
		sub.race, sub.Title = &c, c.Title
		s.likeSighting(cmd, store.Machine{Cmdline: c.Cmdline})
		return sub, userinput.Bad(err)
	}
	if ext := filepath.Ext(file.path); ext != ".c" && ext != ".cprog" {
		var script *repro.Script
		if script, err = s.syzkallerScript(cmd, target, file); err != nil {
			return nil, err
		} else if script != nil {
			sub.Script = *script
			return sub, nil
		}
		if sub.Script, err = repro.ParseScript(target, file.path, text); err == nil {
			sub.Title = cmp.Or(sub.Title, file.title)
			s.likeSighting(cmd, sub.Machine)
			return sub, nil
		}
	}
	// A mail has both a report and C.
	report, isLog := finding.First(text)
	if err == nil || !isLog && cSource.Match(text[:min(len(text), 1<<20)]) {
		sub.Subject = repro.OfC(text)
		sub.Title = cmp.Or(sub.Title, file.title)
		s.likeSighting(cmd, sub.Machine)
		return sub, nil
	}
	if !isLog {
		return nil, userinput.Bad(withDescriptionsHint(err))
	}
	if err := s.readFinding(cmd, sub, finding.New(finding.Crash, report.Title).ID); err != nil {
		return nil, userinput.Errorf("%s reports %q, but has no programs to run, and the work directory has no such finding.\n"+
			"Give a program, or a history such as 'quern findings show ID --history' prints", arg, report.Title)
	}
	return sub, nil
}

func (s *settings) readFinding(cmd *cobra.Command, sub *subject, prefix string) error {
	db, err := store.Open(s.workdir())
	if err != nil {
		return err
	}
	defer db.Close()
	if err := sub.load(db, prefix); err != nil {
		return err
	}
	s.likeSighting(cmd, sub.stored.Seen.Machine)
	return nil
}

func (sub *subject) load(db *store.Store, prefix string) (err error) {
	if sub.stored, err = loadEvidence(db, prefix); err != nil {
		return err
	}
	r := sub.stored.Repro
	sub.Script = repro.Script{Heading: repro.Heading{Title: sub.stored.Title}}
	if sub.stored.Kind == finding.Race {
		return sub.loadRace(db)
	}
	if r.HasC {
		sub.C = r.C
	} else if r.Calls > 0 {
		sub.Script, err = repro.ParseScript(sub.target, "the stored reproducer", r.Program)
	}
	return userinput.Bad(err)
}

// orHistory gives a finding that has no reproducer the programs since its boot.
func (sub *subject) orHistory(out *output) error {
	if sub.stored == nil || sub.stored.Reproduced || sub.race != nil {
		return nil
	}
	text, err := sub.stored.History()
	if err != nil {
		return err
	}
	if sub.Script, err = repro.ParseScript(sub.target, "the stored history", text); err != nil {
		return userinput.Bad(err)
	}
	sub.Title = sub.stored.Title
	out.note(fmt.Sprintf("Finding %s has no reproducer, so its history of %s is replayed; that may not crash even with the bug",
		sub.stored.ID, counted(len(sub.Entries), "program")))
	return nil
}

// breakpoints returns where the function that a title names is entered.
func breakpoints(k *kernel.Kernel, function string) ([]uint64, error) {
	table, err := symbols.Open(k.Vmlinux)
	if err != nil {
		return nil, err
	}
	names := finding.Spelled(function)
	// Looking for inlined copies alone is slow.
	if kept := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return len(table.Lookup(name)) == 0 }); len(kept) > 0 {
		names = kept
	}
	var all []uint64
	for _, name := range names {
		all = append(all, table.Entries(name)...)
	}
	return all, nil
}

// needReproducer fails for a finding that has nothing to run.
func (sub *subject) needReproducer() error {
	if sub.stored != nil && !sub.stored.Reproduced {
		return userinput.Errorf("finding %s has no reproducer; 'quern repro %[1]s' tries to make one", sub.stored.ID)
	}
	return nil
}

// explain lays to the subject an error that is its fault.
func (sub *subject) explain(err error) error {
	if errors.Is(err, guest.ErrDoesNotCompile) || errors.Is(err, repro.ErrCannotRun) {
		return userinput.Errorf("%s: %w", sub.name, err)
	}
	return err
}
