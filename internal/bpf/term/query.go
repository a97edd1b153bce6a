package term

import (
	"fmt"
	"slices"
	"strings"
)

// Query asks for a model in which some conditions hold.
type Query struct {
	Conditions []*Term
	// Terms are all that they are made of, operands first.
	Terms []*Term
}

// NewQuery collects the terms of the conditions.
func NewQuery(conditions []*Term) *Query {
	q := &Query{Conditions: conditions}
	seen := map[*Term]bool{}
	for pending := slices.Clone(conditions); len(pending) > 0; {
		t := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; !seen[t] {
			seen[t] = true
			q.Terms, pending = append(q.Terms, t), append(pending, t.operands()...)
		}
	}
	slices.SortFunc(q.Terms, func(a, b *Term) int { return a.ID - b.ID })
	return q
}

// Of returns the terms that have a certain operation.
func (q *Query) Of(op Op) []*Term {
	return slices.DeleteFunc(slices.Clone(q.Terms), func(t *Term) bool { return t.Op != op })
}

// Holds reports whether a model answers the query.
func (q *Query) Holds(e *Evaluator, m Model) bool {
	e.Use(m)
	// The last is the one that is in doubt.
	for _, c := range slices.Backward(q.Conditions) {
		if e.Eval(c) == 0 {
			return false
		}
	}
	return true
}

// isCostly reports whether t becomes thousands of gates in a solver.
func (t *Term) isCostly() bool { return t.Op > Mul && t.Op <= SRem || t.Op == Mul && t.B.Op != Const }

// IsCostly reports whether a rough script would differ from the exact one.
func (q *Query) IsCostly() bool { return slices.ContainsFunc(q.Terms, (*Term).isCostly) }

var smtNames = [...]string{
	Add: "bvadd", Sub: "bvsub", Mul: "bvmul", UDiv: "bvudiv", URem: "bvurem", SDiv: "bvsdiv", SRem: "bvsrem", And: "bvand", Or: "bvor",
	Xor: "bvxor", Shl: "bvshl", LShr: "bvlshr", AShr: "bvashr", Eq: "=", ULt: "bvult", SLt: "bvslt",
}

// Name returns what a script calls a variable.
func (t *Term) Name() string { return fmt.Sprintf("v%d", t.Value) }

func (t *Term) spelled(width uint8) string {
	switch {
	case t.Op == Const:
		return fmt.Sprintf("#x%0*x", width/4, t.Value&Ones(int(width)))
	case width < 64:
		return fmt.Sprintf("((_ extract %d 0) t%d)", width-1, t.ID)
	}
	return fmt.Sprintf("t%d", t.ID)
}

func widened(text string, width uint8) string {
	if width == 64 {
		return text
	}
	return fmt.Sprintf("((_ zero_extend %d) %s)", 64-width, text)
}

// Script returns the query's declarations and its assertion in SMT-LIB. A rough one knows of products and
// quotients only a few bounds, so it has every model of the exact one, and perhaps more.
func (q *Query) Script(rough bool) string {
	const one, zero = "#x0000000000000001", "#x0000000000000000"
	var declarations, lets, facts strings.Builder
	depth := 0
	for _, t := range q.Terms {
		var text string
		switch {
		case t.Op == Const:
			continue
		case t.Op == Var:
			fmt.Fprintf(&declarations, "(declare-const %s (_ BitVec %d))", t.Name(), t.Width)
			text = widened(t.Name(), t.Width)
		case t.Op == Ite:
			text = fmt.Sprintf("(ite (= %s %s) %s %s)", t.A.spelled(64), zero, t.C.spelled(64), t.B.spelled(64))
		case rough && t.isCostly():
			fmt.Fprintf(&declarations, "(declare-const u%d (_ BitVec %d))", t.ID, t.Width)
			text = widened(fmt.Sprintf("u%d", t.ID), t.Width)
			facts.WriteString(t.bounds())
		default:
			text = fmt.Sprintf("(%s %s %s)", smtNames[t.Op], t.A.spelled(t.Width), t.B.spelled(t.Width))
			if t.Op >= Eq {
				text = fmt.Sprintf("(ite %s %s %s)", text, one, zero)
			} else {
				text = widened(text, t.Width)
			}
		}
		fmt.Fprintf(&lets, "(let ((t%d %s)) ", t.ID, text)
		depth++
	}
	for _, c := range q.Conditions {
		fmt.Fprintf(&facts, " (= %s %s)", c.spelled(64), one)
	}
	return fmt.Sprintf("%s(assert %s(and true%s)%s)", &declarations, &lets, &facts, strings.Repeat(")", depth))
}

// bounds returns what a rough script knows of a costly term.
func (t *Term) bounds() string {
	result, a, b := fmt.Sprintf("u%d", t.ID), t.A.spelled(t.Width), t.B.spelled(t.Width)
	zero := fmt.Sprintf("(_ bv0 %d)", t.Width)
	facts := fmt.Sprintf(" (bvule t%d #x%016x)", t.ID, t.May)
	switch t.Op {
	case URem:
		facts += fmt.Sprintf(" (bvule %s %s) (or (= %s %s) (bvult %[1]s %[3]s))", result, a, b, zero)
	case UDiv:
		facts += fmt.Sprintf(" (or (= %s %s) (bvule %s %s))", b, zero, result, a)
	}
	return facts
}
