package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"text/tabwriter"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
)

// fuzzProgress tells the user what a campaign is doing.
type fuzzProgress struct {
	out     *output
	verbose bool
	choice  atomic.Pointer[calls.Choice]
	reproProgress
}

func (p *fuzzProgress) Note(text string) { p.out.note(text) }

func (p *fuzzProgress) Began(c *calls.Choice) {
	p.choice.Store(c)
	line := counted(len(c.Enabled), "call") + " enabled"
	if len(c.Added) > 0 {
		line += fmt.Sprintf(", %d of them to make resources for the others", len(c.Added))
	}
	if len(c.Dropped) > 0 {
		line += fmt.Sprintf("; %d dropped", len(c.Dropped))
	}
	if !p.verbose && len(c.Added)+len(c.Dropped) > 0 {
		line += " (--verbose lists them)"
	}
	p.out.note(line)
	if !p.verbose {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(c.Added)) {
		p.out.note(fmt.Sprintf("Added %s: it makes %s", name, c.Added[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Dropped)) {
		p.out.note(fmt.Sprintf("Dropped %s: %s", name, c.Dropped[name]))
	}
}

func (p *fuzzProgress) Kept(hash string, newBlocks int) {
	if p.verbose {
		p.out.note(fmt.Sprintf("New input %s: %s", hash, counted(newBlocks, "new block")))
	}
}

func (p *fuzzProgress) Reproducing(id string, progress store.Progress) {
	if p.update(id, progress) && (p.verbose || progress.State != store.Running) && progress.State != store.Waiting {
		p.out.note(fmt.Sprintf("Reproducer for %s: %s", id, describeReproduction(progress)))
	}
}

func (p *fuzzProgress) Found(f ledger.Found) {
	if f.First {
		p.out.note(announcementOf(f))
	} else if p.verbose {
		p.out.note(fmt.Sprintf("Finding %s again", f.ID))
	}
}

type fuzzResult struct {
	campaign.Stats
	summary
	// Base is by the id of a finding.
	Base  map[string]onBase `json:"base,omitempty"`
	Boost *boost.Stats      `json:"boost,omitempty"`
	Focus *focusResult      `json:"focus,omitempty"`
	// ReproSeconds is the VM time that reproductions took.
	ReproSeconds float64 `json:"repro_seconds"`
	// Startup is the time from the command to the end of the first program.
	Startup      float64           `json:"startup_seconds"`
	EnabledCalls int               `json:"enabled_calls"`
	DroppedCalls map[string]string `json:"dropped_calls"`

	verbose bool
}

// newFindings counts those that the base kernel is not known to have.
func (r *fuzzResult) newFindings() int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f store.Finding) bool { return r.Base[f.ID].Has }))
}

func (r *fuzzResult) addChoice(c *calls.Choice) {
	r.DroppedCalls = map[string]string{}
	if c != nil {
		r.EnabledCalls, r.DroppedCalls = len(c.Enabled), c.Dropped
	}
}

func (r *fuzzResult) writeYields(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nORIGIN\tPROGRAMS\tKEPT\tNEW BLOCKS\tGUEST TIME")
	for _, name := range slices.Sorted(maps.Keys(r.Origins)) {
		y := r.Origins[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%v\n", name, y.Programs, y.Kept, y.Blocks, wholeSeconds(y.Seconds))
	}
	fmt.Fprintln(table, "\nMUTATOR\tTRIES\tHITS\tNEW BLOCKS\tGUEST TIME\tWEIGHT")
	for _, m := range mutate.Mutators() {
		if y, tried := r.Mutators[m.String()]; tried {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%v\t%.3g\n", m, y.Tries, y.Hits, y.Blocks, wholeSeconds(y.Seconds), y.Weight)
		}
	}
	_ = table.Flush() // as unchecked as the other prints
}

func (r *fuzzResult) writeFocus(w io.Writer) {
	const maxLines = 200
	if fmt.Fprintf(w, "  focus     %s\n\n", r.Focus.summary()); r.Focus.Judged() <= maxLines {
		r.Focus.writeLines(w)
		return
	}
	r.Focus.writeFiles(w)
	fmt.Fprintln(w, "\nSee each line with 'quern cover' and the same --focus")
}

func (r *fuzzResult) writeText(w io.Writer) {
	programs, calls := float64(r.Programs), float64(r.Calls)
	fmt.Fprintf(w, "Fuzzed for %v\n", wholeSeconds(r.Seconds))
	fmt.Fprintf(w, "  programs  %d, %.0f a second; %.0f%% were new inputs, and %.1f%% used up their worker\n", r.Programs,
		share(programs, r.Seconds), 100*share(float64(r.NewInputs), programs), 100*share(float64(r.Programs-r.Endings[job.Clean.String()]), programs))
	fmt.Fprintf(w, "  calls     %d, %.0f a second; %.0f%% succeeded\n", r.Calls, share(calls, r.Seconds), 100*share(float64(r.Succeeded), calls))
	fmt.Fprintf(w, "  corpus    %s that reach %s\n", counted(r.Corpus, "input"), counted(r.Blocks, "block"))
	if b := r.Boost; b != nil && b.Rounds > 0 {
		fmt.Fprintf(w, "  boost     %s in %s, %.1f%% of them denied; %.0f%% of %s reached theirs\n", counted(b.Targets, "target"), counted(b.Rounds, "round"),
			100*b.DeniedShare, 100*share(float64(b.Mutants.Reached), float64(b.Mutants.Tried)), counted(int(b.Mutants.Tried), "mutant"))
	}
	r.writeFindings(w, func(f store.Finding) string {
		text := f.Title + garbledMark(f.Garbled) + "\n      reproducer: " + describeReproduction(f.Reproduction)
		if f.Rarity != nil {
			text += "\n      rarity: " + describeRarity(f.Rarity)
		}
		if base, tried := r.Base[f.ID]; tried {
			text += fmt.Sprintf("\n      the base kernel %v", base)
		}
		return text
	})
	if r.Focus != nil {
		r.writeFocus(w)
	}
	if r.verbose {
		r.writeYields(w)
	}
	r.writeNextSteps(w)
}
