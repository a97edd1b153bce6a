package learn

import (
	"bytes"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A sample is a call of the corpus, with what is needed to compare it.
type sample struct {
	*prog.Call
	// makers has the call behind each variable of its program.
	makers map[prog.Var]*syzlang.Call
	// wrong has the lengths that are not those of their values.
	wrong map[prog.Arg]bool
}

func samplesOf(p *prog.Prog) []*sample {
	var samples []*sample
	makers := map[prog.Var]*syzlang.Call{}
	for _, c := range p.Calls {
		c.Defs(func(v prog.Var, _ *syzlang.Resource) { makers[v] = c.Desc })
		s, fixed := &sample{Call: c, makers: makers}, c.Clone()
		fixed.FixLengths()
		right := fixed.Lengths()
		for i, length := range c.Lengths() {
			if length.Val != right[i].Val {
				if s.wrong == nil {
					s.wrong = map[prog.Arg]bool{}
				}
				s.wrong[length] = true
			}
		}
		samples = append(samples, s)
	}
	return samples
}

// A pair is two calls of one kind.
type pair struct{ from, to *sample }

// edits returns the values of the first call that the fewest mutations change to make the second, once for each mutation.
func (p pair) edits() []prog.Arg { return p.ofAll(p.from.Args, p.to.Args) }

func (p pair) ofAll(from, to []prog.Arg) (edits []prog.Arg) {
	for i := range from {
		edits = append(edits, p.of(from[i], to[i])...)
	}
	return edits
}

func (p pair) of(from, to prog.Arg) []prog.Arg {
	same := from.Type() == to.Type()
	if !same {
		return []prog.Arg{from} // one is squashed
	}
	switch a := from.(type) {
	case *prog.Int:
		_, isLength := a.Of.(*syzlang.Len)
		// A length that is right follows its value by itself.
		same = a.Val == to.(*prog.Int).Val || isLength && !p.from.wrong[from] && !p.to.wrong[to]
	case *prog.Res:
		b := to.(*prog.Res)
		same = a.Val == b.Val && p.from.makers[a.Use] == p.to.makers[b.Use]
	case *prog.Data:
		b := to.(*prog.Data)
		same = a.OutLen == b.OutLen && bytes.Equal(a.Bytes, b.Bytes)
	case *prog.Pointer:
		b := to.(*prog.Pointer)
		if a.Elem != nil && b.Elem != nil {
			return p.of(a.Elem, b.Elem)
		}
		same = a.Special == b.Special && a.Addr == b.Addr && a.Span == b.Span
	case *prog.Union:
		b := to.(*prog.Union)
		if same = a.Index == b.Index; same {
			return p.of(a.Option, b.Option)
		}
	case *prog.Group:
		if _, isStruct := a.Of.(*syzlang.Struct); isStruct {
			return p.ofAll(a.Elems, to.(*prog.Group).Elems)
		}
		return p.ofArray(a, to.(*prog.Group))
	}
	if same {
		return nil
	}
	return []prog.Arg{from}
}

// Aligning costs the product of two lengths, at each level of nesting.
const maxAligned = 8

func (p pair) ofArray(from, to *prog.Group) (edits []prog.Arg) {
	if max(len(from.Elems), len(to.Elems)) > maxAligned {
		n := min(len(from.Elems), len(to.Elems))
		return append(p.ofAll(from.Elems[:n], to.Elems), slices.Repeat([]prog.Arg{from}, len(from.Elems)+len(to.Elems)-2*n)...)
	}
	var between [maxAligned][maxAligned][]prog.Arg
	for _, m := range align(len(from.Elems), len(to.Elems), func(i, j int) int {
		between[i][j] = p.of(from.Elems[i], to.Elems[j])
		return len(between[i][j])
	}) {
		if m.from == none || m.to == none {
			edits = append(edits, from)
		} else {
			edits = append(edits, between[m.from][m.to]...)
		}
	}
	return edits
}

// A move turns one item into another. With none for one of them, it adds or removes the other.
type move struct{ from, to int }

const none = -1

// align returns the cheapest moves from n items to m. Adding or removing one costs 1. It asks once for each cost.
func align(n, m int, cost func(from, to int) int) []move {
	type cell struct {
		cost int
		last move
	}
	best := make([][]cell, n+1)
	for i := range best {
		best[i] = make([]cell, m+1)
		for j := range best[i] {
			here := &best[i][j]
			offer := func(cost int, last move) {
				if cost < here.cost {
					*here = cell{cost, last}
				}
			}
			if i+j > 0 {
				here.cost = i + j + 1
			}
			if i > 0 && j > 0 {
				offer(best[i-1][j-1].cost+cost(i-1, j-1), move{i - 1, j - 1})
			}
			if i > 0 {
				offer(best[i-1][j].cost+1, move{i - 1, none})
			}
			if j > 0 {
				offer(best[i][j-1].cost+1, move{none, j - 1})
			}
		}
	}
	var moves []move
	for i, j := n, m; i+j > 0; {
		last := best[i][j].last
		if moves = append(moves, last); last.from != none {
			i--
		}
		if last.to != none {
			j--
		}
	}
	slices.Reverse(moves)
	return moves
}
