package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/syzlang"
)

type importResult struct {
	// Programs are those of the sources that are now stored, and Added those of them that were not before.
	Programs int `json:"programs"`
	Added    int `json:"added"`
	Repaired int `json:"repaired"`
	// Unknown programs are stored, and wait for descriptions of their calls.
	Unknown int `json:"unknown"`
	Skipped int `json:"skipped"`
	// Lost records of a corpus.db are cut or damaged.
	Lost      int `json:"lost"`
	LostBytes int `json:"lost_bytes"`
	// Problems name what was skipped or lost.
	Problems []string `json:"problems"`
}

func newCorpusImport(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import SOURCE...",
		Short: "Add the programs of a corpus.db or a folder",
		Long: "Add programs to the corpus, for the next campaign to triage. A source is syzkaller's corpus.db or work directory,\n" +
			"a program, or a folder of programs, and is never changed. Outdated programs are repaired, bad ones are named and\n" +
			"skipped, and a damaged corpus.db gives the records that are intact.",
		Example: "  quern corpus import --descriptions ~/syzkaller/sys/linux ~/syzkaller/workdir/corpus.db\n  quern corpus import seeds/ one.syz",
		Args:    cobra.MinimumNArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	verbose := cmd.Flags().BoolP("verbose", "v", false, "name every program that is repaired, unknown, skipped or lost, not only the first few")
	cmd.RunE = func(_ *cobra.Command, sources []string) error {
		if err := checkSources(sources, s.workdir()); err != nil {
			return err
		}
		target, err := loadTarget(s.Descriptions)
		if err != nil {
			return err
		}
		read, err := syzcompat.ReadSources(target, sources)
		if err != nil {
			return err
		}
		if noteImport(out, read, *verbose); len(read.Programs) == 0 && len(read.Skipped)+len(read.Damage) > 0 {
			return userinput.Errorf("nothing was imported: %w", append(read.Skipped, read.Damage...)[0])
		}
		db, err := store.Create(s.workdir())
		if err != nil {
			return err
		}
		defer db.Close()
		result, err := storeImport(db, read)
		if err != nil {
			return err
		}
		return out.print(result)
	}
	return cmd
}

func checkSources(sources []string, workdir string) error {
	work, workErr := os.Stat(workdir)
	for _, source := range sources {
		if info, err := os.Stat(source); err == nil && workErr == nil && os.SameFile(info, work) {
			return userinput.Errorf("%s is both a source and the work directory, and a source is never changed; give another --workdir", source)
		}
		_, ours := os.Stat(filepath.Join(source, store.File))
		_, theirs := os.Stat(filepath.Join(source, syzcompat.CorpusFile))
		if ours == nil && theirs != nil || filepath.Base(source) == store.File {
			return userinput.Errorf("%s is Quern's own store; 'quern corpus export' writes its programs for an import", source)
		}
	}
	return nil
}

func noteImport(out *output, read *syzcompat.Import, all bool) {
	name := func(what string, problems []error, most int) {
		if all {
			most = len(problems)
		}
		for _, err := range problems[:min(len(problems), most)] {
			out.note(what + ": " + vm.Printable(err.Error()))
		}
		if len(problems) > most {
			out.note(fmt.Sprintf("%s: %d more; 'quern corpus import --verbose' names them", what, len(problems)-most))
		}
	}
	name("Lost", read.Damage, 20)
	name("Skipped", read.Skipped, 20)
	if !read.OtherDescriptions {
		name("Repaired", read.Outdated, 3)
	}
	name("Unknown", read.Unknown, 3)
	if read.OtherDescriptions {
		out.note("The descriptions lack the calls of many programs: did you forget --descriptions SYZKALLER/sys/linux?\n" +
			"All are stored as they are, and a campaign that has their descriptions will use them.")
	} else if len(read.Unknown) > 0 {
		out.note("A program with an unknown call is stored as it is, for a campaign whose --descriptions have that call.")
	}
}

func storeImport(db *store.Store, read *syzcompat.Import) (*importResult, error) {
	result := &importResult{
		Programs: len(read.Programs), Unknown: len(read.Unknown), Skipped: len(read.Skipped),
		Lost: len(read.Damage), LostBytes: read.LostBytes, Problems: []string{},
	}
	if !read.OtherDescriptions {
		result.Repaired = len(read.Outdated)
	}
	for _, err := range append(read.Damage, read.Skipped...) {
		result.Problems = append(result.Problems, err.Error())
	}
	var err error
	result.Added, err = db.Import(store.Fuzz, read.Programs, time.Now())
	return result, err
}

func (r *importResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "Imported %s, %d of them new\n", counted(r.Programs, "program"), r.Added)
	if r.Repaired > 0 {
		fmt.Fprintf(w, "  repaired  %d\n", r.Repaired)
	}
	if r.Unknown > 0 {
		fmt.Fprintf(w, "  unknown   %d, which wait for descriptions of their calls\n", r.Unknown)
	}
	if r.Skipped > 0 {
		fmt.Fprintf(w, "  skipped   %d\n", r.Skipped)
	}
	if r.Lost > 0 {
		fmt.Fprintf(w, "  lost      at least %s, in %s\n", counted(r.Lost, "record"), counted(r.LostBytes, "damaged byte"))
	}
}

// importManagerCorpus gives a campaign the corpus of the manager whose configuration it has.
func (s *settings) importManagerCorpus(out *output, target *syzlang.Target, db *store.Store) error {
	if _, err := os.Stat(s.ManagerCorpus); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	out.note("Reading " + s.ManagerCorpus)
	read, err := syzcompat.ReadSources(target, []string{s.ManagerCorpus})
	if err != nil {
		return err
	}
	noteImport(out, read, false)
	result, err := storeImport(db, read)
	if err == nil {
		result.writeText(out)
	}
	return err
}
