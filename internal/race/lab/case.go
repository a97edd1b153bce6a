package lab

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/syzlang"
)

// Case is the reproducer of a race.
type Case struct {
	Title string
	// BuildID is that of the kernel whose addresses the plan has.
	BuildID string
	Cmdline string
	// History are groups to run first, and Job is the group with its schedule.
	History []*job.Job
	Job     *job.Job
}

// Text returns the case as a history whose last job is the group.
func (c Case) Text() []byte {
	text := fmt.Appendf(nil, "# Title: %s\n# Build: %s\n", c.Title, c.BuildID)
	if cmdline := strings.Join(strings.Fields(c.Cmdline), " "); cmdline != "" {
		text = fmt.Appendf(text, "# Cmdline: %s\n", cmdline)
	}
	for i, j := range c.History {
		text = j.AppendEntry(text, i)
	}
	heading, calls, _ := bytes.Cut(c.Job.AppendEntry(nil, len(c.History)), []byte("\n"))
	text = append(append(text, heading...), '\n')
	for i, line := range bytes.SplitAfter(calls, []byte("\n"))[:len(c.Job.Prog.Calls)] {
		if sequence := c.Job.SequenceOf(i); sequence >= 0 && (i == 0 || sequence != c.Job.SequenceOf(i-1)) {
			text = fmt.Appendf(text, "# On CPU %d:\n", c.Job.Sequences[sequence].CPU)
		}
		text = append(text, c.annotate(i, line)...)
	}
	return text
}

// annotate says in words what the job's heading has in numbers.
func (c Case) annotate(call int, line []byte) []byte {
	var notes []string
	for _, o := range c.Job.Schedule {
		if o.Second == call {
			notes = append(notes, "after "+c.Job.Prog.Calls[o.First].Desc.Name)
		}
	}
	if c.Job.Race.Gate == call {
		notes = append(notes, "starts once the other is held")
	}
	if c.Job.Race.Hold.Call == call {
		notes = append(notes, "is held at its access")
	}
	if c.Job.Race.Peer.Call == call {
		notes = append(notes, "makes the other access")
	}
	if notes == nil {
		return line
	}
	return fmt.Appendf(nil, "%s # %s\n", bytes.TrimSpace(line), strings.Join(notes, "; "))
}

// A heading is not looked for further into a text.
const maxHeading = 16 << 10

func field(text []byte, name string) string {
	if m := regexp.MustCompile(`(?m)^[ \t>\x{feff}]*# ` + name + `: (.*\S)`).FindSubmatch(text[:min(len(text), maxHeading)]); m != nil {
		return string(m[1])
	}
	return ""
}

// IsCase reports whether a text has the heading of one.
func IsCase(text []byte) bool { return Functions(field(text, "Title")) != nil }

// ParseCase reads what Text wrote. The name is for errors.
func ParseCase(descriptions *syzlang.Target, name string, text []byte) (Case, error) {
	c := Case{Title: field(text, "Title"), BuildID: field(text, "Build"), Cmdline: field(text, "Cmdline")}
	jobs, err := parseGroups(descriptions, name, text)
	if err != nil {
		return c, err
	}
	if len(jobs) == 0 || jobs[len(jobs)-1].Race.Mode == job.Trace {
		return c, fmt.Errorf("%s: the last job has no schedule", name)
	}
	c.History, c.Job = jobs[:len(jobs)-1], jobs[len(jobs)-1]
	return c, nil
}

func parseGroups(descriptions *syzlang.Target, name string, text []byte) (jobs []*job.Job, err error) {
	entries, err := job.SplitHistory(name, text)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		j, err := e.Parse(descriptions)
		if err != nil {
			return nil, err
		}
		if err := checkGroup(j); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, max(e.Line-1, 1), err)
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}

func checkGroup(j *job.Job) error {
	if j.Race == nil || len(j.Sequences) < 2 {
		return errors.New("the job is no group: it needs race= and two of sequence=")
	}
	left := len(j.Prog.Calls)
	for _, s := range j.Sequences {
		if left -= s.Calls; s.Calls < 0 || left < 0 {
			return fmt.Errorf("the sequences have more than the program's %d calls", len(j.Prog.Calls))
		}
	}
	var named []int
	if j.Race.Mode != job.Trace {
		named = []int{j.Race.Hold.Call, j.Race.Peer.Call, j.Race.Gate}
	}
	for _, o := range j.Schedule {
		if min(o.First, o.Second) < 0 {
			return fmt.Errorf("the schedule orders calls %d and %d", o.First, o.Second)
		}
		named = append(named, o.First, o.Second)
	}
	for _, call := range named {
		if call != job.NoCall && (call < left || call >= len(j.Prog.Calls)) {
			return fmt.Errorf("the schedule names call %d, which is in no sequence", call)
		}
	}
	return nil
}

// ParseGroup reads what GroupText wrote.
func ParseGroup(descriptions *syzlang.Target, text string) (*job.Job, error) {
	jobs, err := parseGroups(descriptions, "a stored group", []byte(text))
	if err == nil && len(jobs) != 1 {
		err = fmt.Errorf("a stored group has %d jobs", len(jobs))
	}
	if err != nil {
		return nil, err
	}
	return jobs[0], nil
}

// ParseHistory leaves out the groups that no longer fit the descriptions.
func ParseHistory(descriptions *syzlang.Target, texts []string) (jobs []*job.Job) {
	for _, text := range texts {
		if j, err := ParseGroup(descriptions, text); err == nil {
			jobs = append(jobs, j)
		}
	}
	return jobs
}
