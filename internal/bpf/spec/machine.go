// Package spec is the specification: what each instruction does, and when it breaks a rule of package rules.
// The numbers in comments are sections of RFC 9669.
//
// It runs one path. Values are terms over the program's inputs, and wherever the path depends on one, the
// caller's Path decides. It does no I/O and knows no solver.
package spec

import (
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// Path leads a run.
type Path interface {
	// Input returns the variable for an input.
	Input(key rules.Key, bits int) *term.Term
	// Decide returns the value that a term has on this path.
	Decide(t *term.Term) uint64
	// Step is told each slot before it runs, and returns whether to go on.
	Step(pc int) bool
}

// A value is unwritten if bits is nil. If it has an object, it is a pointer and bits is its offset.
// What may be null is a pointer on one path and the number 0 on another.
type value struct {
	bits   *term.Term
	object *object
}

type frame struct {
	regs     [isa.Registers]value
	returnTo int
}

type machine struct {
	*term.Builder
	*isa.Program
	path    Path
	pc      int
	visits  []int
	frames  []frame
	regs    *[isa.Registers]value
	context *object
	packet  *object
	handles map[int32]*object
	// elements are those of arrays that have been looked up.
	elements []element
	records  []*object
	locks    []*object
	result   *term.Term
}

// Run follows one path from the start, or from a sample if there is one. If it exits, the term is r0.
func Run(b *term.Builder, p *isa.Program, from *Sample, path Path) (end rules.Ending, result *term.Term) {
	m := &machine{Builder: b, Program: p, path: path, pc: -1, visits: make([]int, len(p.Insns)), handles: map[int32]*object{}}
	defer func() {
		// A run ends by panic, so that each rule can be one line.
		r := recover()
		ending, ended := r.(rules.Ending)
		if !ended {
			panic(r)
		}
		end, result = ending, m.result
	}()
	m.start()
	next := 0
	if from != nil {
		next = m.assume(from)
	}
	starts := make([]bool, len(p.Insns))
	for pc := range p.All() {
		starts[pc] = true
	}
	for steps := 0; ; steps++ {
		m.insist(next >= 0 && next < len(starts) && starts[next], rules.Confined)
		m.pc = next
		m.insist(steps < rules.MaxSteps, rules.Ends)
		if !path.Step(m.pc) {
			panic(rules.Ending{Fate: rules.Cut, PC: m.pc})
		}
		m.insist(isa.Defined(p.Insns[m.pc:]), rules.Defined)
		next = m.execute(p.Insns[m.pc])
		m.visits[m.pc]++
	}
}

func (m *machine) start() {
	m.enter(0)
	if m.Type == isa.Plain {
		m.regs[isa.R1] = m.newObject(private, m.Int(len(m.Memory))).at(m.Int(0))
		m.regs[isa.R1].object.content = string(m.Memory)
		m.regs[isa.R2] = value{bits: m.Int(len(m.Memory))}
		return
	}
	_, size := rules.Context(m.Type)
	m.context = m.newObject(context, m.Int(size))
	m.regs[isa.R1] = m.context.at(m.Int(0))
	m.newPacket()
}

// execute returns the slot that runs next.
func (m *machine) execute(i isa.Insn) int {
	switch {
	case i.IsALU():
		m.arithmetic(i)
	case i.IsJump():
		return m.jump(i)
	case i.Op == isa.WideLoad:
		m.wideLoad(i, m.Insns[m.pc+1])
	case i.Class() == isa.LD:
		return m.packetLoad(i)
	case i.IsAtomic():
		m.atomic(i)
	default:
		m.loadOrStore(i)
	}
	return m.pc + i.Slots()
}

func (m *machine) holds(condition *term.Term) bool { return m.path.Decide(condition) != 0 }

func (m *machine) require(condition *term.Term, rule rules.Rule) { m.insist(m.holds(condition), rule) }

func (m *machine) insist(holds bool, rule rules.Rule) {
	if !holds {
		panic(rules.Ending{Fate: rules.Broke, PC: max(m.pc, 0), Rule: rule})
	}
}

// protect applies a rule of data.
func (m *machine) protect(rule rules.Rule) { m.insist(m.Privilege >= isa.Perfmon, rule) }

func (m *machine) unmodelled(what string) {
	panic(rules.Ending{Fate: rules.Unmodelled, PC: m.pc, Detail: what})
}

func (m *machine) key(source rules.Source, index int) rules.Key {
	key := rules.Key{PC: m.pc, Source: source, Index: index}
	if m.pc >= 0 {
		key.Visit = m.visits[m.pc]
	}
	return key
}

func (m *machine) input(source rules.Source, bits int) *term.Term {
	return m.path.Input(m.key(source, 0), bits)
}

func (m *machine) read(r isa.Reg) value {
	m.insist(m.regs[r].bits != nil, rules.Written)
	return m.regs[r]
}

func (m *machine) write(r isa.Reg, v value) {
	m.insist(r != isa.R10, rules.FramePointer)
	m.regs[r] = v
}

// number turns a pointer into its address.
func (m *machine) number(v value) *term.Term {
	if v.object == nil {
		return v.bits
	}
	m.protect(rules.Secret)
	free := uint64(rules.AddressBits)
	if v.object.kind == packet {
		free |= 7
	}
	base := m.Op(term.And, 64, m.path.Input(v.object.address, 64), m.Const(free))
	return m.Op(term.Add, 64, m.Op(term.Or, 64, base, m.Const(rules.KernelHalf)), v.bits)
}

// operand is the source register, or the immediate with its sign extended (4).
func (m *machine) operand(i isa.Insn) value {
	if i.ByReg() {
		return m.read(i.Src)
	}
	return value{bits: m.Int(int(i.Imm))}
}
