package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/repro"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/syzlang"
)

// subjectFile is a file of something to run.
type subjectFile struct {
	path string
	text []byte
	// title is the crash that the files beside it report, if it is in a directory of syzkaller's crashes.
	title string
}

// readSubjectFile reads a file, or the best one of a directory in syzkaller's crashes.
func readSubjectFile(cmd *cobra.Command, path string) (f subjectFile, err error) {
	f.path = path
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		crash, err := syzcompat.OpenCrash(path)
		if err != nil {
			return f, err
		}
		cmd.PrintErrln("Using " + crash.File)
		f.path, f.title = crash.File, crash.Title
		// Quern's own title for the report is the one that it would give the crash again.
		if text, err := userinput.ReadText(crash.Report, maxSubject); err == nil {
			if report, found := finding.First(text); found {
				f.title = report.Title
			}
		}
	}
	f.text, err = userinput.ReadText(f.path, maxSubject)
	return f, err
}

// syzkallerScript reads an execution log or a reproducer with options. It returns nil for any other file.
func (s *settings) syzkallerScript(cmd *cobra.Command, target *syzlang.Target, f subjectFile) (*repro.Script, error) {
	var read *syzcompat.Script
	var err error
	switch {
	case syzcompat.IsReproducer(f.text):
		read, err = syzcompat.ParseReproducer(target, f.path, f.text)
	case syzcompat.IsLog(f.text):
		read, err = syzcompat.ParseLog(target, f.path, f.text, wire.CanRun)
		if report, found := finding.First(f.text); found {
			f.title = report.Title
		}
	default:
		return nil, nil
	}
	if err != nil {
		return nil, userinput.Bad(withDescriptionsHint(err))
	}
	script := &repro.Script{Heading: repro.Heading{Title: f.title, Machine: store.Machine{Sandbox: read.Sandbox}}, Repeat: read.Repeat}
	for _, p := range read.Programs {
		if err = new(wire.Encoded).Encode(&job.Job{Prog: p.Prog}, wire.Limits{CPUs: 1}); err != nil {
			err = fmt.Errorf("%s:%d: %w", f.path, p.Line, err)
			read.Notes = append(read.Notes, "A program is left out: "+err.Error())
			continue
		}
		script.Entries = append(script.Entries, job.Entry{Options: job.Job{Origin: "syzkaller"}, Text: p.Text(), Name: f.path, Line: p.Line})
	}
	if len(script.Entries) == 0 {
		return nil, userinput.Bad(err)
	}
	for _, note := range read.Notes {
		cmd.PrintErrln(note)
	}
	if script.Title != "" {
		cmd.PrintErrf("The crash to look for: %q\n", script.Title)
	}
	s.likeSighting(cmd, script.Machine)
	return script, nil
}

// Provoke is that of repro.Subject, and says so if another crash comes than the subject's file reports.
func (sub *subject) Provoke(ctx context.Context, lab repro.Lab, t *syzlang.Target, note func(string)) (*job.Outage, error) {
	o, err := sub.Subject.Provoke(ctx, lab, t, note)
	if o != nil && sub.Title != "" {
		if report, _ := finding.OfOutage(o); report.Title != sub.Title {
			note(fmt.Sprintf("%s reports %q, but another crash came, and that is reproduced", sub.name, sub.Title))
		}
	}
	return o, err
}
