package writeup

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/vlog"
)

// Selftest returns a file for test_progs that fails while the kernel has the bug.
func (c Case) Selftest() string {
	p := c.Program
	var b strings.Builder
	b.WriteString("// SPDX-License-Identifier: GPL-2.0\n\n#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n#include \"bpf_misc.h\"\n")
	for index := range p.Maps {
		declareMap(&b, p, index)
	}
	starts := []int{0}
	for pc, i := range p.All() {
		if target, _ := i.Target(pc); i.CallsLocal() && target > 0 && target < len(p.Insns) {
			starts = append(starts, target)
		}
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	for n, start := range starts {
		if b.WriteString("\n"); start == 0 {
			c.writeExpectations(&b)
		} else {
			fmt.Fprintf(&b, "static __naked __noinline __used void func%d(void)\n", start)
		}
		writeFunction(&b, p, start, append(starts, len(p.Insns))[n+1])
	}
	b.WriteString("\nchar _license[] SEC(\"license\") = \"GPL\";\n")
	return b.String()
}

// loads reports whether the program has a wide load of one kind for a map.
func loads(p *isa.Program, index int, what isa.Reg) bool {
	return slices.ContainsFunc(p.Insns, func(i isa.Insn) bool { return i.UsesMap() && i.Src == what && int(i.Imm) == index })
}

// declareMap makes a value that is addressed directly a variable, as libbpf needs it to be.
func declareMap(b *strings.Builder, p *isa.Program, index int) {
	m, name := p.Maps[index], isa.MapName(index)
	switch {
	case !loads(p, index, isa.MapValue):
	case m.ReadOnly:
		content := "{}"
		if m.Frozen != "" {
			content = cBytes([]byte(m.Frozen))
		}
		fmt.Fprintf(b, "\nconst volatile char %s_value[%d] SEC(\".rodata.%[1]s\") = %[3]s;\n", name, m.Value, content)
	default:
		fmt.Fprintf(b, "\nchar %s_value[%d] SEC(\".data.%[1]s\");\n", name, m.Value)
	}
	if !loads(p, index, isa.MapHandle) {
		return
	}
	if m.HasLock {
		fmt.Fprintf(b, "\nstruct %s_locked {\n\tchar before[%d];\n\tstruct bpf_spin_lock lock;\n\tchar after[%d];\n} __attribute__((packed));\n",
			name, m.Lock, m.Value-m.Lock-isa.LockSize)
	}
	fmt.Fprintf(b, "\nstruct {\n\t__uint(type, %s);\n\t__uint(max_entries, %d);\n", mapType(m), m.Entries)
	switch {
	case m.HasLock:
		fmt.Fprintf(b, "\t__type(key, __u%d);\n\t__type(value, struct %s_locked);\n", 8*m.Key, name)
	case m.Kind != isa.Ring:
		fmt.Fprintf(b, "\t__uint(key_size, %d);\n\t__uint(value_size, %d);\n", m.Key, m.Value)
	}
	if flags := mapFlags(m); flags != "" {
		fmt.Fprintf(b, "\t__uint(map_flags, %s);\n", flags)
	}
	fmt.Fprintf(b, "} %s SEC(\".maps\");\n", name)
}

func (c Case) writeExpectations(b *strings.Builder) {
	p, suffix := c.Program, ""
	if p.Privilege < isa.Perfmon {
		suffix = "_unpriv"
	}
	if p.Privilege == isa.BPF {
		b.WriteString("/* Linux 6.12 lacks __caps_unpriv. */\n")
	}
	fmt.Fprintf(b, "SEC(%q)\n__description(%s)\n", [...]string{"socket", "tc", "xdp"}[p.Type], cString(c.Title))
	if c.Outcome == judge.AcceptedUnsafe || c.Outcome != judge.RejectedSafe && !c.Reply.Accepted() {
		fmt.Fprintf(b, "__failure%s\n", suffix)
	} else {
		fmt.Fprintf(b, "__success%s\n", suffix)
	}
	if p.Privilege == isa.BPF {
		b.WriteString("__caps_unpriv(CAP_BPF | CAP_NET_ADMIN)\n")
	}
	if p.Checkpoints {
		b.WriteString("__flag(BPF_F_TEST_STATE_FREQ)\n")
	}
	switch {
	case c.Outcome == judge.WrongResult:
		b.WriteString("/* The result depends on the packet and the maps, which the C reproducer sets up. */\n")
	case strings.HasPrefix(c.Logged, vlog.ContradictionStart):
		b.WriteString("__flag(BPF_F_TEST_REG_INVARIANTS)\n")
	case c.Logged != "":
		fmt.Fprintf(b, "/* Add a __msg with what is right, which this is not. */\n__log_level(2) // __msg%s(%s)\n", suffix, cString(c.Logged))
	}
	b.WriteString("__naked void quern_finding(void)\n")
}

func writeFunction(b *strings.Builder, p *isa.Program, start, end int) {
	b.WriteString("{\n\tasm volatile (\n")
	var operands []string
	for pc, i := range p.All() {
		if pc < start || pc >= end {
			continue
		}
		text, operand := assembly(p, pc, i)
		if operand != "" && !slices.Contains(operands, operand) {
			operands = append(operands, operand)
		}
		if text != "" {
			fmt.Fprintf(b, "\t\"%s;\"\n", text)
			continue
		}
		for code := range slices.Chunk(isa.Encode(p.Insns[pc:min(pc+i.Slots(), end)]), 8) {
			fmt.Fprintf(b, "\t\".8byte %#016x;\" /* %s */\n", binary.LittleEndian.Uint64(code), p.Line(pc))
		}
	}
	fmt.Fprintf(b, "\t:\n\t:%s\n\t: __clobber_all);\n}\n", strings.Join(operands, ","))
}

// assembly returns "" for an instruction that some assemblers lack, or read otherwise.
func assembly(p *isa.Program, pc int, i isa.Insn) (text, operand string) {
	line := p.Line(pc)
	target, _ := i.Target(pc)
	switch {
	case line[0] == '.':
	case i.UsesMap():
		name := isa.MapName(int(i.Imm))
		if i.Src == isa.MapHandle {
			return fmt.Sprintf("r%d = %%[%s] ll", i.Dst, name), " __imm_addr(" + name + ")"
		}
		return fmt.Sprintf("r%d = %%[%s_value]%+d ll", i.Dst, name, p.Insns[pc+1].Imm), " __imm_addr(" + name + "_value)"
	case i.CallsLocal() && target > 0 && target < len(p.Insns):
		return fmt.Sprintf("call func%d", target), ""
	case i.CallsHelper() && i.Imm > 0 && i.Imm <= isa.LastHelper():
		name := isa.HelperName(i.Imm)
		return "call %[" + name + "]", " __imm(" + name + ")"
	case i.Op == isa.JMP|isa.Ja, i.IsBranch() && i.Code() != isa.Jset && i.Code() != isa.MayGoto:
		return strings.Replace(strings.Replace(line, "goto pc", "goto ", 1), fmt.Sprintf(" %#x ", uint32(i.Imm)), fmt.Sprintf(" %d ", i.Imm), 1), ""
	case i.IsExit(), i.Op == isa.WideLoad && i.Src == 0, (i.Class() == isa.LDX || i.Class() == isa.STX) && i.Mode() == isa.Mem,
		i.IsALU() && i.Off == 0 && i.Code() != isa.Mod && i.Code() != isa.End:
		return line, ""
	}
	return "", ""
}
