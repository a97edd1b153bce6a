package web

import (
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

// A schedule is the group of a race, with what makes its accesses meet.
type schedule struct {
	// Earlier counts the groups that run before it.
	Earlier   int        `json:"earlier_groups"`
	Setup     []string   `json:"setup"`
	Sequences []sequence `json:"sequences"`
	Steps     []string   `json:"steps"`
}

type sequence struct {
	CPU   int             `json:"cpu"`
	Calls []scheduledCall `json:"calls"`
}

type scheduledCall struct {
	Text string `json:"text"`
	// Role is "held", "meanwhile" or empty.
	Role string `json:"role,omitempty"`
}

// scheduleOf needs no descriptions. It returns nil for a text without a schedule.
func scheduleOf(text []byte, race *finding.RaceReport) *schedule {
	entries, err := job.SplitHistory("", text)
	if err != nil || len(entries) == 0 || entries[len(entries)-1].Options.Race == nil {
		return nil
	}
	last := entries[len(entries)-1]
	var calls []string
	for line := range strings.Lines(string(last.Text)) {
		// Its comments say what the steps do.
		if end := strings.LastIndex(line, ") # "); end > 0 && !strings.ContainsAny(line[end+1:], `)'"`) {
			line = line[:end+1]
		}
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			calls = append(calls, line)
		}
	}
	s, plan, next := &schedule{Earlier: len(entries) - 1}, last.Options.Race, len(calls)
	for _, q := range last.Options.Sequences {
		if next -= q.Calls; q.Calls < 0 || next < 0 {
			return nil
		}
	}
	s.Setup = calls[:next]
	where := map[int]string{}
	for _, q := range last.Options.Sequences {
		one := sequence{CPU: q.CPU, Calls: []scheduledCall{}}
		for range q.Calls {
			one.Calls = append(one.Calls, scheduledCall{calls[next], map[int]string{plan.Peer.Call: "meanwhile", plan.Hold.Call: "held"}[next]})
			where[next] = fmt.Sprintf("Call %d of CPU %d", len(one.Calls), q.CPU)
			next++
		}
		s.Sequences = append(s.Sequences, one)
	}
	s.Steps = stepsOf(last.Options, race, where)
	return s
}

func stepsOf(j job.Job, race *finding.RaceReport, where map[int]string) (steps []string) {
	who := func(call int, a finding.RaceAccess) string {
		if call == job.NoCall {
			return "Outside the calls, " + a.By
		}
		return where[call]
	}
	plan, held, met := j.Race, race.Accesses[0], race.Accesses[1]
	for _, o := range j.Schedule {
		steps = append(steps, fmt.Sprintf("%s waits for c%s.", where[o.Second], strings.TrimPrefix(where[o.First], "C")))
	}
	pass := ""
	if plan.Hold.Occurrence > 0 {
		pass = fmt.Sprintf(", on pass %d", plan.Hold.Occurrence+1)
	}
	steps = append(steps, fmt.Sprintf("%s is held just before its %s in %s%s, for %v at most.", who(plan.Hold.Call, held), held.What, held.At.Function, pass, plan.Limit))
	if plan.Gate != job.NoCall {
		steps = append(steps, where[plan.Gate]+" starts only now.")
	}
	steps = append(steps, fmt.Sprintf("%s comes to its %s of the same memory, in %s.", who(plan.Peer.Call, met), met.What, met.At.Function))
	if plan.Mode == job.HolderFirst {
		return append(steps, "That one is held in turn, and the first goes on.")
	}
	return append(steps, "That one goes on as far as it can, and then the first.")
}
