package rules

import (
	"regexp"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// Policy is a restriction that the verifier makes on purpose, on safe programs too.
type Policy struct {
	Name, Means string
	// complaint matches what the verifier says when it applies the restriction.
	complaint *regexp.Regexp
	// breaks, if the restriction can be seen without a run, returns the first slot that breaks it, or -1.
	breaks func(*isa.Program) int
}

func policy(name, means, complaint string, breaks func(*isa.Program) int) Policy {
	return Policy{"policy/" + name, means, regexp.MustCompile(complaint), breaks}
}

func first(wrong func(p *isa.Program, pc int, i isa.Insn) bool) func(*isa.Program) int {
	return func(p *isa.Program) int {
		for pc, i := range p.All() {
			if wrong(p, pc, i) {
				return pc
			}
		}
		return -1
	}
}

// Policies are those of Linux 6.12.
var Policies = []Policy{
	policy("well-formed", "even an instruction that never runs is defined, and its jump stays in its function",
		`reserved|^unknown opcode|^invalid (BPF_|bpf_ld_imm64|ldimm64|func|atomic|insn|may_goto)|is invalid$|^jump (out of range|into the middle)|`+
			`^last insn is not|^call to invalid|^unrecognized bpf_ld|^BPF_ATOMIC uses|^invalid access to map value pointer|`+
			`^no direct value access|^direct value offset|^fd \d+ is not|^missing (bpf_func_info|btf)|^calling kernel function|^kernel btf_id|^No btf_vmlinux|^kernel is missing BTF`,
		first(func(p *isa.Program, pc int, i isa.Insn) bool {
			target, jumps := i.Target(pc)
			return !isa.Defined(p.Insns[pc:]) || jumps && (target < 0 || target >= len(p.Insns))
		})),
	policy("reachable", "jumps lead to every instruction", `^unreachable insn`,
		func(p *isa.Program) int { return slices.Index(p.Reachable(), false) }),
	policy("constant-operand", "a constant divisor is not 0, and a constant shift is less than the width", `^div by zero|^invalid shift`,
		first(func(_ *isa.Program, _ int, i isa.Insn) bool {
			divides, shifts := i.Code() == isa.Div || i.Code() == isa.Mod, i.Code() == isa.Lsh || i.Code() == isa.Rsh || i.Code() == isa.Arsh
			return i.IsALU() && !i.ByReg() && (divides && i.Imm == 0 || shifts && uint(i.Imm) >= uint(i.Width()))
		})),
	policy("privilege", "calls of functions, loops, and types but the socket filter need CAP_BPF",
		`^back-edge|allowed for CAP_BPF|prohibited for !root|^operation not permitted`,
		first(func(p *isa.Program, _ int, i isa.Insn) bool {
			return p.Privilege == isa.None && (p.Type != isa.SocketFilter || i.CallsLocal())
		})),
	policy("offered", "the kernel's options and the program's type and privilege offer the helper or instruction",
		`^unknown func|^kernel subsystem misconfigured func|cannot use helper|not allowed for this program type|cannot use bpf_spin_lock`,
		first(func(p *isa.Program, _ int, i isa.Insn) bool {
			h := HelperOf(i.Imm)
			return i.CallsHelper() && h != nil && (!h.Types.Has(p.Type) || p.Privilege < h.Needs)
		})),
	policy("one-kind", "an instruction that accesses the context accesses nothing else", `^same insn cannot be used with different`, nil),
	policy("aligned", "accesses to the stack, and atomic ones, are aligned", `^misaligned`, nil),
	policy("atomic-place", "the packet is not accessed atomically", `^BPF_ATOMIC stores into R\d+ pkt`, nil),
	policy("plain-pointer", "the context, a map, the packet's end and an unchecked result are used as they came",
		`^dereference of modified|^variable \w+ access|^negative offset \w+ ptr|pointer arithmetic on (pkt_end|map_ptr|\w+_or_null)|invalid mem access 'pkt_end'`, nil),
	policy("near-pointer", "a pointer stays within 2^29 of its object, and a stack pointer is only added to",
		`^math between|^value -?\d+ makes|pointer offset -?\d+ is not allowed|subtraction from stack pointer`, nil),
	policy("own-frame", "a pointer to a frame does not outlive it, and all frames fit 512 bytes",
		`^cannot (return stack pointer|spill pointers to stack)|^combined stack size|^the call stack of|^recursive call`, nil),
	policy("short-lock", "one lock is held at a time, with no call and no load from the packet",
		`while holding a lock|^Locking two|inside bpf_spin_lock|cannot be mixed with socket references`, nil),
	policy("known-size", "a helper's size is not 0, and a record's size and a lock's address are constants",
		`zero-sized read|size=0$|is not a known constant|doesn't have constant offset`, nil),
	policy("speculation", "the program is safe under speculative execution too", `tried to (add|sub) from different|has unknown scalar with mixed|speculat`, nil),
	policy("complexity", "verification is short", `too large|too complex|too many`, nil),
}

// Breach is a restriction that an instruction breaks.
type Breach struct {
	*Policy
	PC int
}

// Breaches returns the restrictions that a program is seen to break without a run.
func Breaches(p *isa.Program) []Breach {
	var found []Breach
	for i := range Policies {
		if policy := &Policies[i]; policy.breaks != nil && p.Type != isa.Plain {
			if pc := policy.breaks(p); pc >= 0 {
				found = append(found, Breach{policy, pc})
			}
		}
	}
	return found
}

// PolicyOf returns the restriction that a line of the verifier's complaint names, or nil.
func PolicyOf(complaint []string) *Policy {
	for i := range Policies {
		if slices.ContainsFunc(complaint, Policies[i].complaint.MatchString) {
			return &Policies[i]
		}
	}
	return nil
}
