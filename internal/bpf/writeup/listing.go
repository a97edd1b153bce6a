package writeup

import (
	"fmt"
	"maps"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
	"github.com/quern-fuzz/quern/internal/finding"
)

// A listing shows the last pass of a loop, and no witness needs more passes than this.
const maxListedSteps = 100_000

// Listing sets the verifier's states beside the values of the witness's run. The case must have a Reply.
func (c Case) Listing() *finding.Listing {
	log := vlog.Parse(c.Program, c.Reply.Log)
	l := &finding.Listing{PC: c.PC, Detail: c.Detail, Witness: []string{}, Complaint: []string{}}
	if !c.Reply.Accepted() {
		l.Complaint = judge.Complaint(c.Reply, log)
	}
	for _, in := range c.Witness[:min(len(c.Witness), maxWitnessLines)] {
		l.Witness = append(l.Witness, fmt.Sprint(in))
	}
	lines := map[int]*finding.Instruction{}
	for pc := range c.Program.All() {
		lines[pc] = &finding.Instruction{PC: pc, Text: c.Program.Line(pc), Verifier: []string{}, Values: []string{}}
	}
	for _, step := range log.Path() {
		if step.Parent != nil && lines[step.Parent.PC] != nil {
			lines[step.Parent.PC].Verifier = factsOf(step)
		}
	}
	if l.HasRun = c.Outcome != judge.RejectedSafe && c.Outcome != judge.DeadPath; l.HasRun {
		c.run(lines, log.First)
	}
	for _, pc := range slices.Sorted(maps.Keys(lines)) {
		l.Lines = append(l.Lines, *lines[pc])
	}
	return l
}

// factsOf leaves out the frame pointer, of which there is nothing to know.
func factsOf(step *vlog.Step) []string {
	facts := []string{}
	for r := range isa.R10 {
		if fact, logged := step.Registers()[r]; logged {
			facts = append(facts, fmt.Sprintf("r%d=%s", r, fact.Text))
		}
	}
	return facts
}

// run follows the witness through the program, and through the log for as long as that has its path.
func (c Case) run(lines map[int]*finding.Instruction, at *vlog.Step) {
	var last *finding.Instruction
	var before interp.Registers
	out := interp.Run(c.Program, interp.Options{Choose: interp.Given(c.Witness), Steps: maxListedSteps, Watch: func(pc int, regs *interp.Registers) bool {
		if last != nil {
			at = stepAfter(at, pc)
			// Later passes of a loop would overwrite the evidence.
			if !last.Disagrees {
				compare(last, at, &before, regs)
			}
		}
		if last, before = lines[pc], *regs; !last.Disagrees {
			last.Passes++
		}
		return true
	}})
	if last != nil {
		last.Breaks = out.Fate == rules.Broke
	}
}

func stepAfter(step *vlog.Step, pc int) *vlog.Step {
	if step == nil || step.Vague {
		return nil
	}
	if way := slices.IndexFunc(step.Next, func(s *vlog.Step) bool { return s.PC == pc }); way >= 0 {
		return step.Next[way]
	}
	return nil
}

// compare takes the verifier's step after a line, or nil if it never went that way.
func compare(line *finding.Instruction, next *vlog.Step, before, after *interp.Registers) {
	var facts map[isa.Reg]vlog.Fact
	if line.Verifier, line.Values = []string{}, []string{}; next != nil {
		line.Verifier, facts = factsOf(next), next.Registers()
	}
	for r := range isa.R10 {
		fact, logged := facts[r]
		if text := after[r].String(); text != "" && (logged || after[r] != before[r]) {
			line.Values = append(line.Values, fmt.Sprintf("r%d=%s", r, text))
		}
		if n, isNumber := after[r].Number(); logged && isNumber && fact.Kind == vlog.Scalar && !fact.Admits(n) {
			line.Disagrees = true
		}
	}
}
