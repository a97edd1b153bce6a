package term

// Model gives each variable a value, by its number. Those past its end are zero.
type Model []uint64

// With returns m, which it may change, with one variable set.
func (m Model) With(v *Term, value uint64) Model {
	if missing := int(v.Value) + 1 - len(m); missing > 0 {
		m = append(m, make(Model, missing)...)
	}
	m[v.Value] = value & v.May
	return m
}

// Evaluator evaluates the terms of one Builder, each once for each model.
type Evaluator struct {
	model Model
	round uint32
	known []evaluated
}

type evaluated struct {
	round uint32
	value uint64
}

// Use sets the model.
func (e *Evaluator) Use(m Model) {
	e.model = m
	e.round++
}

// Eval returns the value of t in the model that was last given to Use.
func (e *Evaluator) Eval(t *Term) uint64 {
	switch {
	case t.Op == Const:
		return t.Value
	case t.Op == Var && t.Value < uint64(len(e.model)):
		return e.model[t.Value]
	case t.Op == Var:
		return 0
	case t.ID >= len(e.known):
		e.known = append(e.known, make([]evaluated, t.ID+64)...)
	case e.known[t.ID].round == e.round:
		return e.known[t.ID].value
	}
	var value uint64
	switch {
	case t.Op != Ite:
		value = apply(t.Op, int(t.Width), e.Eval(t.A), e.Eval(t.B))
	case e.Eval(t.A) != 0:
		value = e.Eval(t.B)
	default:
		value = e.Eval(t.C)
	}
	e.known[t.ID] = evaluated{e.round, value}
	return value
}

func apply(op Op, width int, x, y uint64) uint64 {
	all := Ones(width)
	x, y = x&all, y&all
	sx, sy := int64(x)<<(64-width)>>(64-width), int64(y)<<(64-width)>>(64-width)
	var result uint64
	switch {
	case op == Add:
		result = x + y
	case op == Sub:
		result = x - y
	case op == Mul:
		result = x * y
	case y == 0 && (op == URem || op == SRem):
		result = x
	case y == 0 && op == SDiv && sx < 0:
		result = 1
	case y == 0 && (op == UDiv || op == SDiv):
		result = all
	case op == UDiv:
		result = x / y
	case op == URem:
		result = x % y
	case op == SDiv:
		result = uint64(sx / sy)
	case op == SRem:
		result = uint64(sx % sy)
	case op == And:
		result = x & y
	case op == Or:
		result = x | y
	case op == Xor:
		result = x ^ y
	case op == Shl:
		result = x << y
	case op == LShr:
		result = x >> y
	case op == AShr:
		result = uint64(sx >> y)
	case op == Eq && x == y, op == ULt && x < y, op == SLt && sx < sy:
		result = 1
	}
	return result & all
}
