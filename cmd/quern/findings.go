package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

type findingList struct {
	Findings []store.Finding `json:"findings"`
}

func newFindings(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "findings",
		Short:   "List what campaigns have found",
		Example: "  quern findings\n  quern findings --workdir ~/fuzz/linux --json\n  quern findings show 3f9a\n  quern findings export 3f9a",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	cmd.RunE = s.withStore(func(_ *cobra.Command, _ []string, db *store.Store) error {
		all, err := db.Findings()
		if err != nil {
			return err
		}
		return out.print(findingList{all})
	})
	cmd.AddCommand(newFindingsShow(out), newFindingsExport(out), newFindingsMark(out))
	return cmd
}

func (l findingList) writeText(w io.Writer) {
	if len(l.Findings) == 0 {
		fmt.Fprintln(w, "No findings")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tKIND\tCOUNT\tLAST SEEN\tREPRODUCER\tTITLE")
	for _, f := range l.Findings {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s%s%s\n", f.ID, f.Kind, f.Count, f.LastSeen.Format(time.DateTime),
			summarizeReproduction(f.Reproduction), f.Title, garbledMark(f.Garbled), harmMark(f.Harm)+userMark(f.Mark))
	}
	_ = table.Flush() // as unchecked as the other prints
	for _, f := range l.Findings {
		if f.Reproduction.State == store.Running {
			fmt.Fprintf(w, "Reproducing %s: %s\n", f.ID, f.Reproduction.Detail)
		}
	}
}

func userMark(m store.Mark) string {
	if m == store.Unmarked {
		return ""
	}
	return " [" + string(m) + "]"
}

func newFindingsMark(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "mark ID known|fixed|open",
		Short:   "Say that a finding has been dealt with",
		Long:    "The dashboard lists only the open findings at first. One that is fixed and is then seen on another build is marked as returned.",
		Example: "  quern findings mark 3f9a known",
		Args:    cobra.ExactArgs(2),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	cmd.RunE = s.withStore(func(_ *cobra.Command, args []string, db *store.Store) error {
		f, err := db.Finding(args[0])
		if err != nil {
			return err
		}
		f.Mark = store.Mark(args[1])
		if err := db.SetMark(f.ID, f.Mark); err != nil {
			return err
		}
		return out.print(findingList{[]store.Finding{f}})
	})
	return cmd
}

type shownFinding struct {
	store.Finding
	explain.Explanation
	// Flaw says what is missing from a garbled report.
	Flaw    string        `json:"flaw,omitempty"`
	Kernel  store.Kernel  `json:"kernel"`
	Machine store.Machine `json:"machine"`
	// Program is the one that was running.
	Program     string `json:"program"`
	Reproducer  string `json:"reproducer"`
	CReproducer string `json:"c_reproducer"`
	Log         string `json:"log"`
	History     string `json:"history,omitempty"`

	// Race is set for one.
	Race *finding.RaceReport `json:"race,omitempty"`

	onlyLog bool
}

func newFindingsShow(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a finding's report and reproducers",
		Long:    "Show a finding's symbolized report, whom it concerns, and its reproducers. The start of an id is enough.",
		Example: "  quern findings show 3f9a\n  quern findings show 3f9a --history > since-boot.txt",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	history := cmd.Flags().Bool("history", false, "show instead every program that the VM ran since it booted")
	log := cmd.Flags().Bool("log", false, "show instead the console as it was")
	cmd.MarkFlagsMutuallyExclusive("history", "log")
	cmd.RunE = s.withStore(func(_ *cobra.Command, args []string, db *store.Store) error {
		e, err := loadEvidence(db, args[0])
		if err != nil {
			return err
		}
		shown := shownFinding{
			Finding: e.Finding, Flaw: e.Seen.Report.Garbled, Kernel: e.Seen.Kernel, Machine: e.Seen.Machine, Program: string(e.Seen.Program),
			Reproducer: string(e.Repro.Program), CReproducer: string(e.Repro.C), Log: string(e.Seen.Log), Race: e.Race, onlyLog: *log,
		}
		if shown.Explanation, err = e.explain(db); err != nil {
			return err
		}
		if *history {
			text, err := e.History()
			if err != nil {
				return err
			}
			shown.History = string(text)
		}
		return out.print(shown)
	})
	return cmd
}

func (f shownFinding) writeText(w io.Writer) {
	if f.History != "" {
		fmt.Fprint(w, f.History)
		return
	}
	if f.onlyLog {
		fmt.Fprint(w, vm.Printable(f.Log))
		return
	}
	fmt.Fprintf(w, "%s\n\n", f.Title)
	writeField(w, "id", f.ID)
	writeField(w, "seen", fmt.Sprintf("%s, first %s, last %s", counted(f.Count, "time"), f.FirstSeen.Format(time.DateTime), f.LastSeen.Format(time.DateTime)))
	if f.Mark != store.Unmarked {
		writeField(w, "mark", string(f.Mark))
	}
	writeField(w, "garbled", f.Flaw)
	writeField(w, "kernel", fmt.Sprintf("Linux %s, %s", f.Kernel.Release, f.Kernel.Dir))
	writeField(w, "cmdline", f.Machine.Cmdline)
	writeField(w, "module", moduleNames(f.Machine.Modules)...)
	writeField(w, "device", f.Machine.Devices...)
	for _, v := range f.Machine.Volumes {
		writeField(w, "volume", v.Type)
	}
	writeField(w, "disk", f.Machine.Disk)
	writeField(w, "sandbox", string(f.Machine.Sandbox))
	writeExplanation(w, f.Explanation)
	writeField(w, "rarity", describeRarity(f.Rarity))
	writeField(w, "reproducer", describe(f.Finding, f.CReproducer))
	writeField(w, "harm", string(f.Harm))
	section := func(heading, text string) {
		if text != "" {
			fmt.Fprintf(w, "\n%s:\n\n%s\n", heading, strings.TrimRight(vm.Printable(text), "\n"))
		}
	}
	section("The source", f.Source)
	section("The report", f.Report)
	if f.Report == "" {
		section("The console", f.Log)
	}
	if f.Reproducer == "" {
		section("The program that was running", f.Program)
	}
	if f.Kind == finding.Crash || f.Kind == finding.Race {
		section("The reproducer", f.Reproducer)
	}
	section("The same in C", f.CReproducer)
}

func describeRarity(r *store.Rarity) string {
	if r == nil {
		return ""
	}
	what := "its line"
	if r.Before {
		what = "no other program reached its line; the block before it"
	} else if r.Inputs == 0 {
		return "no other program reached its line"
	}
	return fmt.Sprintf("%s had %s and %s, and %.1f%% of the blocks were rarer", what, counted(int(r.Inputs), "input"), counted(int(r.Hits), "hit"), r.Percentile)
}

func writeField(w io.Writer, name string, values ...string) {
	for _, value := range values {
		if value != "" {
			fmt.Fprintf(w, "  %-10s  %s\n", name, value)
		}
	}
}

func writeExplanation(w io.Writer, x explain.Explanation) {
	place := x.File
	if x.Line > 0 {
		place = fmt.Sprintf("%s:%d", x.File, x.Line)
	}
	writeField(w, "file", place)
	writeField(w, "subsystem", x.Subsystem)
	writeField(w, "maintainer", x.Maintainers...)
	writeField(w, "list", x.Lists...)
	writeField(w, "note", x.Notes...)
}
