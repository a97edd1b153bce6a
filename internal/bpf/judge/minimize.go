package judge

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/least"
)

// Minimize returns a short program of which still is true, given that it is of p.
func Minimize(p *isa.Program, still func(*isa.Program) bool) *isa.Program {
	try := func(candidate *isa.Program) bool {
		candidate.DropUnreachable()
		if candidate.DropUnusedMaps(); len(candidate.Insns) == 0 || !still(candidate) {
			return false
		}
		p = candidate
		return true
	}
	for before := 0; before != len(p.Insns); {
		before = len(p.Insns)
		whole := p
		least.Of(whole.Starts(), func(kept []int) bool {
			candidate := whole.Clone()
			for _, pc := range slices.Backward(whole.Starts()) {
				if !slices.Contains(kept, pc) {
					candidate.Replace(pc, pc+whole.Insns[pc].Slots())
				}
			}
			return try(candidate)
		})
		// What only makes a number that does not matter goes once the number is a constant.
		for pc := len(p.Insns) - 1; pc >= 0; pc-- {
			if pc >= len(p.Insns) {
				continue
			}
			i := p.Insns[pc]
			if i.CallsLocal() {
				i.Dst = isa.R0
			} else if i.Class() != isa.LDX && (!i.IsALU() || i.Code() != isa.Mov || !i.ByReg()) {
				continue
			}
			candidate := p.Clone()
			if candidate.Insns[pc] = (isa.Insn{Op: isa.ALU64 | isa.Mov, Dst: i.Dst}); try(candidate) {
				before = 0
			}
		}
	}
	for _, plainer := range []func(*isa.Program){
		func(c *isa.Program) { c.Checkpoints = false },
		func(c *isa.Program) { c.Type = isa.SocketFilter },
	} {
		candidate := p.Clone()
		if plainer(candidate); candidate.Text() != p.Text() {
			try(candidate)
		}
	}
	return p
}
