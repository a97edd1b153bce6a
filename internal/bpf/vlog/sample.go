package vlog

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

// Sample is the verifier's state shortly before the end of its last path.
type Sample struct {
	PC    int
	Regs  map[isa.Reg]Fact
	Stack []Slot
	// Path is the slots that follow, from PC to the last.
	Path []int
}

// Slot is 8 bytes of the stack.
type Slot struct {
	Offset  int
	Written [8]bool
	// If Size is not 0, so many of the first bytes hold a value of which Fact is true.
	Size int
	Fact Fact
}

// Sample returns the state so many steps before the last, or nil if the log does not give it all: in a called
// function, with a lock or a record, or with a pointer that is not a Kind.
func (l *Log) Sample(p *isa.Program, steps int) *Sample {
	path := l.Path()
	if len(path) <= steps || path[0].PC != 0 {
		return nil
	}
	start := len(path) - 1 - steps
	s := &Sample{PC: path[start].PC, Regs: map[isa.Reg]Fact{}}
	slots := map[int]string{}
	depth := 0
	for n, step := range path[:start+1] {
		if depth == 0 {
			maps.Copy(s.Regs, step.Registers())
			step.assignments(func(name, value string) {
				if offset, err := strconv.Atoi(strings.TrimPrefix(name, "fp")); err == nil {
					slots[offset] = value
				}
			})
		}
		switch i := p.Insns[step.PC]; {
		case n == start:
		case step.Vague, i.CallsHelper() && (i.Imm == rules.SpinLock || i.Imm == rules.RingReserve):
			return nil
		case i.IsExit():
			depth--
		case i.CallsLocal():
			depth++
			fallthrough
		case i.CallsHelper(), i.Class() == isa.LD && i.Op != isa.WideLoad:
			maps.DeleteFunc(s.Regs, func(r isa.Reg, _ Fact) bool { return r < isa.R6 })
		}
	}
	facts := slices.Collect(maps.Values(s.Regs))
	for _, offset := range slices.Sorted(maps.Keys(slots)) {
		if offset < -rules.StackSize || offset > -8 {
			return nil
		}
		slot := parseSlot(offset, slots[offset])
		if s.Stack = append(s.Stack, slot); slot.Size > 0 {
			facts = append(facts, slot.Fact)
		}
	}
	if depth != 0 || slices.ContainsFunc(facts, func(f Fact) bool { return f.Kind == Other || f.Kind >= MapHandle && f.Map >= len(p.Maps) }) {
		return nil
	}
	for _, step := range path[start:] {
		s.Path = append(s.Path, step.PC)
	}
	return s
}

// parseSlot reads a letter for each byte from the highest down, until those of a spilled register.
func parseSlot(offset int, text string) Slot {
	slot := Slot{Offset: offset, Size: 8}
	for _, size := range []int{0, 1, 2, 4, 8} {
		letters := 8 - size
		if len(text) < letters || strings.Trim(text[:letters], "m0?") != "" {
			continue
		}
		fact := parseFact(text[letters:])
		if size == 0 && len(text) > letters || size > 0 && fact.Kind == Other {
			continue
		}
		slot.Size, slot.Fact = size, fact
		for n := range letters {
			slot.Written[7-n] = text[n] != '?'
		}
		if text == "00000000" {
			slot.Size, slot.Fact = 8, Fact{Kind: Scalar}
		}
		break
	}
	return slot
}
