package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type junitSuites struct {
	XMLName xml.Name      `xml:"testsuites"`
	Suites  []*junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Seconds  string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (s *junitSuite) add(c junitCase) {
	if s.Tests, s.Cases = s.Tests+1, append(s.Cases, c); c.Failure != nil {
		s.Failures++
	} else if c.Skipped != nil {
		s.Skipped++
	}
}

// emptyJUnit finds a slip before the campaign, and leaves no earlier result to be taken for this one's.
func emptyJUnit(path string) error {
	if path == "" {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = os.WriteFile(path, nil, 0o644)
	}
	return userinput.Bad(err)
}

func (r *summary) writeJUnit(path string, db *store.Store, base map[string]onBase, focused *focusResult) error {
	if path == "" {
		return nil
	}
	findings := &junitSuite{Name: "quern findings", Seconds: fmt.Sprintf("%.3f", r.totals.Seconds)}
	findings.add(junitCase{Class: "findings", Name: "the campaign ran", Output: fmt.Sprintf("%d programs, with seed %d", r.totals.Programs, r.Seed)})
	for _, f := range r.Findings {
		e, err := loadEvidence(db, f.ID)
		if err != nil {
			return err
		}
		explained, found, err := db.Explanation(f.ID, e.Seen.Kernel.BuildID)
		if err != nil {
			return err
		} else if !found {
			explained.Report = e.Seen.Report.Text
		}
		c := junitCase{Class: "findings", Name: f.Title, Output: string(e.Repro.Program)}
		if base[f.ID].Has {
			c.Skipped = &junitMessage{Message: "the base kernel has it too"}
		} else {
			c.Failure = &junitMessage{"finding " + f.ID, explained.Report}
		}
		findings.add(c)
	}
	all := junitSuites{Suites: []*junitSuite{findings}}
	if focused != nil {
		all.Suites = append(all.Suites, focused.junit())
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%s%s\n", xml.Header, text), 0o644)
}

// junit fails only the case of the total, since no one line has to be reached.
func (r *focusResult) junit() *junitSuite {
	suite := &junitSuite{Name: "quern focus", Seconds: "0"}
	total := junitCase{Class: "focus", Name: "enough lines are reached", Output: r.summary()}
	if !r.Passed {
		total.Failure = &junitMessage{Message: r.summary()}
	}
	suite.add(total)
	for _, l := range r.Lines {
		c := junitCase{Class: l.File, Name: l.String(), Output: describeLine(l) + ": " + l.Text}
		if l.Verdict != focus.Reached {
			c.Skipped = &junitMessage{Message: string(l.Verdict)}
		}
		if l.Verdict != focus.NoCode {
			suite.add(c)
		}
	}
	return suite
}
