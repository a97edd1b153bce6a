package prog

import (
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// usualVars sizes the stack buffers for sets of variables; more only cost an allocation.
const usualVars = 64

// NextVar returns a variable that is greater than all that the program defines or uses.
func (p *Prog) NextVar() Var {
	var last Var
	for _, c := range p.Calls {
		last = max(last, c.Ret)
		c.eachRes(func(a *Res) { last = max(last, a.Def, a.Use) })
	}
	return last + 1
}

// Defs visits the variables that the call defines: its result, then those in its arguments. One
// that is defined in a squashed value is of the kind AnyResource.
func (c *Call) Defs(visit func(v Var, r *syzlang.Resource)) {
	if c.Ret != NoVar {
		visit(c.Ret, c.Desc.Ret.Resource)
	}
	c.eachRes(func(a *Res) {
		if a.Def != NoVar {
			visit(a.Def, a.Of.Resource)
		}
	})
}

// Uses visits the resources of the call that use a variable.
func (c *Call) Uses(visit func(a *Res)) {
	c.eachRes(func(a *Res) {
		if a.Use != NoVar {
			visit(a)
		}
	})
}

func (c *Call) eachRes(visit func(*Res)) {
	each(c.Args, func(a Arg) {
		if res, ok := a.(*Res); ok {
			visit(res)
		}
	})
}

// Remove deletes call number i. Uses of its variables fall back to their resource's default value.
func (p *Prog) Remove(i int) {
	defines := false
	p.Calls[i].Defs(func(Var, *syzlang.Resource) { defines = true })
	p.Calls = slices.Delete(p.Calls, i, i+1)
	if defines {
		p.FixUses()
	}
}

// FixUses makes each use of a variable that no earlier call defines fall back to its resource's
// default value. It mends a program after calls have been moved or values dropped.
func (p *Prog) FixUses() {
	var buf [usualVars]Var
	defined := buf[:0] // sorted
	for _, c := range p.Calls {
		c.Uses(func(a *Res) {
			if _, ok := slices.BinarySearch(defined, a.Use); !ok {
				*a = Res{Of: a.Of, Def: a.Def, Val: defaultResource(a.Of)}
			}
		})
		c.Defs(func(v Var, _ *syzlang.Resource) {
			i, _ := slices.BinarySearch(defined, v)
			defined = slices.Insert(defined, i, v)
		})
	}
}
