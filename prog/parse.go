package prog

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/quern-fuzz/quern/syzlang"
)

// Parse reads a program's text, which must fit the target's descriptions. The name is for errors,
// which are of the type Problem. The program is valid, and shares no memory with the text.
//
// Values that the text states are kept, even wrong lengths. Only AUTO is computed.
func Parse(t *syzlang.Target, name string, text []byte) (*Prog, error) {
	return parse(&binder{reporter: &reporter{name: name, strict: true}, target: t}, text)
}

// Repair is Parse for a text whose descriptions may have changed since it was written. It keeps what
// it can of whatever no longer fits, replaces the rest with defaults, and lists those places in order.
// Bad syntax, an unknown call and an exceeded limit are still errors.
func Repair(t *syzlang.Target, name string, text []byte) (*Prog, []Problem, error) {
	return repair(&binder{reporter: &reporter{name: name}, target: t}, text)
}

// Salvage is Repair for a corpus, where part of a program is better than none. An unknown call is
// read as another variant that its arguments fit, or else dropped, with a problem that wraps
// ErrUnknownCall. The first such problem is the error if no call is left.
func Salvage(t *syzlang.Target, name string, text []byte) (*Prog, []Problem, error) {
	p, mended, err := repair(&binder{reporter: &reporter{name: name}, target: t, salvage: true}, text)
	if err == nil && len(p.Calls) == 0 && len(mended) > 0 {
		return nil, nil, mended[0]
	}
	return p, mended, err
}

func repair(b *binder, text []byte) (*Prog, []Problem, error) {
	r := b.reporter
	p, err := parse(b, text)
	if err != nil {
		return nil, nil, err
	}
	slices.SortStableFunc(r.mended, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return p, r.mended, nil
}

// spareTerms saves growing the scanner's slice anew for each text, which is slow for the long lines of a real corpus.
var spareTerms = sync.Pool{New: func() any { return new([]term) }}

const byteOrderMark = "\ufeff"

func parse(b *binder, text []byte) (*Prog, error) {
	r := b.reporter
	if len(text) > MaxText {
		r.lineNumber = 1
		r.fail(0, "the text is longer than %d bytes", MaxText)
		return nil, r.err
	}
	p := &Prog{Target: b.target}
	spare := spareTerms.Get().(*[]term)
	s := scanner{reporter: r, stmt: statement{terms: *spare}}
	defer func() {
		*spare = s.stmt.terms
		spareTerms.Put(spare)
	}()
	b.vars, b.kinds = map[string]Var{}, map[Var]*syzlang.Resource{}
	calls := 0
	for line := range strings.Lines(string(bytes.TrimPrefix(text, []byte(byteOrderMark)))) {
		r.lineNumber++
		s.line = strings.TrimRight(line, " \t\r\n")
		// Mail quotes lines with ">", once for each reply.
		s.pos = len(s.line) - len(strings.TrimLeft(s.line, " \t>"))
		switch {
		case s.pos == len(s.line):
		case s.accept("#"):
			if calls == 0 && len(p.Comments) < maxComments {
				p.Comments = append(p.Comments, s.comment())
			}
		case calls == MaxCalls:
			r.fail(s.pos, "%w", errTooManyCalls)
		default:
			calls++
			if st := s.statement(); r.err == nil {
				if c := b.call(st); c != nil {
					p.Calls = append(p.Calls, c)
				}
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
