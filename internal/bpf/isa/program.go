package isa

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Limits on what is read.
const (
	MaxSlots    = 1 << 16
	MaxMaps     = 16
	MaxFileSize = 16 << 20
)

// Program is a program with all that decides the verifier's verdict on it.
type Program struct {
	Insns     []Insn
	Maps      []Map
	Type      Type
	Privilege Privilege
	// Checkpoints makes the verifier try to prune at every chance (BPF_F_TEST_STATE_FREQ).
	Checkpoints bool
	// CPUs are those of the machine that loads it, or 0 if it may be any.
	CPUs int
	// Memory is what a program of type Plain is given.
	Memory []byte
}

// Type says what a program is attached to.
type Type uint8

// The types. Plain is that of the conformance suite: r1 points to memory and r2 is its size.
const (
	SocketFilter Type = iota
	TrafficControl
	XDP
	Plain
)

var typeNames = []string{"socket_filter", "tc", "xdp", "plain"}

func (t Type) String() string { return typeNames[t] }

// Number returns the kernel's BPF_PROG_TYPE_ constant.
func (t Type) Number() uint32 { return [...]uint32{1, 3, 6, 0}[t] }

// ParseType takes the name of a type that the kernel has.
func ParseType(name string) (Type, error) {
	name = strings.ReplaceAll(strings.ToLower(name), "-", "_")
	switch name {
	case "socket":
		return SocketFilter, nil
	case "sched_cls", "classifier":
		return TrafficControl, nil
	}
	return named[Type]("program type", typeNames[:Plain], name)
}

// Privilege is what the loader may do. Each level includes those before it.
type Privilege uint8

// The levels: nothing, CAP_BPF, CAP_PERFMON as well, and CAP_SYS_ADMIN.
const (
	None Privilege = iota
	BPF
	Perfmon
	Admin
)

var privilegeNames = []string{"none", "bpf", "perfmon", "admin"}

func (p Privilege) String() string { return privilegeNames[p] }

// ParsePrivilege takes a name that String gives.
func ParsePrivilege(name string) (Privilege, error) {
	return named[Privilege]("privilege", privilegeNames, strings.ToLower(name))
}

func named[T ~uint8](what string, names []string, name string) (T, error) {
	i := slices.Index(names, name)
	if i < 0 {
		return 0, fmt.Errorf("%.40q is no %s; there are %s", name, what, strings.Join(names, ", "))
	}
	return T(i), nil
}

// MapKind says how a map holds its values.
type MapKind uint8

// The kinds. Nothing is known of an Other.
const (
	Array MapKind = iota
	Hash
	Ring
	Queue
	Stack
	Other
)

var mapKindNames = []string{"array", "hash", "ringbuf", "queue", "stack", "other"}

func (k MapKind) String() string { return mapKindNames[k] }

var mapKindNumbers = []uint32{2, 1, 27, 22, 23, 0}

// Number returns the kernel's BPF_MAP_TYPE_ constant.
func (k MapKind) Number() uint32 { return mapKindNumbers[k] }

// Map describes a map. The Entries of a Ring are its bytes.
type Map struct {
	Kind                MapKind
	Key, Value, Entries uint32
	// These restrict the program, and not user space.
	ReadOnly, WriteOnly bool
	// If HasLock, each value has a spin lock at the offset Lock.
	HasLock bool
	Lock    uint32
	// Frozen, unless empty, is the value of a read-only array of one entry that nobody can change.
	Frozen string
}

// LockSize is the size of a spin lock.
const LockSize = 4

// MapName is what listings and the kernel call the map at an index.
func MapName(index int) string { return fmt.Sprintf("m%d", index) }

// Clone returns a copy whose instructions and maps may be changed.
func (p *Program) Clone() *Program {
	clone := *p
	clone.Insns, clone.Maps = slices.Clone(p.Insns), slices.Clone(p.Maps)
	return &clone
}

// All yields each instruction with its slot, but not the second halves of wide loads.
func (p *Program) All() iter.Seq2[int, Insn] {
	return func(yield func(int, Insn) bool) {
		for pc := 0; pc < len(p.Insns) && yield(pc, p.Insns[pc]); {
			pc += p.Insns[pc].Slots()
		}
	}
}

// Starts returns the slot of each instruction.
func (p *Program) Starts() []int {
	var starts []int
	for pc := range p.All() {
		starts = append(starts, pc)
	}
	return starts
}

// Replace puts insns in the place of the slots from begin to end. Other jumps keep their targets, and those
// that led to the slots lead to begin.
func (p *Program) Replace(begin, end int, insns ...Insn) {
	end = min(end, len(p.Insns))
	growth := len(insns) - (end - begin)
	for pc, i := range p.All() {
		target, jumps := i.Target(pc)
		if !jumps {
			continue
		}
		from := pc
		if pc >= end {
			from += growth
		}
		if target >= end && target > begin {
			target += growth
		} else {
			target = min(target, begin)
		}
		p.Insns[pc].Aim(from, target)
	}
	p.Insns = slices.Replace(p.Insns, begin, end, insns...)
}

// DropUnusedMaps renumbers the maps that remain.
func (p *Program) DropUnusedMaps() {
	var used []int32
	var maps []Map
	for pc, i := range p.All() {
		if !i.UsesMap() {
			continue
		}
		if uint(i.Imm) >= uint(len(p.Maps)) {
			continue
		}
		if !slices.Contains(used, i.Imm) {
			used, maps = append(used, i.Imm), append(maps, p.Maps[i.Imm])
		}
		p.Insns[pc].Imm = int32(slices.Index(used, i.Imm))
	}
	p.Maps = maps
}

// Reachable says of each slot whether any jumps lead there from the first, whatever their conditions.
func (p *Program) Reachable() []bool {
	seen := make([]bool, len(p.Insns))
	for pending := []int{0}; len(pending) > 0; {
		pc := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if pc < 0 || pc >= len(seen) || seen[pc] {
			continue
		}
		seen[pc] = true
		i := p.Insns[pc]
		if target, jumps := i.Target(pc); jumps {
			pending = append(pending, target)
		}
		if !i.IsExit() && (!i.IsJump() || i.Code() != Ja) {
			pending = append(pending, pc+1)
		}
	}
	return seen
}

// DropUnreachable removes the instructions that Reachable leaves out.
func (p *Program) DropUnreachable() {
	for pc, reached := range slices.Backward(p.Reachable()) {
		if !reached {
			p.Replace(pc, pc+1)
		}
	}
}
