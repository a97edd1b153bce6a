package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/prog"
)

const maxVariants = 3

type reply struct {
	Variants []variant `json:"variants"`
}

type variant struct {
	Setup     []string   `json:"setup"`
	Sequences [][]string `json:"sequences"`
}

var replySchema = json.RawMessage(`{
	"type": "object", "additionalProperties": false, "required": ["variants"],
	"properties": {"variants": {"type": "array", "items": {
		"type": "object", "additionalProperties": false, "required": ["setup", "sequences"],
		"properties": {
			"setup": {"type": "array", "items": {"type": "string"}},
			"sequences": {"type": "array", "items": {"type": "array", "items": {"type": "string"}}}
		}
	}}}
}`)

// verdict is what came of a reply.
type verdict struct {
	groups []*job.Job
	// repaired counts the groups whose arguments had to be mended.
	repaired int
	// faults has a line for each variant that is of no use.
	faults []string
}

func judge(s *breed.Subject, content string) (v verdict) {
	var r reply
	if err := json.Unmarshal([]byte(content), &r); err != nil {
		return verdict{faults: []string{"the answer is not the JSON that was asked for: " + err.Error()}}
	}
	if len(r.Variants) == 0 {
		return verdict{faults: []string{"the answer has no variants"}}
	}
	for i, one := range r.Variants[:min(len(r.Variants), maxVariants)] {
		group, repaired, err := one.group(s)
		if err != nil {
			v.faults = append(v.faults, fmt.Sprintf("variant %d: %.300s", i+1, err))
			continue
		}
		if v.groups = append(v.groups, group); repaired {
			v.repaired++
		}
	}
	return v
}

func (v variant) group(s *breed.Subject) (_ *job.Job, repaired bool, err error) {
	if len(v.Sequences) != s.Sequences {
		return nil, false, fmt.Errorf("it has %d sequences, not %d", len(v.Sequences), s.Sequences)
	}
	if len(v.Setup) > breed.MaxSetup || slices.ContainsFunc(v.Sequences, func(calls []string) bool { return len(calls) < 1 || len(calls) > breed.MaxSequence }) {
		return nil, false, fmt.Errorf("a set-up has at most %d calls, and a sequence 1 to %d", breed.MaxSetup, breed.MaxSequence)
	}
	lines := slices.Concat(v.Setup, slices.Concat(v.Sequences...))
	p, problems, err := prog.Repair(s.Descriptions(), "line", []byte(strings.Join(lines, "\n")))
	if err != nil {
		return nil, false, err
	}
	if len(p.Calls) != len(lines) {
		return nil, false, errors.New("each string is to be one call")
	}
	for _, c := range p.Calls {
		if !slices.Contains(s.Choice.Enabled, c.Desc) {
			return nil, false, fmt.Errorf("%s is not an allowed call", c.Desc.Name)
		}
	}
	p.NameOutputs()
	parts, rest := breed.Parts{p.Calls[:len(v.Setup)]}, p.Calls[len(v.Setup):]
	for _, calls := range v.Sequences {
		parts, rest = append(parts, rest[:len(calls)]), rest[len(calls):]
	}
	return s.Join(parts), len(problems) > 0, nil
}
