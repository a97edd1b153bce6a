package prog

import "github.com/quern-fuzz/quern/syzlang"

// maxRounds bounds the settling of conditions. A round settles one level of nesting, so only a
// type that demands itself for ever needs more.
const maxRounds = 16

// FixConditions switches each union whose option's condition does not hold to the first option
// whose condition does, with a value from fill, until all hold. A condition on something inside a
// squashed value is taken to hold. The values that go may have defined variables: see Prog.FixUses.
func (c *Call) FixConditions(fill func(t syzlang.Type, dir syzlang.Dir) Arg) {
	settle(c, c.Args, syzlang.In, func(_ *Union, t syzlang.Type, dir syzlang.Dir) Arg { return fill(t, dir) })
}

// settle is FixConditions for the arguments of c, or for loose values if c is nil. It also tells
// fill which union is about to change.
func settle(c *Call, args []Arg, dir syzlang.Dir, fill func(*Union, syzlang.Type, syzlang.Dir) Arg) {
	for round, changed := 0, true; changed && round < maxRounds; round++ {
		changed = false
		eachStale(c, args, dir, func(u *Union, fitting int, dir syzlang.Dir) {
			f := &u.Of.Fields[fitting]
			option := fill(u, f.Type, f.DirIn(dir))
			u.Index, u.Option, changed = fitting, option, true
		})
	}
}

// staleFunc is given a union whose option does not fit, the first that does, and the union's direction.
type staleFunc func(u *Union, fitting int, dir syzlang.Dir)

// eachStale visits the unions whose option does not fit, and does not look inside them.
func eachStale(c *Call, args []Arg, dir syzlang.Dir, visit staleFunc) {
	var buf [usualNesting]Arg
	s := scope{call: c, nest: buf[:0]}
	for _, a := range args {
		s.eachStale(a, dir, visit)
	}
}

func (s scope) eachStale(a Arg, dir syzlang.Dir, visit staleFunc) {
	switch a := a.(type) {
	case *Pointer:
		if a.Elem != nil {
			s.eachStale(a.Elem, a.elemDir(), visit)
		}
	case *Group:
		inner := s.enter(a)
		for i, elem := range a.Elems {
			inner.eachStale(elem, a.dirOf(i, dir), visit)
		}
	case *Union:
		inner := s.enter(a)
		if !inner.fits(a.Of, a.Index) {
			for i := range a.Of.Fields {
				if inner.fits(a.Of, i) {
					visit(a, i, dir)
					return
				}
			}
		}
		inner.eachStale(a.Option, a.field().DirIn(dir), visit)
	}
}

func hasConditions(t *syzlang.Union) bool {
	for i := range t.Fields {
		if t.Fields[i].Cond != nil {
			return true
		}
	}
	return false
}

// fits reports whether option i may be chosen, as far as can be told.
func (s scope) fits(t *syzlang.Union, i int) bool {
	cond, want := t.Fields[i].Cond, true
	if t.Conditional {
		cond, want = t.Fields[0].Cond, i == 0
	}
	if cond == nil {
		return true
	}
	v, known := s.eval(cond)
	return !known || (v != 0) == want
}

// eval takes an absent integer for zero.
func (s scope) eval(e *syzlang.Expr) (v uint64, known bool) {
	switch e.Op {
	case syzlang.OpConst:
		return e.Val, true
	case syzlang.OpValue:
		end, ok := s.find(e.Path)
		a := unwrap(end.arg)
		if n, isInt := a.(*Int); isInt {
			return n.Val, true
		}
		return 0, ok && a == nil
	}
	left, leftKnown := s.eval(e.Left)
	right, rightKnown := s.eval(e.Right)
	return apply(e.Op, left, right), leftKnown && rightKnown
}

func apply(op syzlang.Op, left, right uint64) uint64 {
	switch {
	case op == syzlang.OpAnd:
		return left & right
	case op == syzlang.OpEqual && left == right,
		op == syzlang.OpNotEqual && left != right,
		op == syzlang.OpOr && left|right != 0:
		return 1
	}
	return 0
}
