// Package writeup turns a judgement into what a maintainer needs: a report, a C reproducer and a selftest.
package writeup

import (
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/finding"
)

// Case is a trial that gave a finding. If the kernel crashed, it has a Title and no Reply.
type Case struct {
	trial.Trial
	Reply *trial.Reply
	judge.Judgement
}

// Kind returns that of the finding.
func (c Case) Kind() finding.Kind {
	switch {
	case c.Reply == nil:
		return finding.Crash
	case c.Outcome.Unsound():
		return finding.Unsound
	}
	return finding.Imprecise
}

const (
	maxLogLines     = 80
	maxWitnessLines = 24
	selftestHeading = "As a test for tools/testing/selftests/bpf/progs:"
)

// Report returns all that is known of a case that has a Reply.
func (c Case) Report() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\nAt %d: %s\n%s\n", c.Title, c.PC, c.Program.Line(c.PC), c.Detail)
	section := func(heading, text string) {
		if text != "" {
			fmt.Fprintf(&b, "\n%s\n\n%s", heading, text)
		}
	}
	section("The program:", c.Program.Text())
	section("The witness:", Witness(c.Witness))
	section("The verifier's log:", ShortLog(c.Reply.Log))
	section(selftestHeading, c.Selftest())
	return b.String()
}

// SelftestOf returns the part of a report that Selftest wrote.
func SelftestOf(report string) string {
	at := strings.LastIndex(report, "\n"+selftestHeading+"\n\n")
	if at < 0 {
		return ""
	}
	return report[at+len(selftestHeading)+3:]
}

// Witness lists the inputs of a run, one to a line.
func Witness(inputs []rules.Input) string {
	var b strings.Builder
	for _, in := range inputs[:min(len(inputs), maxWitnessLines)] {
		fmt.Fprintf(&b, "  %v\n", in)
	}
	if more := len(inputs) - maxWitnessLines; more > 0 {
		fmt.Fprintf(&b, "  and %d more\n", more)
	}
	return b.String()
}

// ShortLog returns the end of the verifier's log, without its tracking of precision.
func ShortLog(log string) string {
	var lines []string
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, "mark_precise:") {
			lines = append(lines, strings.TrimRight(line, " \n")+"\n")
		}
	}
	if cut := len(lines) - maxLogLines; cut > 0 {
		lines = append([]string{fmt.Sprintf("(%d lines are left out)\n", cut)}, lines[cut:]...)
	}
	return strings.Join(lines, "")
}
