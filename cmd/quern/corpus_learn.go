package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/learn"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

type learnResult struct {
	Path string `json:"path"`
	// Programs are those that were used, and Unreadable ones do not fit the descriptions.
	Programs   int                `json:"programs"`
	Unreadable int                `json:"unreadable"`
	Pairs      int                `json:"pairs"`
	Mutations  int                `json:"mutations"`
	Fitted     bool               `json:"fitted"`
	Mutators   map[string]float64 `json:"mutators"`
	Fields     int                `json:"fields"`
}

func newCorpusLearn(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn",
		Short: "Fit the weights of mutators to the inputs",
		Long: "Split the inputs in two, find the shortest mutations that lead from one half's calls and programs to the other's,\n" +
			"and write weights that favour those. The next campaign in the work directory loads them; others take --weights.",
		Example: "  quern corpus learn\n  quern corpus learn --workdir ~/fuzz/linux --out linux.weights.toml",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	path := cmd.Flags().String("out", "", "write the weights to `FILE` (default "+learn.FileName+" in the work directory)")
	force := cmd.Flags().Bool("force", false, "replace a file that exists")
	cmd.RunE = s.withStore(func(_ *cobra.Command, _ []string, db *store.Store) error {
		result := learnResult{Path: cmp.Or(*path, filepath.Join(s.workdir(), learn.FileName))}
		if _, err := os.Stat(result.Path); strings.HasPrefix(filepath.Base(result.Path), store.File) {
			return userinput.Errorf("%s is a name of Quern's own store; name another file", result.Path)
		} else if err == nil && !*force {
			return userinput.Errorf("%s exists; replace it with --force, or name another with --out", result.Path)
		}
		target, err := loadTarget(s.Descriptions)
		if err != nil {
			return err
		}
		programs, err := result.read(db, target)
		if err != nil {
			return err
		}
		report := learn.Fit(target, programs)
		if err := os.WriteFile(result.Path, report.File.Text(), 0o644); err != nil {
			return userinput.Bad(err)
		}
		result.Pairs, result.Mutations, result.Fitted = report.Pairs, report.Mutations, report.Fitted()
		if result.Mutators, result.Fields = report.File.Mutators, len(report.File.Fields); result.Unreadable > 0 {
			out.note(fmt.Sprintf("Left out %s that the descriptions do not fit; --descriptions names others", counted(result.Unreadable, "input")))
		}
		if !result.Fitted {
			out.note(fmt.Sprintf("The corpus is too small to learn from, with %s of like calls where %d are needed; these are the defaults",
				counted(result.Pairs, "pair"), learn.MinPairs))
		}
		return out.print(result)
	})
	return cmd
}

// read returns a sample of the inputs.
func (r *learnResult) read(db *store.Store, target *syzlang.Target) (programs []learn.Input, err error) {
	past, err := db.Past(store.Fuzz)
	if err != nil {
		return nil, err
	}
	corpus, err := db.Corpus(store.Fuzz, "")
	if err != nil {
		return nil, err
	}
	observed, err := db.Observed(store.Fuzz, past.Kernel.BuildID)
	for i := 0; i < len(corpus.Inputs); i += 1 + len(corpus.Inputs)/learn.MaxInputs {
		in := corpus.Inputs[i]
		if p, _, err := prog.Salvage(target, "", in.Text); err == nil && len(p.Calls) > 0 {
			r.Programs, programs = r.Programs+1, append(programs, learn.Input{Prog: p, KeptFor: observed[in.Hash].Openers(len(p.Calls))})
		} else {
			r.Unreadable++
		}
	}
	return programs, err
}

func (r learnResult) writeText(w io.Writer) {
	if !r.Fitted {
		fmt.Fprintf(w, "Wrote the default weights to %s\n", r.Path)
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MUTATOR\tDEFAULT\tFITTED")
	for _, m := range mutate.Mutators() {
		if fitted := r.Mutators[m.String()]; fitted != m.DefaultWeight() {
			fmt.Fprintf(table, "%s\t%v\t%v\n", m, m.DefaultWeight(), fitted)
		}
	}
	_ = table.Flush() // as unchecked as the other prints
	fmt.Fprintf(w, "\nIn %s, %d calls have a like one in the other half, %.1f mutations away on average.\nWrote these weights, and those of %s, to %s\n",
		counted(r.Programs, "input"), r.Pairs, share(float64(r.Mutations), float64(r.Pairs)), counted(r.Fields, "field"), r.Path)
}
