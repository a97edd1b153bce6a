package prog

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/syzlang"
)

// Parse reads a program's text, which must fit the target's descriptions. The name is for errors,
// which are of the type Problem. The program is valid, and shares no memory with the text.
//
// Values that the text states are kept, even wrong lengths. Only AUTO is computed.
func Parse(t *syzlang.Target, name string, text []byte) (*Prog, error) {
	return parse(t, &reporter{name: name, strict: true}, text)
}

// Repair is Parse for a text whose descriptions may have changed since it was written. It drops or
// replaces with defaults whatever no longer fits, and lists those places in order. Bad syntax, an
// unknown call and an exceeded limit are still errors.
func Repair(t *syzlang.Target, name string, text []byte) (*Prog, []Problem, error) {
	r := &reporter{name: name}
	p, err := parse(t, r, text)
	if err != nil {
		return nil, nil, err
	}
	slices.SortStableFunc(r.mended, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return p, r.mended, nil
}

const byteOrderMark = "\ufeff"

func parse(t *syzlang.Target, r *reporter, text []byte) (*Prog, error) {
	if len(text) > MaxText {
		r.lineNumber = 1
		r.fail(0, "the text is longer than %d bytes", MaxText)
		return nil, r.err
	}
	p := &Prog{Target: t}
	s := scanner{reporter: r}
	b := binder{reporter: r, target: t, vars: map[string]Var{}}
	for line := range strings.Lines(string(bytes.TrimPrefix(text, []byte(byteOrderMark)))) {
		r.lineNumber++
		s.line = strings.TrimRight(line, " \t\r\n")
		// Mail quotes lines with ">", once for each reply.
		s.pos = len(s.line) - len(strings.TrimLeft(s.line, " \t>"))
		switch {
		case s.pos == len(s.line):
		case s.accept("#"):
			if len(p.Calls) == 0 && len(p.Comments) < maxComments {
				p.Comments = append(p.Comments, s.comment())
			}
		case len(p.Calls) == MaxCalls:
			r.fail(s.pos, "%w", errTooManyCalls)
		default:
			if st := s.statement(); r.err == nil {
				p.Calls = append(p.Calls, b.call(st))
			}
		}
		if r.err != nil {
			return nil, r.err
		}
	}
	placeAround(p, b.unplaced)
	return p, nil
}

// placeAround gives each of the pointers an address where it overlaps no other pointee of p.
func placeAround(p *Prog, pointers []*Pointer) {
	if len(pointers) == 0 {
		return
	}
	for _, ptr := range pointers {
		ptr.Addr = DataSize
	}
	var l layout
	for _, c := range p.Calls {
		each(c.Args, func(a Arg) {
			if ptr, ok := a.(*Pointer); ok && ptr.Elem != nil && ptr.Addr < DataSize {
				l.avoid = append(l.avoid, span{ptr.Addr, ptr.Addr + ptr.Elem.Size()})
			}
		})
	}
	slices.SortFunc(l.avoid, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, ptr := range pointers {
		l.place(ptr)
	}
}
