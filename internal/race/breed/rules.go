package breed

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Scope is how closely two sequences are made to meet.
type Scope uint8

// The scopes.
const (
	SameObject Scope = iota
	RelatedObjects
	SameSubsystem
	Scopes
)

// Seed is a group to change, which may be nil, and one to take calls from, which may be too.
type Seed struct{ Group, Donor *job.Job }

// A rule changes a group. It may do nothing.
type rule struct {
	name   string
	weight int
	apply  func(*breeding)
}

var rules = []rule{
	{"same object", 20, func(b *breeding) { b.meet(SameObject) }},
	{"related objects", 15, func(b *breeding) { b.meet(RelatedObjects) }},
	{"same subsystem", 5, func(b *breeding) { b.meet(SameSubsystem) }},
	{"mirror", 8, (*breeding).mirror},
	{"graft", 15, (*breeding).graft},
	{"vary", 20, (*breeding).vary},
	{"prepare", 7, (*breeding).prepare},
	{"remove", 10, (*breeding).remove},
}

type breeding struct {
	*Subject
	*rand.Rand
	parts Parts
	donor *job.Job
}

// ByRules changes the sequences of a group together, or makes a new one.
func (s *Subject) ByRules(r *rand.Rand, seed Seed) *job.Job {
	b := &breeding{Subject: s, Rand: r, donor: seed.Donor}
	if seed.Group == nil {
		b.start()
	} else {
		b.parts = Split(seed.Group)
	}
	for more := seed.Group != nil; more; more = r.IntN(3) > 0 {
		b.pickRule().apply(b)
	}
	b.fill()
	return s.Join(b.parts)
}

func (b *breeding) pickRule() rule {
	total := 0
	for _, r := range rules {
		total += r.weight
	}
	i := 0
	for n := b.IntN(total); n >= rules[i].weight; i++ {
		n -= rules[i].weight
	}
	return rules[i]
}

func (b *breeding) start() {
	b.parts = make(Parts, 1+b.Sequences)
	if len(b.setups) > 0 && b.IntN(5) > 0 {
		b.parts[0] = b.setups[b.IntN(len(b.setups))].Clone().Calls
	}
	for tries := 0; tries < 4 && (b.object() == prog.NoVar || b.IntN(4) == 0); tries++ {
		b.make(prog.NoVar)
	}
	for range 2 + b.IntN(4) {
		b.meet([]Scope{SameObject, SameObject, RelatedObjects, RelatedObjects, SameSubsystem}[b.IntN(5)])
	}
}

// fill leaves no sequence empty, since the others would not wait for it.
func (b *breeding) fill() {
	for part := 1; part < len(b.parts); part++ {
		if len(b.parts[part]) == 0 {
			b.work(part, b.object())
		}
	}
}

func (b *breeding) oneOf(vars []prog.Var) prog.Var {
	if len(vars) == 0 {
		return prog.NoVar
	}
	return vars[b.IntN(len(vars))]
}

// object picks one that the set-up leaves for all.
func (b *breeding) object() prog.Var { return b.oneOf(b.engine.Objects(b.Rand, b.parts[0])) }

func (b *breeding) make(from prog.Var) {
	at := len(b.parts[0])
	b.parts.insert(0, at, b.engine.Make(b.Rand, b.parts.place(0, at), from))
}

// twoSequences picks two parts.
func (b *breeding) twoSequences() (int, int) {
	order := b.Perm(len(b.parts) - 1)
	return 1 + order[0], 1 + order[len(order)-1]
}

// gap picks where to add to a part, and makes room there.
func (b *breeding) gap(part int) int {
	if calls := b.parts[part]; len(calls) >= MaxSequence {
		i := b.IntN(len(calls))
		b.parts[part] = slices.Delete(slices.Clone(calls), i, i+1)
		(&prog.Prog{Calls: slices.Concat(b.parts[0], b.parts[part])}).FixUses()
	}
	return b.IntN(len(b.parts[part]) + 1)
}

func (b *breeding) work(part int, object prog.Var) {
	at := b.gap(part)
	b.parts.insert(part, at, b.engine.Work(b.Rand, b.parts.place(part, at), object))
}

// meet gives two sequences a call each, on objects that a scope joins.
func (b *breeding) meet(scope Scope) {
	object := b.object()
	other := object
	switch {
	case scope == SameSubsystem:
		other = prog.NoVar
	case scope == RelatedObjects && object != prog.NoVar:
		if len(b.engine.Related(b.Rand, b.parts[0], object)) == 0 && len(b.parts[0]) < MaxSetup {
			b.make(object)
		}
		if related := b.engine.Related(b.Rand, b.parts[0], object); len(related) > 0 {
			other = b.oneOf(related)
		}
	}
	first, second := b.twoSequences()
	b.work(first, object)
	b.work(second, other)
}

// mirror makes a call meet itself.
func (b *breeding) mirror() {
	from, to := b.twoSequences()
	if len(b.parts[from]) == 0 {
		return
	}
	c, at := b.parts[from][b.IntN(len(b.parts[from]))], b.gap(to)
	b.parts.insert(to, at, b.engine.Vary(b.Rand, b.parts.place(to, at), c, false))
	(&prog.Prog{Calls: slices.Concat(b.parts[0], b.parts[to])}).FixUses()
}

// graft takes calls that have paid in another group, and aims them at an object of this one.
func (b *breeding) graft() {
	if b.donor == nil {
		return
	}
	first, end := b.donor.Span(b.IntN(len(b.donor.Sequences)))
	if first == end {
		return
	}
	part, _ := b.twoSequences()
	object := b.object()
	first += b.IntN(end - first)
	at := b.gap(part)
	for _, c := range b.donor.Prog.Calls[first:min(end, first+1+b.IntN(3))] {
		calls := b.engine.Transfer(b.Rand, b.parts.place(part, at), c, object)
		b.parts.insert(part, at, calls)
		at += len(calls)
	}
}

// vary changes the values of a call.
func (b *breeding) vary() {
	part := b.IntN(len(b.parts))
	if part == 0 && b.IntN(2) == 0 || len(b.parts[part]) == 0 {
		return
	}
	at := b.IntN(len(b.parts[part]))
	old := b.parts[part][at]
	calls := b.engine.Vary(b.Rand, b.parts.place(part, at), old, true)
	var was, now []prog.Var
	old.Defs(func(v prog.Var, _ *syzlang.Resource) { was = append(was, v) })
	calls[len(calls)-1].Defs(func(v prog.Var, _ *syzlang.Resource) { now = append(now, v) })
	if len(was) != len(now) {
		return
	}
	b.parts[part] = slices.Replace(slices.Clone(b.parts[part]), at, at+1, calls...)
	for _, c := range slices.Concat(b.parts...) {
		c.Uses(func(a *prog.Res) {
			if i := slices.Index(was, a.Use); i >= 0 {
				a.Use = now[i]
			}
		})
	}
}

// prepare deepens the state that all sequences start from.
func (b *breeding) prepare() {
	part, _ := b.twoSequences()
	switch at := len(b.parts[0]); {
	case at >= MaxSetup:
	case len(b.parts[part]) > 0 && b.IntN(2) == 0:
		b.parts.insert(0, at, b.parts[part][:1])
		b.parts[part] = b.parts[part][1:]
	default:
		b.parts.insert(0, at, b.engine.Work(b.Rand, b.parts.place(0, at), b.object()))
	}
}

// remove spares the calls of the set-up whose resources are used.
func (b *breeding) remove() {
	part := b.IntN(len(b.parts))
	if len(b.parts[part]) == 0 {
		return
	}
	at, used := b.IntN(len(b.parts[part])), false
	b.parts[part][at].Defs(func(v prog.Var, _ *syzlang.Resource) {
		for _, c := range slices.Concat(b.parts...) {
			c.Uses(func(a *prog.Res) { used = used || a.Use == v })
		}
	})
	if !used {
		b.parts[part] = slices.Delete(slices.Clone(b.parts[part]), at, at+1)
	}
}
