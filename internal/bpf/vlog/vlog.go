// Package vlog reads the verifier's log into the tree of paths that the verifier walked.
package vlog

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// Step is one visit of the verifier to an instruction.
type Step struct {
	PC     int
	Parent *Step
	Next   []*Step
	// Pruned says that the verifier stopped here, since it had seen a state as wide.
	Pruned bool
	// Vague says that Next may not be just the ways on from here: the verifier split the state by cases, or
	// the log does not tell at which pass of a loop a branch left.
	Vague bool
	// Contradiction is the line, if any, in which it found that its bounds left no value here.
	Contradiction string
	states        []string
	registers     map[isa.Reg]Fact
}

// Log is a parsed log.
type Log struct {
	// First is nil if no instruction was reached. Last is where the verifier ended.
	First, Last *Step
	// Complaint is what it said after that.
	Complaint []string
	// Contradicted is the first step that has a Contradiction.
	Contradicted *Step
	// Summary says how many instructions it processed.
	Summary string
}

// ContradictionStart is how the line of a Contradiction starts.
const ContradictionStart = "REG INVARIANTS VIOLATION"

type parser struct {
	Log
	program *isa.Program
	// What the next step will have.
	parent *Step
	states []string
}

// Lines that say nothing of the path or the verdict.
var noise = []string{
	"mark_precise:", "func#", "verification time", "stack depth", "caller:", "callee:", "returning from callee", "to caller at",
	"frame", "R10=", "propagating ", "parent ", "cur state:", "old state:", "last_idx", "regs=", "Live regs",
}

var summary = regexp.MustCompile(`(verification time \d+ usec|processed \d+ insns).*`)

// Parse reads the log of a program. A line that it does not know is a complaint if nothing follows.
func Parse(p *isa.Program, text string) *Log {
	r := &parser{program: p}
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		head, rest, _ := strings.Cut(line, ":")
		pc, numbered := r.slot(head)
		switch {
		case numbered && strings.HasPrefix(rest, " ("):
			r.step(pc)
			if _, state, has := strings.Cut(rest, ";"); has {
				r.states = append(r.states, state)
			}
		case numbered:
			r.state(pc, rest)
		case strings.HasPrefix(line, "from "):
			r.branch(strings.Fields(head), rest)
		case strings.HasPrefix(line, ContradictionStart) && r.Last != nil:
			r.Last.Contradiction, r.Contradicted = line, cmp.Or(r.Contradicted, r.Last)
		case strings.HasPrefix(line, "processed "):
			r.Summary, _, _ = strings.Cut(line, " (")
		case line != "" && line[0] != ' ' && !slices.ContainsFunc(noise, func(start string) bool { return strings.HasPrefix(line, start) }):
			// Some lack their line break.
			r.Complaint = append(r.Complaint, summary.ReplaceAllString(line, ""))
		}
	}
	return &r.Log
}

func (r *parser) slot(text string) (int, bool) {
	if text == "" || text[0] < '0' || text[0] > '9' {
		return 0, false
	}
	pc, err := strconv.Atoi(text)
	return pc, err == nil && pc < len(r.program.Insns)
}

func (r *parser) step(pc int) {
	s := &Step{PC: pc, Parent: r.parent, states: r.states}
	if r.parent != nil {
		r.parent.Next = append(r.parent.Next, s)
	} else if r.First == nil {
		r.First = s
	}
	r.Last, r.parent, r.states, r.Complaint = s, s, nil, nil
}

func (r *parser) state(pc int, text string) {
	if text == " safe" {
		r.step(pc)
		r.Last.Pruned = true
		return
	}
	r.states = append(r.states, text)
}

// branch reads "from A to B". That is a return from a function, or the verifier going back to a branch that it
// has put off, which is on the path that has just ended.
func (r *parser) branch(words []string, state string) {
	if len(words) < 4 {
		return
	}
	from, ok := r.slot(words[1])
	to, known := r.slot(words[3])
	if !ok || !known {
		return
	}
	var candidates []*Step
	for s := r.Last; s != nil; s = s.Parent {
		if s.PC == from && !s.Pruned {
			candidates = append(candidates, s)
		}
	}
	i := r.program.Insns[from]
	if r.parent, r.states = nil, nil; len(candidates) > 0 {
		r.parent = candidates[0]
	}
	// The latest candidate keeps the true one on the path, for the branches that follow.
	if speculative := len(words) > 4; !i.IsExit() && (len(candidates) > 1 || !i.IsBranch() || speculative) {
		for _, s := range candidates {
			s.Vague = true
		}
	}
	r.state(to, state)
}

// Path returns the steps that led to the last, with that.
func (l *Log) Path() []*Step {
	var path []*Step
	for s := l.Last; s != nil; s = s.Parent {
		path = append(path, s)
	}
	slices.Reverse(path)
	return path
}
