// Package interp runs an eBPF program on concrete values, and stops where it breaks a rule. It only computes:
// nothing reaches any kernel.
//
// It shares no semantics with package spec, so that each is a check on the other.
package interp

import (
	"fmt"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

// Options say how to run.
type Options struct {
	// Choose, if set, gives every input. Otherwise they are those of the Scene.
	Choose func(rules.Key) uint64
	Scene  Scene
	// Steps, unless 0, is how many instructions run before the run is cut.
	Steps int
	// Watch, if set, sees the registers before each instruction, and returns whether to go on.
	Watch func(pc int, regs *Registers) bool
}

// Outcome is what a run did.
type Outcome struct {
	rules.Ending
	// Result is r0, if the program exited.
	Result uint64
	// Inputs are those that it used, up to MaxInputs.
	Inputs []rules.Input
	// Guessed says that the Scene did not decide some input, such as the time. That was then 0.
	Guessed bool
}

// MaxInputs bounds what a long loop leaves in Outcome.Inputs.
const MaxInputs = 1 << 14

// Given returns a Choose that gives these inputs, and 0 for any other.
func Given(inputs []rules.Input) func(rules.Key) uint64 {
	values := make(map[rules.Key]uint64, len(inputs))
	for _, in := range inputs {
		values[in.Key] = in.Value
	}
	return func(key rules.Key) uint64 { return values[key] }
}

// Word is what a register holds.
type Word struct {
	// n is a number, or an offset into a region.
	n   uint64
	in  *region
	set bool
}

// Number returns the word if it is one.
func (w Word) Number() (uint64, bool) { return w.n, w.set && w.in == nil }

// String returns "" for a register that holds nothing.
func (w Word) String() string {
	switch {
	case !w.set:
		return ""
	case w.in != nil && w.in.sort == stackFrame:
		return fmt.Sprintf("fp%+d", int64(w.n)-w.in.high)
	case w.in != nil:
		return fmt.Sprintf("%v%+d", w.in.sort, int64(w.n))
	}
	return fmt.Sprintf("%#x", w.n)
}

func number(n uint64) Word { return Word{n: n, set: true} }

// Registers are those of one frame.
type Registers [isa.Registers]Word

type caller struct {
	regs Registers
	pc   int
}

type cpu struct {
	*isa.Program
	Options
	out     Outcome
	pc      int
	passes  []int
	regs    Registers
	callers []caller
	ctx     *region
	packet  *region
	maps    map[int32]*region
	arrays  map[entry]*region
	records int
	// reserved is what the rings have given out, at most.
	reserved uint64
	locks    int
}

type stop struct{}

// Run runs a program.
func Run(p *isa.Program, options Options) (out Outcome) {
	c := &cpu{Program: p, Options: options, pc: -1, passes: make([]int, len(p.Insns))}
	defer func() {
		if r := recover(); r != (stop{}) {
			panic(r)
		}
		out = c.out
	}()
	c.setUp()
	second := make([]bool, len(p.Insns)+1)
	for pc, i := range p.All() {
		second[pc+1] = i.Op == isa.WideLoad
	}
	for next, steps := 0, 0; ; steps++ {
		if next < 0 || next >= len(p.Insns) || second[next] {
			c.broke(rules.Confined, "control passes to slot %d, where no instruction starts", next)
		}
		c.pc = next
		switch {
		case steps == rules.MaxSteps:
			c.broke(rules.Ends, "it is still running after %d instructions", steps)
		case steps == c.Steps && steps > 0, c.Watch != nil && !c.Watch(c.pc, &c.regs):
			c.end(rules.Ending{Fate: rules.Cut})
		case c.passes[c.pc] == 0 && !isa.Defined(p.Insns[c.pc:]):
			c.broke(rules.Defined, "there is no such instruction")
		}
		next = c.step(p.Insns[c.pc])
		c.passes[c.pc]++
	}
}

func (c *cpu) end(e rules.Ending) {
	e.PC = max(c.pc, 0)
	c.out.Ending = e
	panic(stop{})
}

func (c *cpu) broke(rule rules.Rule, format string, args ...any) {
	c.end(rules.Ending{Fate: rules.Broke, Rule: rule, Detail: fmt.Sprintf(format, args...)})
}

func (c *cpu) unknown(what string) { c.end(rules.Ending{Fate: rules.Unmodelled, Detail: what}) }

func (c *cpu) guarded() bool { return c.Privilege < isa.Perfmon }

func (c *cpu) here(source rules.Source, index int) rules.Key {
	if c.pc < 0 {
		return rules.Key{PC: -1, Source: source, Index: index}
	}
	return rules.Key{PC: c.pc, Visit: c.passes[c.pc], Source: source, Index: index}
}

// A fact is what the Scene says of an input.
type fact struct {
	value uint64
	known bool
}

func is(value uint64) fact { return fact{value, true} }

func whether(holds, known bool) fact {
	if holds {
		return fact{1, known}
	}
	return fact{0, known}
}

func (c *cpu) draw(key rules.Key, bits int, scene fact) uint64 {
	value := scene.value
	if c.Choose != nil {
		value = c.Choose(key)
	} else if !scene.known {
		c.out.Guessed = true
	}
	if value &= ^uint64(0) >> (64 - bits); len(c.out.Inputs) < MaxInputs {
		c.out.Inputs = append(c.out.Inputs, rules.Input{Key: key, Value: value})
	}
	return value
}

func (c *cpu) get(r isa.Reg) Word {
	if !c.regs[r].set {
		c.broke(rules.Written, "r%d has not been written", r)
	}
	return c.regs[r]
}

func (c *cpu) put(r isa.Reg, w Word) {
	if r == isa.R10 {
		c.broke(rules.FramePointer, "it writes r10")
	}
	c.regs[r] = w
}

// bits returns a number, or the address of a pointer.
func (c *cpu) bits(w Word) uint64 {
	r := w.in
	if r == nil {
		return w.n
	}
	if c.guarded() {
		c.broke(rules.Secret, "the address of %s is used as a number", r.sort)
	}
	if r.base == 0 {
		r.base = c.draw(r.key, 64, fact{})
		if r.sort == packetData {
			r.base &= rules.AddressBits | 7
		} else {
			r.base &= rules.AddressBits
		}
		r.base |= rules.KernelHalf
	}
	return r.base + w.n
}

func (c *cpu) step(i isa.Insn) int {
	target, _ := i.Target(c.pc)
	switch {
	case i.IsALU():
		c.put(i.Dst, c.alu(i))
	case i.IsExit():
		return c.exit()
	case i.CallsLocal():
		c.callLocal()
		return target
	case i.CallsHelper():
		c.afterCall(c.helper(i.Imm))
	case i.IsJump() && i.Code() == isa.Call:
		c.unknown("a call of a kernel function")
	case i.IsJump() && i.Code() == isa.MayGoto:
		c.unknown("may_goto")
	case i.IsJump():
		if i.Code() == isa.Ja || c.taken(i) {
			return target
		}
	case i.Op == isa.WideLoad:
		c.put(i.Dst, c.wide(i, c.Insns[c.pc+1]))
	case i.Class() == isa.LD:
		return c.legacyLoad(i)
	default:
		c.memory(i)
	}
	return c.pc + i.Slots()
}

func (c *cpu) callLocal() {
	if len(c.callers)+1 == rules.MaxFrames {
		c.broke(rules.Depth, "there are %d frames already", rules.MaxFrames)
	}
	c.callers = append(c.callers, caller{c.regs, c.pc})
	c.regs[isa.R0] = Word{}
	clear(c.regs[isa.R6:])
	c.newFrame()
}

func (c *cpu) newFrame() {
	c.regs[isa.R10] = c.newRegion(stackFrame, rules.StackSize).pointer(rules.StackSize)
}

func (c *cpu) afterCall(r0 Word) {
	c.regs[isa.R0] = r0
	clear(c.regs[isa.R1:isa.R6])
}

func (c *cpu) exit() int {
	if n := len(c.callers) - 1; n >= 0 {
		back, r0 := c.callers[n], c.regs[isa.R0]
		c.regs[isa.R10].in.gone = true
		c.regs, c.callers = back.regs, slices.Delete(c.callers, n, n+1)
		c.afterCall(r0)
		return back.pc + 1
	}
	switch {
	case c.locks > 0:
		c.broke(rules.Unlocked, "a spin lock is still held")
	case c.records > 0:
		c.broke(rules.Released, "a record is still reserved")
	}
	c.out.Result = c.bits(c.get(isa.R0))
	c.end(rules.Ending{Fate: rules.Exited})
	return 0
}
