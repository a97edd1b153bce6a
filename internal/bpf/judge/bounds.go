package judge

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
)

// withBounds follows the oracle's runs through a whole log. A wrong bound is the cause of whatever else is
// found, so it names the finding.
func withBounds(p *isa.Program, log *vlog.Log, found Judgement) Judgement {
	if found.Outcome == AcceptedUnsafe {
		if stray := outsideBounds(p, log, found.Witness); stray != nil {
			found.Title, found.Detail = stray.Title, fmt.Sprintf("%s Before that, at %d: %s", found.Detail, stray.PC, stray.Detail)
		}
		return found
	}
	for _, inputs := range found.Verdict.Runs {
		if stray := outsideBounds(p, log, inputs); stray != nil {
			stray.Verdict = found.Verdict
			return *stray
		}
	}
	return found
}

// outsideBounds returns a finding if a run leaves what the verifier holds possible. What the log says is true
// only as far as the path is not pruned.
func outsideBounds(p *isa.Program, log *vlog.Log, inputs []rules.Input) (found *Judgement) {
	var at *vlog.Step
	report := func(what, format string, args ...any) {
		found = &Judgement{Outcome: WrongBounds, PC: at.PC, Witness: inputs, Detail: fmt.Sprintf(format, args...),
			Title: "verifier " + what + " " + operation(p.Insns[at.PC])}
	}
	watch := func(pc int, regs *interp.Registers) bool {
		if at == nil {
			at = log.First
			return at != nil && at.PC == pc
		}
		// Both ways of a jump by 0 lead to one slot, so they cannot be told apart.
		i := p.Insns[at.PC]
		if at.Vague || i.IsBranch() && i.Off == 0 {
			return false
		}
		way := slices.IndexFunc(at.Next, func(s *vlog.Step) bool { return s.PC == pc })
		if way < 0 {
			if i.IsBranch() && len(at.Next) > 0 {
				report("rules out a possible way of", "The run goes on to %d, which the verifier holds impossible.", pc)
				found.Logged = log.Summary
			}
			return false
		}
		// At a branch it may be of the other way.
		if at.Contradiction != "" && !i.IsBranch() {
			report("has wrong bounds after", "The verifier says: %s", at.Contradiction)
			found.Logged = vlog.ContradictionStart
			return false
		}
		for r := range isa.R10 {
			fact, logged := at.Next[way].Registers()[r]
			if n, isNumber := regs[r].Number(); logged && isNumber && fact.Kind == vlog.Scalar && !fact.Admits(n) {
				report("has wrong bounds after", "Afterwards r%d is %#x, but the verifier has %s.", r, n, fact.Text)
				found.Logged = "=" + fact.Text
				return false
			}
		}
		at = at.Next[way]
		return !at.Pruned
	}
	interp.Run(p, interp.Options{Choose: interp.Given(inputs), Watch: watch})
	return found
}
