package prog

import (
	"errors"
	"fmt"

	"github.com/quern-fuzz/quern/syzlang"
)

// Validate returns the first way in which the program breaks the rules of this package, or nil.
// It does not ask for sensible values: wrong lengths, numbers out of range, unlisted strings and a
// resource of one kind passed as another are all valid. It is meant for tests and for debugging,
// not for every program.
func (p *Prog) Validate() error {
	if len(p.Calls) > MaxCalls {
		return errTooManyCalls
	}
	v := validator{seen: map[Arg]bool{}, vars: map[Var]int{}}
	for i, c := range p.Calls {
		if c == nil || c.Desc == nil {
			return fmt.Errorf("call %d has no description", i)
		}
		if p.Target == nil || p.Target.Call(c.Desc.Name) != c.Desc {
			return fmt.Errorf("call %d (%s) is not of the program's target", i, c.Desc.Name)
		}
		v.index, v.desc = i, c.Desc
		if err := v.call(c); err != nil {
			return fmt.Errorf("call %d (%s): %w", i, c.Desc.Name, err)
		}
	}
	return nil
}

type validator struct {
	seen map[Arg]bool
	// vars has the call that defines each variable.
	vars  map[Var]int
	bytes int
	// The call being checked, and how deep in it.
	index int
	desc  *syzlang.Call
	depth int
}

func (v *validator) call(c *Call) error {
	if err := c.Props.check(); err != nil {
		return err
	}
	if c.Ret != NoVar {
		if c.Desc.Ret == nil {
			return errors.New("the result has a name, but is not a resource")
		}
		if err := v.define(c.Ret); err != nil {
			return err
		}
	}
	if len(c.Args) != len(c.Desc.Args) {
		return fmt.Errorf("%d arguments, want %d", len(c.Args), len(c.Desc.Args))
	}
	err := v.fields(c.Args, c.Desc.Args, syzlang.In)
	if err == nil {
		eachStale(c, c.Args, syzlang.In, func(u *Union, _ int, _ syzlang.Dir) {
			if err == nil {
				err = staleError(u)
			}
		})
	}
	return err
}

func staleError(u *Union) error {
	switch {
	case !u.Of.Conditional:
		return fmt.Errorf("the condition of option %s of %s does not hold", u.field().Name, u.Of.Name)
	case u.Index == 0:
		return errors.New("a conditional field is present, but its condition does not hold")
	}
	return errors.New("a conditional field is absent, but its condition holds")
}

func (p Props) check() error {
	switch {
	case p.FailNth < 0 || p.Rerun < 0 || p.FailNth > maxProp || p.Rerun > maxProp:
		return fmt.Errorf("fail_nth and rerun must be from 0 to %d", maxProp)
	case p.FailNth > 0 && p.Rerun > 0:
		return errors.New("fail_nth and rerun exclude each other")
	}
	return nil
}

func (v *validator) define(name Var) error {
	if _, ok := v.vars[name]; ok {
		return fmt.Errorf("variable %d is defined twice", name)
	}
	v.vars[name] = v.index
	return nil
}

func (v *validator) fields(args []Arg, fields []syzlang.Field, dir syzlang.Dir) error {
	for i, a := range args {
		f := &fields[i]
		if err := v.value(a, f.Type, f.DirIn(dir)); err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
	}
	return nil
}

func (v *validator) value(a Arg, t syzlang.Type, dir syzlang.Dir) error {
	switch {
	case a == nil:
		return errors.New("no value")
	case v.seen[a]:
		return errors.New("the value is shared with another place")
	case !isOf(a, t):
		return fmt.Errorf("the value is not of the type %s", t.Info().Name)
	case v.depth == MaxDepth:
		return errTooDeep
	case len(v.seen) == MaxValues:
		return errTooManyValues
	}
	v.seen[a] = true
	v.depth++
	defer func() { v.depth-- }()
	switch a := a.(type) {
	case *Int:
		return checkInt(a, dir)
	case *Res:
		return v.resource(a, dir)
	case *Pointer:
		return v.pointer(a)
	case *Data:
		return v.data(a, dir)
	case *Group:
		return v.group(a, dir)
	case *Union:
		if a.Index < 0 || a.Index >= len(a.Of.Fields) {
			return fmt.Errorf("%s has no option %d", a.Of.Name, a.Index)
		}
		return v.fields([]Arg{a.Option}, a.Of.Fields[a.Index:], dir)
	}
	return fmt.Errorf("%T is not a kind of value", a)
}

// isOf reports whether a may stand where the type t is described.
func isOf(a Arg, t syzlang.Type) bool {
	u, isUnion := t.(*syzlang.Union)
	return a.Type() == t || isUnion && u.Whole != nil && a.Type() == u.Whole
}

func checkInt(a *Int, dir syzlang.Dir) error {
	switch t := a.Of.(type) {
	case *syzlang.ResourceRef:
		return errors.New("a resource is held in an Int")
	case *syzlang.Len:
		return nil
	case *syzlang.Csum:
		if a.Val != 0 {
			return errors.New("a checksum is computed, and cannot be given")
		}
	case *syzlang.Proc:
		if a.Val >= t.Count && a.Val != ProcUnset {
			return fmt.Errorf("per-process value %d is not below %d", a.Val, t.Count)
		}
	}
	if dir == syzlang.Out && a.Val != defaultInt(a.Of) {
		return fmt.Errorf("an output cannot have the value %#x", a.Val)
	}
	return nil
}

func (v *validator) resource(a *Res, dir syzlang.Dir) error {
	if err := checkInput(a, dir); err != nil {
		return err
	}
	if call, ok := v.vars[a.Use]; a.Use != NoVar && (!ok || call == v.index) {
		return fmt.Errorf("variable %d is not defined by an earlier call", a.Use)
	}
	if a.Def == NoVar {
		return nil
	}
	if !canDefine(a.Of, dir) {
		return errors.New("an input defines a variable")
	}
	return v.define(a.Def)
}

// checkInput checks what a resource passes to the kernel.
func checkInput(a *Res, dir syzlang.Dir) error {
	switch {
	case dir != syzlang.Out:
		return nil
	case a.Use != NoVar:
		return errors.New("an output cannot use a variable")
	case a.Val != 0 && a.Val != defaultResource(a.Of):
		return fmt.Errorf("an output cannot have the value %#x", a.Val)
	}
	return nil
}

// canDefine reports whether a resource can be read back after the call.
func canDefine(t *syzlang.ResourceRef, dir syzlang.Dir) bool {
	return dir != syzlang.In && (t.Format == syzlang.LittleEndian || t.Format == syzlang.BigEndian)
}

func (v *validator) pointer(p *Pointer) error {
	ptr, isPtr := p.Of.(*syzlang.Ptr)
	_, isVma := p.Of.(*syzlang.Vma)
	switch {
	case !isPtr && !isVma:
		return fmt.Errorf("%s is held in a Pointer", p.Of.Info().Name)
	case p.Special && (p.Elem != nil || p.Span != 0):
		return errors.New("a special pointer has a pointee or a span")
	case p.Special && -p.Addr >= SpecialPointers:
		return fmt.Errorf("%#x is not a special pointer", p.Addr)
	case p.Special:
		return nil
	case isVma && (p.Elem != nil || p.Addr%PageSize != 0 || p.Span%PageSize != 0):
		return errors.New("a vma must be whole pages, with no pointee")
	case isPtr && p.Span != 0:
		return errors.New("a pointer to a value has a span")
	case p.Squashed() && v.desc.Attrs.NoSquash:
		return errors.New("the call allows no squashed values")
	}
	if isPtr {
		elem := ptr.Elem
		if p.Squashed() {
			elem = Any
		}
		if err := v.value(p.Elem, elem, p.elemDir()); err != nil {
			return err
		}
	}
	if size := p.extent(); !inArea(p.Addr, size) {
		return fmt.Errorf("%d bytes at offset %#x are outside the data area", size, p.Addr)
	}
	return nil
}

func (v *validator) data(d *Data, dir syzlang.Dir) error {
	v.bytes += len(d.Bytes)
	switch {
	case dir == syzlang.Out && len(d.Bytes) != 0:
		return errors.New("an output buffer has bytes")
	case dir != syzlang.Out && d.OutLen != 0:
		return errors.New("an input buffer has an output length")
	case !d.Of.Varlen && d.Len() != d.Of.Size:
		return fmt.Errorf("%d bytes, want %d", d.Len(), d.Of.Size)
	case d.Len() > MaxBuffer:
		return errLongBuffer
	case v.bytes > MaxBytes:
		return errTooManyBytes
	}
	return nil
}

func (v *validator) group(g *Group, dir syzlang.Dir) error {
	switch t := g.Of.(type) {
	case *syzlang.Struct:
		if len(g.Elems) != len(t.Fields) {
			return fmt.Errorf("%d fields, want %d", len(g.Elems), len(t.Fields))
		}
		return v.fields(g.Elems, t.Fields, dir)
	case *syzlang.Array:
		if n, fixed := fixedCount(t); fixed && len(g.Elems) != n && !isVoids(t) {
			return fmt.Errorf("%d elements, want %d", len(g.Elems), n)
		}
		for i, elem := range g.Elems {
			if err := v.value(elem, t.Elem, dir); err != nil {
				return fmt.Errorf("element %d: %w", i, err)
			}
		}
		return nil
	}
	return fmt.Errorf("%s is held in a Group", g.Of.Info().Name)
}
