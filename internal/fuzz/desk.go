package fuzz

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/store"
)

const hookTimeout = time.Minute

// Hook is a command of the user's for each new finding.
type Hook struct {
	// Command is for sh. It may be empty.
	Command string
	Workdir string
	Output  io.Writer
}

// Run gives the finding in the environment and on standard input, so that no text of the guest's is
// ever part of the command.
func (h Hook) Run(f finding.Finding, report string) error {
	// A finding that is stored is announced, even if Quern is stopping.
	ctx, cancel := context.WithTimeout(context.Background(), hookTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", h.Command)
	cmd.Env = append(os.Environ(), model.KeyVariable+"=", config.TokenVariable+"=", config.ClusterTokenVariable+"=",
		"QUERN_ID="+f.ID, "QUERN_KIND="+string(f.Kind), "QUERN_TITLE="+f.Title, "QUERN_WORKDIR="+h.Workdir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(report), h.Output, h.Output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// What it leaves running in the background may hold the pipes open.
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("it was killed after %v", hookTimeout)
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return nil
	}
	return err
}

// Desk symbolizes findings and runs the hook, one at a time, while the VMs go on.
type Desk struct {
	Store   *store.Store
	Kernel  *kernel.Kernel
	Modules []kernel.Module
	Hook    Hook
	Note    func(string)
	// Campaign, if set, has the counts that say how rare a finding's code is.
	Campaign *campaign.Campaign

	tasks sync.WaitGroup
	mu    sync.Mutex
}

// Take starts on a finding that has been stored.
func (d *Desk) Take(f finding.Finding, report finding.Report, isNew bool) {
	d.tasks.Go(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		text, err := d.explain(f, report, isNew)
		if err != nil {
			d.Note(fmt.Sprintf("Finding %s is not symbolized: %v", f.ID, err))
		}
		if !isNew || d.Hook.Command == "" {
			return
		}
		if err := d.Hook.Run(f, text); err != nil {
			d.Note(fmt.Sprintf("The command for finding %s failed: %v", f.ID, err))
		}
	})
}

// explain returns the best text of the report that there is, also with an error.
func (d *Desk) explain(f finding.Finding, report finding.Report, isNew bool) (text string, err error) {
	// That of a race has its lines already.
	if report.Text == "" || f.Kind == finding.Race {
		return report.Text, nil
	}
	// It is not kept: the debug information is larger than all the rest of a campaign, and new findings are rare.
	defer debug.FreeOSMemory()
	explainer, err := explain.Open(d.Kernel, d.Modules...)
	if err != nil {
		return report.Text, err
	}
	explanation, err := Explain(explainer, f.Kind, report)
	if err != nil {
		return report.Text, err
	}
	err = d.Store.SetExplanation(f.ID, store.Kernel{BuildID: d.Kernel.BuildID}.With(d.Modules).BuildID, explanation)
	if err == nil && isNew && d.Campaign != nil && explanation.Line > 0 {
		debug.FreeOSMemory()
		err = d.rate(f.ID, explanation.File, explanation.Line)
	}
	return explanation.Report, err
}

// Explain symbolizes the report of a crash. Any other is of the eBPF verifier, and gets only its maintainers.
func Explain(explainer *explain.Explainer, kind finding.Kind, report finding.Report) (explain.Explanation, error) {
	if kind == finding.Crash {
		return explainer.Explain(report)
	}
	return explainer.About(hunt.VerifierFile, report.Text), nil
}

// rate stores how rare the blamed line was. The run that crashed is not among the counts.
func (d *Desk) rate(id, file string, line int) error {
	source, err := focus.Open(d.Kernel, d.Modules)
	if err != nil {
		return nil //nolint:nilerr // the line is from the report's own text, and the explanation says what the kernel lacks
	}
	blamed, census := source.Blame(file, line), d.Campaign.Census()
	if blamed == nil {
		return nil
	}
	count, before := blamed.Count(census)
	return d.Store.SetRarity(id, store.Rarity{Count: count, Before: before, Percentile: census.Rank(d.Campaign.Covered()).Percentile(count)})
}

// Wait returns when all that was taken is done.
func (d *Desk) Wait() { d.tasks.Wait() }
