package peer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/bench"
)

// The table has this many directories. The JSON has all.
const directoriesShown = 15

// save writes the table, the plot, the overlap by function and the JSON to files whose names start with stem.
func (r *Result) save(stem string) error {
	if len(r.quern) == 0 {
		stem += "-peer-alone" // so as not to replace a comparison
	}
	r.Files = []string{stem + ".txt", stem + ".svg", stem + ".tsv", stem + ".json"}
	var table, plot, functions bytes.Buffer
	r.WriteTable(&table)
	r.writeFunctions(&functions)
	return errors.Join(r.writePlot(&plot), renameio.WriteFile(r.Files[0], table.Bytes(), 0o644), renameio.WriteFile(r.Files[1], plot.Bytes(), 0o644),
		renameio.WriteFile(r.Files[2], functions.Bytes(), 0o644), writeJSON(r.Files[3], r))
}

// WriteTable writes the result for people.
func (r *Result) WriteTable(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	r.writeFigures(table)
	if r.Overlap != nil {
		r.writeOverlaps(table)
	}
	r.writeBugs(table)
	if c := r.Check; c != nil {
		fmt.Fprintf(table, "\nCheck: %d of Quern's programs reach %d blocks in its replay, and %d under syz-execprog (which ran %d); %d are in both.\n",
			c.Programs, c.OnlyQuern+c.Both, c.OnlyPeer+c.Both, c.Covered, c.Both)
	}
	fmt.Fprintln(table, "\nFigures are medians, with their range. Blocks are the KCOV PCs that a corpus reaches when Quern replays it,\n"+
		"each program in a fresh worker. Programs that the peer has since deleted from its corpus still count.")
	for _, warning := range r.Warnings {
		fmt.Fprintln(table, warning)
	}
	_ = table.Flush() // the caller's writer keeps the error
}

func (r *Result) writeFigures(w io.Writer) {
	fmt.Fprintf(w, "\t%s\tPEER\tRATIO\tP\nRuns\t%d of %v\t%d of %v\t\t\n", strings.ToUpper(r.Label),
		len(r.quern), clock(r.Seconds), len(r.peer), clock(r.PeerSeconds))
	line := func(name string, row Row, digits int) {
		ratio, p := "-", "-"
		if row.Ratio > 0 {
			ratio = fmt.Sprintf("%.2f", row.Ratio)
		}
		if row.P != nil {
			p = fmt.Sprintf("%.3f", *row.P)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", name, spreadText(row.Quern, digits), spreadText(row.Peer, digits), ratio, p)
	}
	line(fmt.Sprintf("Blocks after %v", clock(r.Seconds)), r.Blocks, 0)
	line("  by its own count", r.Reported, 0)
	if r.PeerSeconds > r.Seconds {
		line("Blocks at the end", r.FinalBlocks, 0)
		line("  by its own count", r.FinalReported, 0)
	}
	line(fmt.Sprintf("Blocks after %.0f programs", r.EqualPrograms), r.BlocksAtEqualPrograms, 0)
	line("Programs a second", r.ProgramsPerSecond, 1)
	line("Calls a second", r.CallsPerSecond, 1)
	line(fmt.Sprintf("Bugs after %v", clock(r.Seconds)), r.BugCount, 1)
	line("Percent of the core", r.CorePercent, 0)
	if r.CatchUp == nil {
		return
	}
	goal := fmt.Sprintf("the peer's %.0f blocks of %v", r.FinalBlocks.Peer.Median, clock(r.PeerSeconds))
	switch r.CaughtUp {
	case 0:
		fmt.Fprintf(w, "\nQuern did not reach %s.\n", goal)
	case len(r.quern):
		fmt.Fprintf(w, "\nQuern reached %s in %s seconds.\n", goal, spreadText(r.CatchUp, 0))
	default:
		fmt.Fprintf(w, "\nQuern reached %s in %d of %d runs: in %s seconds, if the others count whole.\n", goal, r.CaughtUp, len(r.quern), spreadText(r.CatchUp, 0))
	}
}

func spreadText(s *bench.Spread, digits int) string {
	switch {
	case s == nil:
		return "-"
	case len(s.Values) == 1:
		return fmt.Sprintf("%.*f", digits, s.Median)
	}
	return fmt.Sprintf("%.*f (%.*f-%.*f)", digits, s.Median, digits, s.Min, digits, s.Max)
}

func (r *Result) writeOverlaps(w io.Writer) {
	line := func(name string, o Overlap) {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", name, o.OnlyQuern, o.Both, o.OnlyPeer)
	}
	fmt.Fprintln(w, "\nOVERLAP\tONLY QUERN\tBOTH\tONLY PEER")
	line("Bugs at the end", r.BugOverlap)
	if r.PeerSeconds > r.Seconds {
		line(fmt.Sprintf("Blocks after %v", clock(r.Seconds)), *r.Overlap)
	}
	line("Blocks at the end", *r.FinalOverlap)
	for _, d := range r.Directories[:min(len(r.Directories), directoriesShown)] {
		line("  "+d.Path, d.Overlap)
	}
}

func (r *Result) writeBugs(w io.Writer) {
	if len(r.Bugs) == 0 {
		return
	}
	cell := func(f Finds, runs int) string {
		if f.Runs == 0 {
			return "-"
		}
		return fmt.Sprintf("%d of %d, %v", f.Runs, runs, clock(f.Seconds))
	}
	fmt.Fprintln(w, "\nQUERN\tPEER\tBUG")
	for _, b := range r.Bugs {
		if b.Planted != "" {
			b.Title = fmt.Sprintf("planted %s: %s", b.Planted, b.Title)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", cell(b.Quern, len(r.quern)), cell(b.Peer, len(r.peer)), b.Title)
	}
}
