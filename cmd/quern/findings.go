package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/job"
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
		Example: "  quern findings\n  quern findings --workdir ~/fuzz/linux --json\n  quern findings show 3f9a",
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
	cmd.AddCommand(newFindingsShow(out))
	return cmd
}

func (l findingList) writeText(w io.Writer) {
	if len(l.Findings) == 0 {
		fmt.Fprintln(w, "No findings")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tKIND\tCOUNT\tLAST SEEN\tTITLE")
	for _, f := range l.Findings {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", f.ID, f.Kind, f.Count, f.LastSeen.Format(time.DateTime), f.Title)
	}
	_ = table.Flush() // as unchecked as the other prints
}

type shownFinding struct {
	store.Finding
	Kernel  store.Kernel `json:"kernel"`
	Program string       `json:"program"`
	Log     string       `json:"log"`
	History string       `json:"history,omitempty"`
}

func newFindingsShow(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a finding's console log, and the program that was running",
		Long:    "Show a finding's console log, and the program that was running. The start of an id is enough.",
		Example: "  quern findings show 3f9a\n  quern findings show 3f9a --history > since-boot.txt",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	history := cmd.Flags().Bool("history", false, "show instead every program that the VM ran since it booted")
	cmd.RunE = s.withStore(func(_ *cobra.Command, args []string, db *store.Store) error {
		f, err := db.Finding(args[0])
		if err != nil {
			return err
		}
		sighting, kernel, err := db.BestSighting(f.ID)
		if err != nil {
			return err
		}
		shown := shownFinding{Finding: f, Kernel: kernel, Program: string(sighting.Program), Log: string(sighting.Log)}
		if *history {
			var text strings.Builder
			if err := job.UnpackHistory(&text, sighting.History); err != nil {
				return fmt.Errorf("the history of finding %s: %w", f.ID, err)
			}
			shown.History = text.String()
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
	fmt.Fprintf(w, "%s\n\nid      %s\nseen    %s, first %s, last %s\nkernel  Linux %s, %s\n", f.Title, f.ID,
		counted(f.Count, "time"), f.FirstSeen.Format(time.DateTime), f.LastSeen.Format(time.DateTime), f.Kernel.Release, f.Kernel.Dir)
	if f.Program != "" {
		fmt.Fprintf(w, "\nThe program that was running:\n\n%s", f.Program)
	}
	fmt.Fprintf(w, "\nThe console:\n\n%s", vm.Printable(f.Log))
}
