// Package judge compares what a kernel did with a program with what the oracle and the interpreter say of it.
package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
)

// Outcome is how the two sides compare.
type Outcome string

// The outcomes that are no findings.
const (
	BothAccept Outcome = "both-accept"
	BothReject Outcome = "both-reject"
	// SampleRejects: the rejected instruction is unsafe in the state that the verifier had a little earlier.
	SampleRejects Outcome = "sample-rejects"
	// Policy: the verifier applied a restriction that safe programs break too.
	Policy    Outcome = "policy"
	Undecided Outcome = "unknown"
)

// The findings. The first three are of soundness.
const (
	AcceptedUnsafe Outcome = "accepted-unsafe"
	WrongBounds    Outcome = "wrong-bounds"
	WrongResult    Outcome = "wrong-result"
	RejectedSafe   Outcome = "rejected-safe"
	// OtherReason: both reject, but the instruction that the verifier blames is safe.
	OtherReason Outcome = "other-reason"
	// DeadPath: the verifier's bounds leave no value, on a path that no run has taken.
	DeadPath Outcome = "dead-path"
)

// Unsound reports whether the kernel believed or did something false.
func (o Outcome) Unsound() bool { return o == AcceptedUnsafe || o == WrongBounds || o == WrongResult }

// Judgement is the comparison for one program.
type Judgement struct {
	Outcome Outcome
	Verdict oracle.Verdict
	// Title is empty unless it is a finding. Those of one cause have one title.
	Title string
	// Detail says what is wrong at the slot PC, in the run that has the inputs of Witness.
	Detail  string
	PC      int
	Witness []rules.Input
	// Logged is what is wrong in the verifier's log, if the verdict is not. Result is the right one of a WrongResult.
	Logged string
	Result uint32
}

// Judge is not safe for concurrent use.
type Judge struct {
	*oracle.Oracle
	// Sampling tries a rejection first on the verifier's own state, a few instructions before it.
	Sampling bool
}

// SampleSteps is how far before a rejection a sample is taken. A loss of precision before that goes unseen.
const SampleSteps = 6

// Compare judges a kernel's reply to a trial.
func (j *Judge) Compare(t trial.Trial, reply *trial.Reply) Judgement {
	log := vlog.Parse(t.Program, reply.Log)
	var found Judgement
	if reply.Accepted() {
		found = j.accepted(t, reply)
	} else {
		found = j.rejected(t.Program, reply, log)
	}
	// After a rejection the log lacks the states that were put off, and those may be the other cases of a value.
	if reply.Accepted() && t.LogLevel == 2 && !reply.LogCut {
		found = withBounds(t.Program, log, found)
	}
	if c := log.Contradicted; c != nil && found.Title == "" {
		return Judgement{Outcome: DeadPath, Verdict: found.Verdict, PC: c.PC, Detail: "The verifier says: " + c.Contradiction, Logged: vlog.ContradictionStart,
			Title: "verifier follows a path until its bounds contradict each other"}
	}
	return found
}

func (j *Judge) accepted(t trial.Trial, reply *trial.Reply) Judgement {
	p := t.Program
	v := j.Check(p, oracle.Anywhere)
	found := Judgement{Outcome: BothAccept, Verdict: v}
	switch v.Answer {
	case oracle.Unknown:
		found.Outcome = Undecided
	case oracle.Unsafe:
		found = Judgement{Outcome: AcceptedUnsafe, Verdict: v, PC: v.PC, Witness: v.Witness, Detail: fmt.Sprintf("It breaks %s: %s.", v.Rule, v.Detail),
			Title: fmt.Sprintf("verifier accepts %s that breaks %s%s", subject(p.Insns[v.PC]), v.Rule, failedWriter(p, v))}
	}
	if reply.Ran && found.Title == "" {
		if run := interp.Run(p, interp.Options{Scene: *t.Scene}); Comparable(run) && uint32(run.Result) != reply.Result {
			how := map[bool]string{true: "with", false: "without"}[reply.JIT]
			return Judgement{Outcome: WrongResult, Verdict: v, Title: "program gives a wrong result " + how + " the JIT", PC: run.PC, Witness: run.Inputs,
				Detail: fmt.Sprintf("The kernel returns %#x, and not %#x.", reply.Result, uint32(run.Result)), Result: uint32(run.Result)}
		}
	}
	return found
}

// Comparable reports whether a kernel must give the same result as a run in a scene.
func Comparable(run interp.Outcome) bool { return run.Fate == rules.Exited && !run.Guessed }

// Complaint returns why the kernel refused a program.
func Complaint(reply *trial.Reply, log *vlog.Log) []string {
	if len(log.Complaint) == 0 {
		return []string{reply.Errno.Error()}
	}
	return log.Complaint
}

func (j *Judge) rejected(p *isa.Program, reply *trial.Reply, log *vlog.Log) Judgement {
	complaint := Complaint(reply, log)
	// With no instruction in the log, it failed the checks of form that come first.
	byPolicy := log.Last == nil || rules.PolicyOf(complaint) != nil && !fetchesOverPointer(p, log)
	at := oracle.Anywhere
	if !byPolicy {
		at = log.Last.PC
	}
	v := j.Try(p, at)
	if settled := v.Answer == oracle.Unsafe && (byPolicy || v.PC == at); !settled {
		if j.Sampling && !byPolicy && !reply.LogCut {
			if sample := log.Sample(p, SampleSteps); sample != nil && j.CheckSample(p, sample) == oracle.Unsafe {
				return Judgement{Outcome: SampleRejects, Verdict: oracle.Verdict{Answer: oracle.Unknown, Doubt: "only a sample was checked"}}
			}
		}
		v = j.Prove(p, at, v)
	}
	found := Judgement{Outcome: BothReject, Verdict: v, PC: at}
	said := "The verifier says: " + strings.Join(complaint, "; ") + "."
	switch {
	case v.Answer == oracle.Unknown:
		found.Outcome = Undecided
	case v.Answer == oracle.Safe && byPolicy:
		found.Outcome = Policy
	case v.Answer == oracle.Safe:
		found.Outcome, found.Title = RejectedSafe, "verifier rejects a safe program: "+cause(p, log, v.Reached)
		found.Detail = said + " No input makes the program break a rule."
	case !byPolicy && v.PC != at && v.Reached != nil && v.Reached[at]:
		found.Outcome, found.Title, found.Witness = OtherReason, "verifier blames a safe instruction of an unsafe program", v.Witness
		found.Logged = complaint[len(complaint)-1]
		found.Detail = fmt.Sprintf("%s That instruction is safe, but %d breaks %s: %s.", said, v.PC, v.Rule, v.Detail)
	}
	return found
}

// failedWriter names a helper that has left its buffer unwritten, which is a bug of that helper alone.
func failedWriter(p *isa.Program, v oracle.Verdict) string {
	for _, in := range v.Witness {
		if v.Rule != rules.Initialised || in.Source != rules.Success || in.Value != 0 || !p.Insns[in.PC].CallsHelper() {
			continue
		}
		if h := rules.HelperOf(p.Insns[in.PC].Imm); slices.Contains(h.Args, rules.Out) {
			return " after " + isa.HelperName(h.ID) + " fails"
		}
	}
	return ""
}

func subject(i isa.Insn) string {
	switch {
	case i.CallsHelper():
		return "a helper call"
	case i.IsAtomic():
		return "an atomic operation"
	case i.IsJump():
		return map[bool]string{true: "an exit", false: "a jump"}[i.IsExit()]
	case i.IsALU():
		return "arithmetic"
	case i.Class() <= isa.LDX:
		return "a load"
	}
	return "a store"
}

// operation names an instruction without its operands.
func operation(i isa.Insn) string {
	switch {
	case i.IsBranch():
		return "a branch on " + cmp.Or(i.Sign(), "chance")
	case i.IsALU() && i.Code() == isa.Mov && i.Off != 0:
		return "a sign extension"
	case i.IsALU():
		name := map[uint8]string{isa.Mov: "move", isa.Neg: "negation", isa.End: "byte swap"}[i.Code()]
		return fmt.Sprintf("a %d-bit %s", i.Width(), cmp.Or(name, i.Sign()))
	}
	return subject(i)
}
