// Package term builds bit-vector terms, evaluates them and spells them in SMT-LIB.
//
// Every term is 64 bits wide. An operation of width 32 reads the low halves of its operands and clears the
// high half of its result. A condition is 0 or 1.
package term

import "math/bits"

// Op is an operation. Each means what SMT-LIB says, division by zero and long shifts included.
type Op uint8

// The operations.
const (
	Const Op = iota
	Var
	Add
	Sub
	Mul
	UDiv
	URem
	SDiv
	SRem
	And
	Or
	Xor
	Shl
	LShr
	AShr
	Eq
	ULt
	SLt
	Ite
)

// Term is a node. Those of one Builder are equal only if they are the same pointer.
type Term struct {
	shape
	// ID counts from 0 in the order of building, so operands have lower ones.
	ID int
	// May has the bits that can be set.
	May uint64
	// Vars has a bit for each variable that the term depends on; the last bit stands for all later ones too.
	Vars uint64
}

type shape struct {
	Op      Op
	Width   uint8
	A, B, C *Term
	// Value is that of a Const, or the number of a Var.
	Value uint64
}

// Builder makes terms. The zero value is ready.
type Builder struct {
	// Verbatim turns all simplification off, which leaves the whole meaning to the solver.
	Verbatim bool
	terms    map[shape]*Term
	vars     int
}

func (b *Builder) intern(s shape, may uint64) *Term {
	if t := b.terms[s]; t != nil {
		return t
	}
	if b.terms == nil {
		b.terms = map[shape]*Term{}
	}
	t := &Term{shape: s, ID: len(b.terms), May: may}
	for _, operand := range t.operands() {
		t.Vars |= operand.Vars
	}
	b.terms[s] = t
	return t
}

func (t *Term) operands() []*Term {
	switch {
	case t.A == nil:
		return nil
	case t.C == nil:
		return []*Term{t.A, t.B}
	}
	return []*Term{t.A, t.B, t.C}
}

// Ones returns a word whose lowest n bits are set.
func Ones(n int) uint64 { return ^uint64(0) >> (64 - min(n, 64)) }

// Const returns a constant.
func (b *Builder) Const(value uint64) *Term { return b.intern(shape{Op: Const, Value: value}, value) }

// Int returns a constant.
func (b *Builder) Int(value int) *Term { return b.Const(uint64(value)) }

// Var returns a new variable of so many bits. Variables are numbered from 0.
func (b *Builder) Var(width int) *Term {
	t := b.intern(shape{Op: Var, Width: uint8(width), Value: uint64(b.vars)}, Ones(width))
	t.Vars = 1 << min(b.vars, 63)
	b.vars++
	return t
}

// Is reports whether t is a certain constant.
func (t *Term) Is(value uint64) bool { return t.Op == Const && t.Value == value }

// Op applies an operation from Add to SLt.
func (b *Builder) Op(op Op, width int, x, y *Term) *Term {
	if !b.Verbatim {
		if simpler := b.simplify(op, width, x, y); simpler != nil {
			return simpler
		}
	}
	return b.intern(shape{Op: op, Width: uint8(width), A: x, B: y}, may(op, width, x, y))
}

// Ite returns yes if the condition holds, or else no.
func (b *Builder) Ite(condition, yes, no *Term) *Term {
	switch {
	case b.Verbatim:
	case condition.Is(1) || yes == no:
		return yes
	case condition.Is(0):
		return no
	}
	return b.intern(shape{Op: Ite, Width: 64, A: condition, B: yes, C: no}, yes.May|no.May)
}

// Plus adds a constant.
func (b *Builder) Plus(x *Term, n int) *Term { return b.Op(Add, 64, x, b.Int(n)) }

// Equal compares all 64 bits.
func (b *Builder) Equal(x, y *Term) *Term { return b.Op(Eq, 64, x, y) }

// Not negates a condition.
func (b *Builder) Not(condition *Term) *Term { return b.Op(Xor, 64, condition, b.Const(1)) }

// Both joins two conditions.
func (b *Builder) Both(x, y *Term) *Term { return b.Op(And, 64, x, y) }

// AtMost returns whether x <= y, without sign.
func (b *Builder) AtMost(x, y *Term) *Term { return b.Not(b.Op(ULt, 64, y, x)) }

// Low returns the lowest n bits.
func (b *Builder) Low(x *Term, n int) *Term { return b.Op(And, 64, x, b.Const(Ones(n))) }

// Extend extends the sign of the lowest n bits.
func (b *Builder) Extend(x *Term, n int) *Term {
	return b.Op(AShr, 64, b.Op(Shl, 64, x, b.Int(64-n)), b.Int(64-n))
}

// Byte returns byte n, counted from the lowest.
func (b *Builder) Byte(x *Term, n int) *Term { return b.Low(b.Op(LShr, 64, x, b.Int(8*n)), 8) }

// Join returns the number that has these bytes, the lowest first.
func (b *Builder) Join(bytes []*Term) *Term {
	joined := b.Const(0)
	for n, part := range bytes {
		joined = b.Op(Or, 64, joined, b.Op(Shl, 64, part, b.Int(8*n)))
	}
	return joined
}

func (b *Builder) simplify(op Op, width int, x, y *Term) *Term {
	all := Ones(width)
	fits := x.May&^all == 0
	switch {
	case x.Op == Const && y.Op == Const:
		return b.Const(apply(op, width, x.Value, y.Value))
	case x.Op == Const && (op == Add || op == Mul || op == And || op == Or || op == Xor || op == Eq):
		return b.Op(op, width, y, x)
	case may(op, width, x, y) == 0, x == y && (op == Sub || op == Xor || op == ULt || op == SLt):
		return b.Const(0)
	case x == y && op == Eq:
		return b.Const(1)
	case op == ULt && x.Op == Const && x.Value&all >= y.May&all:
		return b.Const(0)
	case op == Sub && width == 64 && x.base() == y.base():
		return b.Const(x.addend() - y.addend())
	case y.Op != Const:
		return nil
	case y.Value == 0 && fits && (op == Add || op == Sub || op >= Or && op <= AShr), op == And && fits && x.May&^y.Value == 0:
		return x
	case op == ULt && x.May&all < y.Value&all:
		return b.Const(1)
	case op == ULt && y.Value&all == 0, op == Eq && y.Value&all&^x.May != 0:
		return b.Const(0)
	case op == Sub:
		return b.Op(Add, width, x, b.Const(-y.Value))
	case (op == Add || op == Xor || op == And) && x.Op == op && int(x.Width) == width && x.B.Op == Const:
		return b.Op(op, width, x.A, b.Const(apply(op, width, x.B.Value, y.Value)))
	}
	return nil
}

// base and addend split a term into what varies and a constant that is added to it.
func (t *Term) base() *Term {
	if t.Op == Add && t.Width == 64 && t.B.Op == Const {
		return t.A
	}
	return t
}

func (t *Term) addend() uint64 {
	if t.base() != t {
		return t.B.Value
	}
	return 0
}

// may returns the bits that a result can have.
func may(op Op, width int, x, y *Term) uint64 {
	all := Ones(width)
	a, b := x.May&all, y.May&all
	constant := y.Op == Const
	switch {
	case op >= Eq:
		return 1
	case op == And:
		return a & b
	case op == Or, op == Xor:
		return a | b
	case op == Add:
		return all & Ones(bits.Len64(a|b)+1)
	case op == Mul:
		return all & Ones(bits.Len64(a)+bits.Len64(b))
	case (op == Shl || op == LShr) && constant:
		return apply(op, width, a, b)
	case op == URem && constant && b != 0:
		return Ones(bits.Len64(min(a, b-1)))
	case op == LShr, op == URem, op == UDiv && constant && b != 0:
		return Ones(bits.Len64(a))
	}
	return all
}
