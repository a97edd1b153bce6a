// Package prog models test programs, and reads and writes them in syzkaller's program text.
//
// A program is a tree: no two places share an Arg. Calls are linked only by variables, which are
// plain numbers, so copying a call never leaves a pointer into another program.
package prog

import "github.com/quern-fuzz/quern/syzlang"

// The data area, where every pointer of a program points.
const (
	DataBase = 0x200000000000
	DataSize = 16 << 20
	PageSize = 4096
)

// Prog is a sequence of calls.
type Prog struct {
	Target *syzlang.Target
	Calls  []*Call
	// Comments are the lines of comment before the first call of a parsed text, without the "#".
	// They are not part of the program: Text leaves them out.
	Comments []string
}

// Var names a resource that a call yields. Each is defined once in a program, and used only by
// later calls. The numbers are arbitrary and do not show in the text.
type Var uint32

// NoVar is the absence of a variable.
const NoVar Var = 0

// Call is one call with its arguments.
type Call struct {
	Desc *syzlang.Call
	Args []Arg
	// Ret names the returned resource, if it has a name.
	Ret   Var
	Props Props
	// Comment is what followed "#" on the call's line in a parsed text. Text leaves it out.
	Comment string
}

// Props change how a call is run.
type Props struct {
	// FailNth makes the call's nth allocation or user copy fail.
	FailNth int
	// Async lets the next call start before this one has returned.
	Async bool
	// Rerun repeats the call this many more times.
	Rerun int
}

// Arg is a value: one of *Int, *Res, *Pointer, *Data, *Group and *Union.
type Arg interface {
	Type() syzlang.Type
	// Size is the number of bytes that the value takes in memory.
	Size() uint64
}

// Int is the value of any scalar type but a resource. For a Proc it is the index in the range,
// or ProcUnset.
type Int struct {
	Of  syzlang.ScalarType
	Val uint64
}

// ProcUnset is the value of a Proc that stands for a plain zero.
const ProcUnset = ^uint64(0)

// Res is a resource. Going in, it is Use/Div + Add (a zero Div does not divide), or Val if Use is
// NoVar. Coming out, it defines Def, unless that is NoVar.
type Res struct {
	Of       *syzlang.ResourceRef
	Use, Def Var
	Val      uint64
	Div, Add uint64
}

// Pointer is the value of a *syzlang.Ptr or *syzlang.Vma.
type Pointer struct {
	Of syzlang.Type
	// Special marks a pointer that is not into the data area, and has no Elem or Span. Its Addr
	// is as the text spells it: 0 for NULL, or a small negative number; see Address.
	Special bool
	// Addr is the offset in the data area.
	Addr uint64
	// Elem is what a Ptr points to. A squashed one is of the type Any, not of the Ptr's Elem.
	Elem Arg
	// Span is the length of a Vma, in bytes.
	Span uint64
}

// Data is the value of a buffer. One that the kernel only writes has no Bytes, just OutLen.
type Data struct {
	Of     *syzlang.Buffer
	Bytes  []byte
	OutLen uint64
}

// Group is the value of a *syzlang.Struct, with an element for each field, or of a *syzlang.Array.
type Group struct {
	Of    syzlang.Type
	Elems []Arg
}

// Union is the value of a union: its option number Index.
type Union struct {
	Of     *syzlang.Union
	Index  int
	Option Arg
}
