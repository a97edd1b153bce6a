// Package rules names what makes an eBPF program safe, and has the tables of contexts and helpers. Packages
// spec and interp each apply them in their own way. What the verifier forbids although it is safe is in
// policy.go, which neither of them reads.
package rules

import "fmt"

// Rule is a rule of safety. Its name starts with its property.
type Rule string

// Control flow: a program ends by exit.
const (
	// Defined: each instruction that runs is defined, and so is the helper that it calls.
	Defined Rule = "control/defined"
	// Confined: control passes only to the start of an instruction.
	Confined Rule = "control/confined"
	// Depth: there are at most MaxFrames frames.
	Depth Rule = "control/depth"
	// Ends: at most MaxSteps instructions run.
	Ends Rule = "control/ends"
)

// Memory: every access, a helper's too, is to an object that the program may use.
const (
	// Pointer: the address is a pointer, and neither null nor any other number.
	Pointer Rule = "memory/pointer"
	// Live: the object is no returned frame, submitted record or moved packet.
	Live Rule = "memory/live"
	// Bounds: all the bytes are inside the object.
	Bounds Rule = "memory/bounds"
	// Permitted: the object allows this access to these bytes.
	Permitted Rule = "memory/permitted"
	// Argument: a helper is given the kind of object that it expects.
	Argument Rule = "memory/argument"
)

// Resources: what is taken is given back, once.
const (
	// Released: no record is reserved at the end.
	Released Rule = "resources/released"
	// Unlocked: no lock is held at the end.
	Unlocked Rule = "resources/unlocked"
	// Paired: a lock is taken only when it is free, and freed only when it is held.
	Paired Rule = "resources/paired"
)

// Integrity: the registers are used as the machine defines them.
const (
	// FramePointer: r10 is never written.
	FramePointer Rule = "integrity/frame-pointer"
	// Written: a register is written before it is read. What it holds until then depends on the JIT.
	Written Rule = "integrity/initialised"
)

// Data: without CAP_PERFMON, a program learns nothing of the kernel's memory or addresses.
const (
	// Initialised: a byte of the stack is written before it is read.
	Initialised Rule = "data/initialised"
	// Secret: no pointer becomes a number, leaves the stack and registers, or is compared with a number but 0.
	// Nor is the kernel's memory read by a helper.
	Secret Rule = "data/secret"
)

// The machine's dimensions.
const (
	StackSize = 512
	MaxFrames = 8
	MaxSteps  = 1_000_000
	// Near is how far outside its object a pointer may be for a comparison to be modelled: not so far that
	// its address wraps around.
	Near = 1 << 40
	// An object's address is KernelHalf with any of AddressBits, and for a packet any of the lowest three too.
	KernelHalf  = 0xffff880000000000
	AddressBits = 0x000003fffffffff8
	// MaxCPUs is the most that Linux can be built for.
	MaxCPUs = 8192
	// EthernetHeader is the least that a device hands to XDP.
	EthernetHeader = 14
)

// Fate says how a run ended.
type Fate uint8

// The fates.
const (
	Exited     Fate = iota
	Broke           // a rule
	Unmodelled      // it did something of which nothing is known
	Cut             // it was stopped before it ended
)

// Ending is the end of one run.
type Ending struct {
	Fate Fate
	// PC is the slot of the last instruction.
	PC     int
	Rule   Rule
	Detail string
}

// Source says what an input stands for.
type Source uint8

// The sources.
const (
	Memory Source = iota
	Result
	Success
	Sampled
	Address
	Length
	Metadata
)

// Key names an input: a value that the program does not decide. PC is -1 for what it starts with.
type Key struct {
	PC, Visit int
	Source    Source
	Index     int
}

// Input is an input with its value.
type Input struct {
	Key
	Value uint64
}

func (in Input) String() string {
	what := [...]string{"the memory holds", "the result is", "success is", "a sampled value is",
		"the object's address has the bits", "the packet's length is", "the metadata's length is"}[in.Source]
	where := fmt.Sprintf("at %d", in.PC)
	switch {
	case in.PC < 0:
		where = "at the start"
	case in.Visit > 0:
		where += fmt.Sprintf(", pass %d", in.Visit+1)
	}
	return fmt.Sprintf("%s: %s %#x", where, what, in.Value)
}
