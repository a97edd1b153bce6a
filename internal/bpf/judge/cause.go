package judge

import (
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
)

// The causes that a complaint names by itself.
var statedCauses = []struct {
	complaint *regexp.Regexp
	cause     string
}{
	{regexp.MustCompile(`prohibited|tried to subtract pointer|partial copy|sign-extension part|invalid size of register|corrupt spilled|leak|not a known value|unexpected pointer`),
		"a pointer may become a number in some ways and not in others"},
	{regexp.MustCompile(`_or_null`), "a result that cannot be null is taken as nullable"},
	{regexp.MustCompile(`var-offset stack write`), "a store at a variable offset is refused on a stack that is not yet written"},
	{regexp.MustCompile(`infinite loop`), "a loop is taken as endless"},
}

// A loss is an instruction after which the verifier knows less than it could.
type loss struct {
	cause string
	is    func(i isa.Insn, before, after map[isa.Reg]vlog.Fact) bool
}

func arithmetic(codes ...uint8) func(isa.Insn, map[isa.Reg]vlog.Fact, map[isa.Reg]vlog.Fact) bool {
	return func(i isa.Insn, _, _ map[isa.Reg]vlog.Fact) bool {
		return i.IsALU() && slices.Contains(codes, i.Code())
	}
}

// The surest come first.
var losses = []loss{
	{"a range is lost in a division or modulo", arithmetic(isa.Div, isa.Mod)},
	{"a range is lost in a variable shift", func(i isa.Insn, before, _ map[isa.Reg]vlog.Fact) bool {
		return arithmetic(isa.Lsh, isa.Rsh, isa.Arsh)(i, nil, nil) && i.ByReg() && (before[i.Src].Unknown != 0 || before[i.Src].Known >= uint64(i.Width()))
	}},
	{"a range is lost in a stack store that is not 8-aligned", func(i isa.Insn, before, _ map[isa.Reg]vlog.Fact) bool {
		place, onStack := stackPlace(i, before)
		return onStack && i.Class() != isa.LDX && place%8 != 0
	}},
	{"a value is lost in an atomic operation", func(i isa.Insn, _, after map[isa.Reg]vlog.Fact) bool {
		return i.IsAtomic() && (i.Imm&isa.Fetch == 0 || isBlank(after[fetched(i)]))
	}},
	{"a value is lost in memory", func(i isa.Insn, before, after map[isa.Reg]vlog.Fact) bool {
		_, onStack := stackPlace(i, before)
		return i.Class() == isa.LDX && onStack && isBlank(after[i.Dst])
	}},
	{"a range is lost in a negation, byte swap or sign extension", func(i isa.Insn, _, _ map[isa.Reg]vlog.Fact) bool {
		return arithmetic(isa.Neg, isa.End)(i, nil, nil) || i.IsALU() && i.Code() == isa.Mov && i.Off != 0
	}},
}

// isBlank reports whether nothing is known of a number but its size.
func isBlank(f vlog.Fact) bool {
	return f.Kind == vlog.Scalar && f.Known == 0 && slices.Contains([]uint64{0xff, 0xffff, 0xffffffff, ^uint64(0)}, f.Unknown)
}

func fetched(i isa.Insn) isa.Reg {
	if i.Imm == isa.CmpXchg {
		return isa.R0
	}
	return i.Src
}

func baseOf(i isa.Insn) isa.Reg {
	if i.Class() == isa.LDX {
		return i.Src
	}
	return i.Dst
}

func stackPlace(i isa.Insn, regs map[isa.Reg]vlog.Fact) (int, bool) {
	base := regs[baseOf(i)]
	return base.Offset + int(i.Off), i.Class() >= isa.LDX && i.Class() <= isa.STX && (baseOf(i) == isa.R10 || base.Kind == vlog.Frame)
}

var addressIsNumber = regexp.MustCompile(`invalid mem access 'scalar'|misaligned access off`)

// fetchesOverPointer reports whether the verifier has checked an atomic operation's write with the number that it
// fetches in the place of its address. That may read as a complaint about alignment.
func fetchesOverPointer(p *isa.Program, log *vlog.Log) bool {
	i := p.Insns[log.Last.PC]
	return i.IsAtomic() && i.Imm&isa.Fetch != 0 && fetched(i) == i.Dst && slices.ContainsFunc(log.Complaint, addressIsNumber.MatchString)
}

// cause says why the verifier has rejected a safe program, of which reached has the slots that can run.
// It is a guess from the complaint and the instructions that feed the rejected one, good enough to group by.
func cause(p *isa.Program, log *vlog.Log, reached []bool) string {
	complaint := strings.Join(log.Complaint, "\n")
	if !reached[log.Last.PC] {
		return "it follows a path that no input takes"
	}
	if fetchesOverPointer(p, log) {
		return "a fetching atomic operation has its pointer as its source"
	}
	for _, stated := range statedCauses {
		if stated.complaint.MatchString(complaint) {
			return stated.cause
		}
	}
	feeding := slice(p, log.Path())
	for _, l := range losses {
		if slices.ContainsFunc(feeding, func(v visit) bool { return l.is(v.Insn, v.before, v.after) }) {
			return l.cause
		}
	}
	if strings.Contains(complaint, "packet") {
		return "the packet is longer than it has noted"
	}
	return "a range, or a relation between values, is wider than need be"
}

type visit struct {
	isa.Insn
	before, after map[isa.Reg]vlog.Fact
}

// slice returns the instructions of a path that the last one's address or arguments come from. It tells
// frames apart no more than it needs to: a few instructions too many do no harm.
func slice(p *isa.Program, path []*vlog.Step) []visit {
	visits := make([]visit, len(path))
	known := map[isa.Reg]vlog.Fact{}
	for n, step := range path {
		i := p.Insns[step.PC]
		for r, fact := range step.Registers() {
			known[r] = fact
		}
		visits[n] = visit{Insn: i, before: map[isa.Reg]vlog.Fact{i.Dst: known[i.Dst], i.Src: known[i.Src]}}
		if n > 0 {
			visits[n-1].after = step.Registers()
		}
	}
	var regs [16]bool
	slots := map[int]bool{}
	last := visits[len(visits)-1]
	if h := rules.HelperOf(last.Imm); last.CallsHelper() && h != nil {
		for n := range h.Args {
			regs[1+n] = true
		}
	} else {
		regs[baseOf(last.Insn)] = true
	}
	var feeding []visit
	for _, v := range slices.Backward(visits[:len(visits)-1]) {
		if v.feeds(&regs, slots) {
			feeding = append(feeding, v)
		}
	}
	return feeding
}

// feeds reports whether v writes any of the wanted registers or stack slots, and if so wants its operands.
func (v visit) feeds(regs *[16]bool, slots map[int]bool) bool {
	place, onStack := stackPlace(v.Insn, v.before)
	place &^= 7
	switch {
	case v.CallsHelper():
		regs[isa.R0] = false
	case v.IsBranch() && v.ByReg() && (regs[v.Dst] || regs[v.Src]):
		regs[v.Dst], regs[v.Src] = true, true
	case v.IsALU() && regs[v.Dst]:
		if regs[v.Dst] = v.Code() != isa.Mov; v.ByReg() && v.Code() != isa.End {
			regs[v.Src] = true
		}
		return true
	case v.Class() <= isa.LDX && regs[v.Dst]:
		regs[v.Dst], slots[place] = false, slots[place] || onStack
		return true
	case v.IsAtomic() && v.Imm&isa.Fetch != 0 && regs[fetched(v.Insn)]:
		regs[fetched(v.Insn)], slots[place] = false, slots[place] || onStack
		return true
	case v.Class() != isa.LDX && onStack && slots[place]:
		slots[place] = v.Size() < 8 || v.IsAtomic()
		regs[v.Src] = regs[v.Src] || v.Class() == isa.STX
		return true
	}
	return false
}

var digits = regexp.MustCompile(`-?\d+`)

// Wording returns the verifier's complaint without its numbers.
func Wording(p *isa.Program, reply *trial.Reply) string {
	return digits.ReplaceAllString(strings.Join(vlog.Parse(p, reply.Log).Complaint, "\n"), "")
}
