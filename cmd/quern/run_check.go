package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// The results of a test.
const (
	testPassed  = "passed"
	testFailed  = "failed"
	testSkipped = "skipped"
)

type checkedTests struct {
	Passed  int            `json:"passed"`
	Failed  int            `json:"failed"`
	Skipped int            `json:"skipped"`
	Tests   []*checkedTest `json:"tests"`
}

type checkedTest struct {
	File       string               `json:"file"`
	Result     string               `json:"result"`
	Reason     string               `json:"reason,omitempty"`
	Mismatches []syzcompat.Mismatch `json:"mismatches,omitempty"`

	// job is nil unless it is to be run.
	job *job.Job
}

// checkTests runs programs that state their results.
func checkTests(ctx context.Context, out *output, s *settings, paths []string, manual bool) error {
	tests, err := readTests(s, paths, manual)
	if err != nil {
		return err
	}
	if runnable := slices.DeleteFunc(slices.Clone(tests), func(t *checkedTest) bool { return t.job == nil }); len(runnable) > 0 {
		if err := runTests(ctx, out, s, runnable); err != nil {
			return err
		}
	}
	counts := map[string]int{}
	for _, t := range tests {
		counts[t.Result]++
	}
	if err := out.print(&checkedTests{counts[testPassed], counts[testFailed], counts[testSkipped], tests}); err != nil || counts[testFailed] == 0 {
		return err
	}
	return errCheckFailed
}

func readTests(s *settings, paths []string, manual bool) ([]*checkedTest, error) {
	sandbox, err := job.ParseSandbox(s.Sandbox)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	target, err := loadTarget(s.Descriptions)
	if err != nil {
		return nil, err
	}
	var tests []*checkedTest
	for _, path := range paths {
		files, err := syzcompat.Files(path)
		if err != nil {
			return nil, err
		}
		if len(files) == 0 {
			return nil, userinput.Errorf("%s holds no test programs", path)
		}
		for _, file := range files {
			tests = append(tests, readTest(target, syzcompat.Setting{Sandbox: sandbox, Manual: manual}, file))
		}
	}
	return tests, nil
}

func readTest(target *syzlang.Target, setting syzcompat.Setting, file string) *checkedTest {
	text, err := userinput.ReadText(file, prog.MaxText)
	if err != nil {
		return &checkedTest{File: file, Result: testFailed, Reason: err.Error()}
	}
	if why := setting.Excludes(text); why != "" {
		return &checkedTest{File: file, Result: testSkipped, Reason: why}
	}
	p, err := syzcompat.ParseTest(target, file, text)
	if err != nil {
		return &checkedTest{File: file, Result: testFailed, Reason: withDescriptionsHint(err).Error()}
	}
	for i, c := range p.Calls {
		if err := wire.CanRun(c.Desc); err != nil {
			return &checkedTest{File: file, Result: testSkipped, Reason: fmt.Sprintf("call %d (%s): %v", i+1, c.Desc.Name, err)}
		}
	}
	return &checkedTest{File: file, job: &job.Job{Prog: p, Isolation: job.FreshWorker, Origin: "check"}}
}

func withDescriptionsHint(err error) error {
	if errors.Is(err, prog.ErrUnknownCall) {
		return fmt.Errorf("%w; if it is syzkaller's, give --descriptions SYZKALLER/sys/linux", err)
	}
	return err
}

func runTests(ctx context.Context, out *output, s *settings, tests []*checkedTest) error {
	pool, err := s.oneVM(ctx, out)
	if err != nil {
		return err
	}
	return job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) error {
		for i, t := range tests {
			if out.onTerminal() {
				out.showStatus(fmt.Sprintf("Test %d of %d: %s", i+1, len(tests), t.File))
			}
			before := len(session.Outages())
			r, err := session.Execute(ctx, t.job)
			if err == nil {
				err = settle(ctx, session, r)
			}
			if err != nil {
				return err
			}
			t.judge(r, session.Outages()[before:])
		}
		if out.onTerminal() {
			out.showStatus("")
		}
		return nil
	})
}

func (t *checkedTest) judge(r *job.Result, outages []*job.Outage) {
	t.Result = testFailed
	if len(outages) > 0 {
		t.Reason = "the VM went down: " + finding.Excuse(outages[0])
		if f, crashed := finding.FromOutage(outages[0]); crashed {
			t.Reason = "the kernel crashed: " + f.Title
		}
		return
	}
	if r.Ending == job.Invalid {
		t.Result, t.Reason = testSkipped, r.Err.Error()
		return
	}
	switch t.Mismatches, t.Reason = syzcompat.Judge(r); {
	case t.Reason != "":
		t.Result = testSkipped
	case len(t.Mismatches) == 0:
		t.Result = testPassed
	default:
		t.Reason = t.Mismatches[0].String()
		if more := len(t.Mismatches) - 1; more > 0 {
			t.Reason += fmt.Sprintf("; and %d more", more)
		}
		if r.Ending != job.Clean && r.Ending != job.Retired {
			t.Reason += "; the program's worker: " + r.Ending.String()
		}
	}
}

func (c *checkedTests) writeText(w io.Writer) {
	// Failures come last, where they stay in sight.
	for _, result := range []string{testSkipped, testPassed, testFailed} {
		for _, t := range c.Tests {
			if t.Result == result && t.Reason == "" {
				fmt.Fprintf(w, "%-7s  %s\n", t.Result, t.File)
			} else if t.Result == result {
				fmt.Fprintf(w, "%-7s  %s: %s\n", t.Result, t.File, vm.Printable(t.Reason))
			}
		}
	}
	fmt.Fprintf(w, "\n%d passed, %d failed, %d skipped\n", c.Passed, c.Failed, c.Skipped)
}
