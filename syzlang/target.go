package syzlang

import "time"

// Target is a compiled set of descriptions. It is immutable and safe for concurrent use.
type Target struct {
	// Calls are those that exist on this architecture, sorted by name.
	Calls []*Call
	// Resources are sorted by name.
	Resources []*Resource
	// Absent are the described calls that were left out, with the reason, such as a constant
	// that this kernel lacks.
	Absent map[string]string
	// Definitions explain the constants that `define` lines make, by name.
	Definitions map[string]Definition
	// Warnings name unused declarations, and resources that no call makes. They are sorted by position.
	Warnings []*Error

	byName map[string]*Call
}

// Call returns the call with the given full name, or nil.
func (t *Target) Call(name string) *Call { return t.byName[name] }

// Call is one variant of a system call or pseudo-call.
type Call struct {
	// ID is the index in Target.Calls.
	ID int
	// Name is the full name, "socket$unix"; Base is the part before the dollar sign.
	Name, Base string
	// Number is the system call's number. A pseudo-call, whose name starts with "syz_", has none.
	Number uint64
	Pseudo bool
	Args   []Field
	// Ret is the resource that the call returns, or nil.
	Ret   *ResourceRef
	Attrs Attrs
	// Needs are the resources that the call cannot do without: inputs that are not optional, and
	// not under an optional pointer, a union or an array that may be empty. Takes are all of its
	// input resources, and Makes all of its outputs. None has duplicates.
	Needs, Takes, Makes []*Resource
}

// Attrs are a call's attributes.
type Attrs struct {
	Disabled, IgnoreReturn, BreaksReturns bool
	NoGenerate, NoMinimize, NoSquash      bool
	RemoteCover, Snapshot, KFuzzTest      bool
	// Automatic marks a call that a tool described, as are all in a file with `meta automatic`. Such
	// calls are to be left off unless asked for. An AutomaticHelper is one that they depend on.
	Automatic, AutomaticHelper bool
	Timeout, ProgTimeout       time.Duration
	Fsck, Filesystem           string
}

// Resource is a kind of value that one call makes and others take.
type Resource struct {
	// ID is the index in Target.Resources.
	ID     int
	Name   string
	Parent *Resource
	// Special are the values that may stand in for one: the ancestors', oldest first, then its
	// own. It is never empty, and the first is the default.
	Special []Value
}

// Is reports whether r is kind or derives from it.
func (r *Resource) Is(kind *Resource) bool {
	for ; r != nil; r = r.Parent {
		if r == kind {
			return true
		}
	}
	return false
}
