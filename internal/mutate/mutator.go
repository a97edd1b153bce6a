package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Mutator is one way to change a program.
type Mutator uint8

// The mutators, by group.
const (
	Insert Mutator = iota
	Argument
	Splice
	Rename
	Remove
	Graft

	Relate
	Use
	Follow
	Prepare
	Vary
	Twin

	Invent
	Borrow

	Make
	Adopt

	Integer
	Flags
	Length
	Resource
	Pointer
	Memory
	Bytes
	Name
	Image
	Array
	Option
	Cross

	mutators
)

// Group is a set of mutators that are chosen among.
type Group uint8

// The groups.
const (
	OfPrograms  Group = iota // change a program
	OfCalls                  // choose a call to add
	OfFillings               // give an added call its arguments
	OfResources              // supply a resource that a call lacks
	OfValues                 // change one value of a call
	groups
)

// Weights compare within a group. Those of values multiply that of the place.
var table = [mutators]struct {
	name   string
	group  Group
	weight float64
}{
	Insert: {"insert", OfPrograms, 45}, Argument: {"argument", OfPrograms, 35}, Splice: {"splice", OfPrograms, 15},
	Rename: {"rename", OfPrograms, 5}, Remove: {"remove", OfPrograms, 5}, Graft: {"graft", OfPrograms, 15},

	Relate: {"relate", OfCalls, 20}, Use: {"use", OfCalls, 50}, Follow: {"follow", OfCalls, 20},
	Prepare: {"prepare", OfCalls, 10}, Vary: {"vary", OfCalls, 100}, Twin: {"twin", OfCalls, 15},

	Invent: {"invent", OfFillings, 50}, Borrow: {"borrow", OfFillings, 50},

	Make: {"make", OfResources, 50}, Adopt: {"adopt", OfResources, 50},

	Integer: {"integer", OfValues, 1}, Flags: {"flags", OfValues, 1}, Length: {"length", OfValues, 1},
	Resource: {"resource", OfValues, 1}, Pointer: {"pointer", OfValues, 1}, Memory: {"memory", OfValues, 1},
	Bytes: {"bytes", OfValues, 1}, Name: {"name", OfValues, 1}, Image: {"image", OfValues, 1},
	Array: {"array", OfValues, 1}, Option: {"option", OfValues, 1}, Cross: {"cross", OfValues, 1},
}

func (m Mutator) String() string { return table[m].name }

// Group returns the mutator's group.
func (m Mutator) Group() Group { return table[m].group }

// DefaultWeight is its weight before anything is fitted or learned.
func (m Mutator) DefaultWeight() float64 { return table[m].weight }

// Mutators lists them all.
func Mutators() []Mutator {
	all := make([]Mutator, mutators)
	for i := range all {
		all[i] = Mutator(i)
	}
	return all
}

// MutatorOf returns the mutator that changes values of a type, unless nothing does.
func MutatorOf(t syzlang.Type) (Mutator, bool) {
	switch t := t.(type) {
	case *syzlang.Int, *syzlang.Proc:
		return Integer, true
	case *syzlang.Flags:
		return Flags, true
	case *syzlang.Len:
		return Length, true
	case *syzlang.ResourceRef:
		return Resource, true
	case *syzlang.Ptr:
		return Pointer, true
	case *syzlang.Vma:
		return Memory, true
	case *syzlang.Array:
		return Array, true
	case *syzlang.Union:
		return Option, true
	case *syzlang.Buffer:
		switch t.Kind {
		case syzlang.CompressedImage:
			return Image, true
		case syzlang.Blob, syzlang.Text:
			return Bytes, true
		}
		return Name, true
	}
	return 0, false
}

// Weights are fitted to a corpus. What they do not name keeps its default.
type Weights struct {
	Mutators map[Mutator]float64
	// Fields multiply the weight of a change to an argument, or to a member of a struct or union.
	Fields map[*syzlang.Field]float64
}

// Mutant is a program, and how it came about.
type Mutant struct {
	Prog  *prog.Prog
	Steps []Step
}

// Step is one use of a mutator.
type Step struct {
	Mutator Mutator
	// Calls are those that it added or changed; the last is the one that it was for. A later step may have removed some.
	Calls []*prog.Call
	// The reason is kept in parts, since a campaign never reads it.
	field *syzlang.Field
	why   string
	cause *syzlang.Call
}

// Reason says what was done, and why.
func (s Step) Reason() string {
	switch {
	case s.field != nil:
		return s.field.Name + " " + s.why
	case s.cause != nil:
		return s.why + " " + s.cause.Name
	}
	return s.why
}

// journal collects the steps of one mutant.
type journal struct{ steps []Step }

func (j *journal) note(m Mutator, why string, cause *syzlang.Call, calls ...*prog.Call) {
	j.steps = append(j.steps, Step{Mutator: m, Calls: slices.Clone(calls), why: why, cause: cause})
}
