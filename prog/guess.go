package prog

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/syzlang"
)

// maxGuesswork bounds the values that one text may have bound on trial. Past it, what does not fit
// is simply replaced or dropped.
const maxGuesswork = MaxValues

// errContradicted ends a trial whose text has the right form, but was written for something else.
var errContradicted = errors.New("the text contradicts the description")

func (b *binder) mayGuess(work int) bool {
	b.guesswork += work
	return b.guesswork <= maxGuesswork
}

// try binds part of the current statement on trial. It returns how strongly the written values
// speak for the guess, or -1 if anything does not fit.
func (b *binder) try(desc *syzlang.Call, bind func(trial *binder)) (evidence int) {
	if !b.mayGuess(1) {
		return -1
	}
	trial := &binder{
		reporter: &reporter{strict: true}, onTrial: true,
		vars: b.vars, kinds: b.kinds, desc: desc, terms: b.terms,
	}
	bind(trial)
	const bytesPerValue = 64
	if b.guesswork += trial.values + trial.bytes/bytesPerValue; trial.err != nil {
		return -1
	}
	return max(trial.evidence, 0)
}

// weigh counts a written value for or against the guess that is on trial.
func (b *binder) weigh(a Arg) {
	const slight, strong = 1, 2
	judge := func(agrees bool, weight int) {
		if !agrees && b.err == nil {
			b.err = errContradicted
		}
		b.evidence += weight
	}
	switch a := a.(type) {
	case *Int:
		if c, ok := a.Of.(*syzlang.Const); ok {
			judge(isValueOf(c, a.Val), strong*int(min(a.Val, 1)))
		}
	case *Res:
		// Fuzzers pass the wrong kind on purpose, so that settles nothing.
		switch have, want := b.kinds[a.Use], a.Of.Resource; {
		case have == nil || have == AnyResource || want == AnyResource:
		case have == want && want.Parent != nil:
			b.evidence += slight
		case !have.Is(want) && !want.Is(have):
			b.evidence -= slight
		}
	case *Data:
		if a.Of.Kind == syzlang.Filename {
			// A device's path must not become a name that programs create and remove.
			judge(!bytes.HasPrefix(a.Bytes, []byte("/")) && !bytes.Contains(a.Bytes, []byte("..")), 0)
		} else if len(a.Of.Values) > 0 && a.OutLen == 0 {
			judge(slices.Contains(a.Of.Values, string(a.Bytes)), strong)
		}
	case *Union:
		b.evidence += strong
	}
}

// A ranking keeps the guess with the most evidence, and among equals the one most alike in name.
type ranking struct {
	name                      string
	index, evidence, likeness int
}

func newRanking(name string) ranking { return ranking{name: name, index: -1} }

func (r *ranking) consider(index int, name string, evidence int) {
	if evidence < r.evidence {
		return
	}
	if like := likeness(r.name, name); r.index < 0 || evidence > r.evidence || like > r.likeness {
		r.index, r.evidence, r.likeness = index, evidence, like
	}
}

// likeness is the share of two names, in percent, that their common start and end make up.
func likeness(a, b string) int {
	shorter, start, end := min(len(a), len(b)), 0, 0
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	return 200 * (start + end) / (len(a) + len(b))
}

// guessOption returns the option that term number i suits best, or -1. The text calls it name, and
// i is unwritten if it gives no value.
func (b *binder) guessOption(typ *syzlang.Union, name string, i int, dir syzlang.Dir) int {
	if b.err != nil || !b.mayGuess(len(typ.Fields)) {
		return -1
	}
	best := newRanking(name)
	for k := range typ.Fields {
		switch f := &typ.Fields[k]; {
		case i == unwritten:
			if likeness(name, f.Name) >= 50 {
				best.consider(k, f.Name, 0)
			}
		case b.terms[i].hasForm(f.Type):
			best.consider(k, f.Name, b.try(b.desc, func(trial *binder) { trial.value(i, f.Type, f.DirIn(dir)) }))
		}
	}
	return best.index
}

// rewrap keeps term number i where a value has become a union's option, or an option a plain value.
// Otherwise it returns nil.
func (b *binder) rewrap(i int, typ syzlang.Type, dir syzlang.Dir) Arg {
	t := &b.terms[i]
	union, isUnion := typ.(*syzlang.Union)
	switch {
	case isUnion && t.defines == "":
		if k := b.guessOption(union, "", i, dir); k >= 0 {
			f := &union.Fields[k]
			return &Union{Of: union, Index: k, Option: b.value(i, f.Type, f.DirIn(dir))}
		}
	case t.kind == termUnion && t.end > i+1 && b.terms[i+1].hasForm(typ):
		return b.value(i+1, typ, dir)
	}
	return nil
}

// guessCall returns the variant of an unknown call that the statement was most likely written for,
// or nil. Its arguments must fit as they are, and speak for it unless it is the plain call or has
// nearly the same name.
func (b *binder) guessCall(st *statement) *syzlang.Call {
	const nearlySame = 80
	base, _, _ := strings.Cut(st.name, "$")
	// No name sorts between a call and its variants.
	calls := b.target.Calls
	first, _ := slices.BinarySearchFunc(calls, base, func(c *syzlang.Call, name string) int { return strings.Compare(c.Name, name) })
	best := newRanking(st.name)
	for k := first; k < len(calls) && calls[k].Base == base; k++ {
		desc := calls[k]
		if desc.Attrs.Disabled || desc.Attrs.Automatic || !b.hasConstantsOf(desc) {
			continue
		}
		evidence := b.try(desc, func(trial *binder) { trial.arguments(st) })
		if evidence > 0 || desc.Name == base || likeness(st.name[len(base):], desc.Name[len(base):]) >= nearlySame {
			best.consider(k, desc.Name, evidence)
		}
	}
	if best.index < 0 {
		return nil
	}
	return calls[best.index]
}

// hasConstantsOf rules out most of a thousand ioctls for less than the cost of trials.
func (b *binder) hasConstantsOf(desc *syzlang.Call) bool {
	for k, next := 0, 0; k < len(desc.Args) && next < len(b.terms); k, next = k+1, b.terms[next].end {
		t := &b.terms[next]
		if c, ok := desc.Args[k].Type.(*syzlang.Const); ok && t.kind == termNumber && !isValueOf(c, t.number) {
			return false
		}
	}
	return true
}
