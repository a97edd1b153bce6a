package prog

import (
	"strings"

	"github.com/quern-fuzz/quern/syzlang"
)

// scope is where a path starts.
type scope struct {
	// call is nil for a value that is not yet part of one.
	call *Call
	// nest has the enclosing structs and unions, outermost first, across pointers.
	nest []Arg
}

// usualNesting sizes the stack buffers for scope.nest; deeper values only cost an allocation.
const usualNesting = 16

// enter returns the scope of the values inside a.
func (s scope) enter(a Arg) scope {
	switch a := a.(type) {
	case *Group:
		if _, ok := a.Of.(*syzlang.Struct); ok {
			s.nest = append(s.nest, a)
		}
	case *Union:
		if !a.Of.Conditional {
			s.nest = append(s.nest, a)
		}
	}
	return s
}

// found is the end of a path.
type found struct {
	// arg is nil if the path leads through a null pointer, or to a field that is absent.
	arg Arg
	// If arg is a struct's field, it is number index of owner.
	owner *Group
	index int
}

// find follows a path. It fails if the path leads into a squashed value, or out of a value that is
// not part of a call.
func (s scope) find(path syzlang.Path) (found, bool) {
	// The position is the last of below, or failing that nest[level], or at level -1 the call.
	var buf [4]found
	below := buf[:0]
	level, rest := s.start(path)
	for _, name := range rest {
		switch {
		case name != syzlang.PathParent:
			next, ok := s.member(s.position(level, below).arg, name)
			if !ok || next.arg == nil {
				return next, ok
			}
			below = append(below, next)
		case len(below) > 0:
			below = below[:len(below)-1]
		default:
			level = max(level-1, -1)
		}
	}
	end := s.position(level, below)
	return end, end.arg != nil
}

func (s scope) position(level int, below []found) found {
	switch {
	case len(below) > 0:
		return below[len(below)-1]
	case level >= 0:
		return found{arg: s.nest[level]}
	}
	return found{}
}

// start returns the level of nest that the first element of a path selects, and the elements to
// follow from there.
func (s scope) start(path syzlang.Path) (int, syzlang.Path) {
	top := len(s.nest) - 1
	switch {
	case path[0] == syzlang.PathSyscall:
		return -1, path[1:]
	case path[0] == syzlang.PathParent:
		return top, path[1:]
	case top < 0:
		return top, path
	}
	if t, ok := s.nest[top].Type().(*syzlang.Struct); ok && fieldIndex(t.Fields, path[0]) >= 0 {
		return top, path
	}
	for level := top; level >= 0; level-- {
		if name, _, _ := strings.Cut(s.nest[level].Type().Info().Name, "["); name == path[0] {
			return level, path[1:]
		}
	}
	return top, path
}

// member returns the named field of a, or the call's argument if a is nil.
func (s scope) member(a Arg, name string) (found, bool) {
	if a == nil {
		if s.call == nil {
			return found{}, false
		}
		i := fieldIndex(s.call.Desc.Args, name)
		if i < 0 {
			return found{}, false
		}
		return found{arg: s.call.Args[i]}, true
	}
	switch a := unwrap(a).(type) {
	case nil:
		return found{}, true
	case *Group:
		if t, ok := a.Of.(*syzlang.Struct); ok {
			if i := fieldIndex(t.Fields, name); i >= 0 {
				return found{arg: a.Elems[i], owner: a, index: i}, true
			}
		}
	}
	return found{}, false
}

// unwrap looks through pointers and conditional fields. It returns nil if there is nothing there,
// and stops at a Vma and at a pointer to a squashed value.
func unwrap(a Arg) Arg {
	for {
		switch outer := a.(type) {
		case *Pointer:
			if outer.Special {
				return nil
			}
			if outer.Elem == nil || outer.Squashed() {
				return a
			}
			a = outer.Elem
		case *Union:
			if !outer.Of.Conditional {
				return a
			}
			if outer.Index != 0 {
				return nil
			}
			a = outer.Option
		default:
			return a
		}
	}
}

// fieldIndex returns -1 if no field has the name.
func fieldIndex(fields []syzlang.Field, name string) int {
	for i := range fields {
		if fields[i].Name == name {
			return i
		}
	}
	return -1
}
