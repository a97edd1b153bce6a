package prog

import (
	"slices"

	"github.com/quern-fuzz/quern/syzlang"
)

// Mask marks some of a program's calls, by index. Calls past its end are not marked.
type Mask []bool

// Has reports whether call i is marked.
func (m Mask) Has(i int) bool { return i < len(m) && m[i] }

// Count returns how many of the first n calls are marked.
func (m Mask) Count(n int) int {
	count := 0
	for i := range n {
		if m.Has(i) {
			count++
		}
	}
	return count
}

// WithSources returns m and the calls that define what those in it use, and so on.
func (p *Prog) WithSources(m Mask) Mask {
	closed := make(Mask, len(p.Calls))
	var used []Var
	for i, c := range slices.Backward(p.Calls) {
		closed[i] = m.Has(i)
		c.Defs(func(v Var, _ *syzlang.Resource) { closed[i] = closed[i] || slices.Contains(used, v) })
		if closed[i] {
			c.Uses(func(a *Res) { used = append(used, a.Use) })
		}
	}
	return closed
}

// WithNeighbours adds to some calls those, out of among, that work on the resources that they make.
func (p *Prog) WithNeighbours(some, among Mask) Mask {
	near := p.WithSources(some)
	var vars []Var
	for i, c := range p.Calls {
		c.Uses(func(a *Res) { near[i] = near[i] || among.Has(i) && slices.Contains(vars, a.Use) })
		if near[i] {
			c.Defs(func(v Var, _ *syzlang.Resource) { vars = append(vars, v) })
		}
	}
	return p.WithSources(near)
}

// Only returns a copy with just the marked calls. Uses of the others' variables fall back as in Remove.
func (p *Prog) Only(m Mask) *Prog {
	part := Prog{Target: p.Target}
	for i, c := range p.Calls {
		if m.Has(i) {
			part.Calls = append(part.Calls, c)
		}
	}
	clone := part.Clone()
	clone.FixUses()
	return clone
}

// NameOutputs gives a variable to each resource that the program yields and has not named, so that
// new calls can use it. The text does not change.
func (p *Prog) NameOutputs() {
	next := p.NextVar()
	for _, c := range p.Calls {
		next = c.NameOutputs(next)
	}
}

// NameOutputs is Prog.NameOutputs for one call. It takes variables from next on, and returns the first that is left.
func (c *Call) NameOutputs(next Var) Var {
	if len(c.Desc.Makes) == 0 {
		return next
	}
	if c.Desc.Ret != nil && c.Ret == NoVar {
		c.Ret, next = next, next+1
	}
	c.Walk(func(a Arg, at Place) bool {
		if res, ok := a.(*Res); ok && res.Def == NoVar && res.Of.Resource != AnyResource && canDefine(res.Of, at.Dir) {
			res.Def, next = next, next+1
		}
		return true
	})
	return next
}
