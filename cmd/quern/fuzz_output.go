package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
)

// fuzzProgress tells the user what a campaign is doing.
type fuzzProgress struct {
	out     *output
	verbose bool
	choice  atomic.Pointer[calls.Choice]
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

func (p *fuzzProgress) Found(f finding.Finding, first bool) {
	if first {
		p.out.note(fmt.Sprintf("Finding %s: %s", f.ID, f.Title))
	} else if p.verbose {
		p.out.note(fmt.Sprintf("Finding %s again", f.ID))
	}
}

// showStatus keeps a line up to date on a terminal, and elsewhere prints one now and then.
func (p *fuzzProgress) showStatus(stats func() campaign.Stats) (stop func()) {
	every, show := 10*time.Second, p.out.note
	if p.out.onTerminal() {
		every, show = time.Second, p.out.showStatus
	}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		var last campaign.Stats
		for ticks := time.Tick(every); ; {
			select {
			case <-ticks:
				now := stats()
				show(statusLine(last, now))
				last = now
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		running.Wait()
		if p.out.onTerminal() {
			p.out.showStatus("")
		}
	}
}

func statusLine(last, now campaign.Stats) string {
	if now.Seconds == 0 {
		return "Booting"
	}
	return fmt.Sprintf("%v  %d programs (%.0f/s)  %d blocks  %d inputs  %s", wholeSeconds(now.Seconds), now.Programs,
		share(float64(now.Programs-last.Programs), now.Seconds-last.Seconds), now.Blocks, now.Corpus, counted(len(now.Findings), "finding"))
}

type fuzzResult struct {
	campaign.Stats
	// Startup is the time from the command to the end of the first program.
	Startup      float64           `json:"startup_seconds"`
	Seed         uint64            `json:"seed"`
	Workdir      string            `json:"workdir"`
	VMs          int               `json:"vms"`
	Accel        vm.Accel          `json:"accelerator"`
	EnabledCalls int               `json:"enabled_calls"`
	DroppedCalls map[string]string `json:"dropped_calls"`
}

func (r *fuzzResult) addChoice(c *calls.Choice) {
	r.DroppedCalls = map[string]string{}
	if c != nil {
		r.EnabledCalls, r.DroppedCalls = len(c.Enabled), c.Dropped
	}
}

func (r *fuzzResult) writeText(w io.Writer) {
	programs, calls := float64(r.Programs), float64(r.Calls)
	fmt.Fprintf(w, "Fuzzed for %v\n", wholeSeconds(r.Seconds))
	fmt.Fprintf(w, "  programs  %d, %.0f a second; %.0f%% were new inputs, and %.1f%% used up their worker\n", r.Programs,
		share(programs, r.Seconds), 100*share(float64(r.NewInputs), programs), 100*share(float64(r.Programs-r.Endings[job.Clean.String()]), programs))
	fmt.Fprintf(w, "  calls     %d, %.0f a second; %.0f%% succeeded\n", r.Calls, share(calls, r.Seconds), 100*share(float64(r.Succeeded), calls))
	fmt.Fprintf(w, "  corpus    %s that reach %s\n", counted(r.Corpus, "input"), counted(r.Blocks, "block"))
	fmt.Fprintf(w, "  reboots   %d, %d of them after a crash\n", r.Reboots, r.Crashes)
	fmt.Fprintf(w, "  findings  %d\n", len(r.Findings))
	for _, f := range r.Findings {
		fmt.Fprintf(w, "    %s  %s\n", f.ID, f.Title)
	}
	if len(r.Findings) > 0 {
		fmt.Fprintf(w, "\nSee one with: quern findings show %s --workdir %s\n", r.Findings[0].ID, shellescape.Quote(r.Workdir))
	}
}
