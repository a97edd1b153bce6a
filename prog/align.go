package prog

import "github.com/quern-fuzz/quern/syzlang"

const (
	// maxAlignment bounds the table that align fills: the values times the fields.
	maxAlignment = 1 << 14
	// unwritten stands for the term of a field that the text has no value for.
	unwritten = -1
)

// members binds the terms from next up to end to the fields of a struct or a call. It returns nil
// for each trailing field that has no term, and the first term that is left over, or end.
func (b *binder) members(next, end int, fields []syzlang.Field, dir syzlang.Dir) ([]Arg, int) {
	args := make([]Arg, len(fields))
	var plan []int
	if !b.strict && !b.inOrder(next, end, fields) {
		plan = b.align(next, end, fields)
	}
	for k := 0; k < len(fields) && next < end; k++ {
		f := &fields[k]
		if plan != nil && plan[k] != next {
			b.reshaped = true
			if plan[k] == unwritten {
				b.mend(b.terms[next].pos, "%s is missing here", f.Name)
				args[k] = b.omitted(b.terms[next].pos, f.Type, f.DirIn(dir))
				continue
			}
			b.mend(b.terms[next].pos, "nothing is described here, before %s", f.Name)
			next = plan[k]
		}
		args[k] = b.value(next, f.Type, f.DirIn(dir))
		next = b.terms[next].end
	}
	return args, next
}

// inOrder reports whether each term has the form of the field in its place.
func (b *binder) inOrder(next, end int, fields []syzlang.Field) bool {
	for k := 0; next < end; k, next = k+1, b.terms[next].end {
		if k == len(fields) || !b.terms[next].hasForm(fields[k].Type) {
			return false
		}
	}
	return true
}

// align guesses which fields have been added or removed, by keeping as much of the text as it can
// in order. It returns each field's term, or nil if that would be too much work.
func (b *binder) align(next, end int, fields []syzlang.Field) []int {
	var written []int
	for ; next < end; next = b.terms[next].end {
		written = append(written, next)
	}
	width := len(fields) + 1
	size := (len(written) + 1) * width
	if size > maxAlignment || !b.mayGuess(size/16) {
		return nil
	}
	// best[i*width+k] is the most that the terms from i on can gain among the fields from k on.
	best := make([]int, size)
	choices := func(i, k int) (pair, skipField, skipTerm int) {
		const skipCost = 1
		at := i*width + k
		return best[at+width+1] + b.terms[written[i]].worth(fields[k].Type), best[at+1] - skipCost, best[at+width] - skipCost
	}
	for i := len(written) - 1; i >= 0; i-- {
		for k := len(fields) - 1; k >= 0; k-- {
			pair, skipField, skipTerm := choices(i, k)
			best[i*width+k] = max(pair, skipField, skipTerm)
		}
	}
	plan := make([]int, 0, len(fields))
	for i := 0; i < len(written) && len(plan) < len(fields); {
		switch pair, skipField, skipTerm := choices(i, len(plan)); {
		case pair >= max(skipField, skipTerm):
			plan, i = append(plan, written[i]), i+1
		case skipField >= skipTerm:
			plan = append(plan, unwritten)
		default:
			i++
		}
	}
	return plan
}

// formOf is how a value of the type is written.
func formOf(typ syzlang.Type) termKind {
	switch typ.(type) {
	case *syzlang.ResourceRef:
		return termVariable
	case *syzlang.Ptr, *syzlang.Vma:
		return termPointer
	case *syzlang.Buffer:
		return termString
	case *syzlang.Struct:
		return termStruct
	case *syzlang.Array:
		return termArray
	case *syzlang.Union:
		return termUnion
	}
	return termNumber
}

// hasForm reports whether the term can stand for the type, without looking inside either.
func (t *term) hasForm(typ syzlang.Type) bool {
	form := formOf(typ)
	if t.kind == termNumber {
		return form == termNumber || form == termVariable || form == termPointer && -t.number < SpecialPointers
	}
	return t.kind == form || t.kind == termNil || t.kind == termAuto
}

// worth is how strongly the term suggests the type. A number could be nearly anything.
func (t *term) worth(typ syzlang.Type) int {
	const none, weak, strong = 0, 2, 8
	c, isConst := typ.(*syzlang.Const)
	switch {
	case !t.hasForm(typ):
		return none
	case t.kind == termNil || t.kind == termAuto:
		return weak
	case t.kind != termNumber:
		return strong
	case isConst && !isValueOf(c, t.number):
		return none
	case isConst && t.number != 0:
		return strong
	}
	return weak
}

// isValueOf overlooks the upper half of a register, which a negative C int may or may not fill.
func isValueOf(c *syzlang.Const, n uint64) bool { return uint32((n^c.Value.Val)&c.Mask()) == 0 }
