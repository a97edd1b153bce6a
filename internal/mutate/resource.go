package mutate

import (
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// resource uses a variable if one fits, and else makes one with a call of its own.
func (b *builder) resource(t *syzlang.ResourceRef) *prog.Res {
	kind := t.Resource
	special := 2
	if t.Optional || len(kind.Special) > 1 {
		special = 20
	}
	v := b.preferred(kind)
	switch {
	case v != prog.NoVar:
	case kind == prog.AnyResource:
		v = b.reuse(func(*syzlang.Resource) bool { return true })
	case b.percent(special):
	case b.percent(3):
		// The kernel must also cope with a descriptor of the wrong kind.
		root := kind
		for root.Parent != nil {
			root = root.Parent
		}
		v = b.reuse(func(have *syzlang.Resource) bool { return have.Is(root) })
	default:
		v = b.obtain(kind)
	}
	if v == prog.NoVar {
		return &prog.Res{Of: t, Val: pick(b.dice, kind.Special).Val}
	}
	b.current().uses = append(b.current().uses, v)
	return &prog.Res{Of: t, Use: v}
}

// preferred returns a variable that the open call was chosen for and has not got yet, or else NoVar.
func (b *builder) preferred(kind *syzlang.Resource) prog.Var {
	for _, name := range slices.Backward(b.prefer) {
		if v := b.variable(name); v != nil && v.usable() && v.kind.Is(kind) && !slices.Contains(b.current().uses, name) && b.percent(95) {
			return name
		}
	}
	return prog.NoVar
}

func (b *builder) obtain(kind *syzlang.Resource) prog.Var {
	old := b.reuse(func(have *syzlang.Resource) bool { return have.Is(kind) })
	renew := 4
	if slices.Contains(b.current().uses, old) {
		renew = 75 // a call that takes two is seldom meant to get the same twice
	}
	if old != prog.NoVar && !b.percent(renew) {
		return old
	}
	from, taker := len(b.made), b.current().call
	canAdopt := b.parts.Graft && taker != nil && b.library.has(&b.library.byKind[kind.ID])
	if canAdopt && b.either(Make, Adopt) == Adopt {
		if v := b.prepared(kind); v != prog.NoVar {
			b.note(Adopt, "a resource is taken from an input, as it was after", b.last.Desc, append(slices.Clone(b.made[from:]), taker)...)
			return v
		}
	}
	makers := b.makers[kind.ID]
	if len(b.open) > 2 {
		makers = b.simplest[kind.ID]
	}
	if b.room <= 0 || len(makers) == 0 {
		return old
	}
	var yielded []prog.Var
	b.call(b.chooseMaker(makers)).Defs(func(v prog.Var, have *syzlang.Resource) {
		if have.Is(kind) {
			yielded = append(yielded, v)
		}
	})
	if canAdopt {
		b.note(Make, "a resource is made anew by", b.last.Desc, append(slices.Clone(b.made[from:]), taker)...)
	}
	if len(yielded) == 0 {
		return old
	}
	return pick(b.dice, yielded)
}

// reuse picks a live variable. A call that prepares for another should work on that one's
// resources; any call should prefer what it has not got yet, and the newer.
func (b *builder) reuse(fits func(*syzlang.Resource) bool) prog.Var {
	var listening, focused, shared, unused, all, taken []prog.Var
	accepts := false
	if len(b.open) > 0 {
		taken, accepts = b.current().uses, strings.HasPrefix(b.current().base(), "accept")
	}
	for _, v := range b.live {
		// The kernel must also cope with what has been closed.
		if !fits(v.kind) || v.gone && !b.percent(3) {
			continue
		}
		all = append(all, v.name)
		if slices.Contains(taken, v.name) {
			continue
		}
		unused = append(unused, v.name)
		if accepts && v.listening {
			listening = append(listening, v.name)
		}
		if slices.Contains(b.focus, v.name) && b.percent(85) {
			focused = append(focused, v.name)
		}
		if len(b.open) > 1 && slices.Contains(b.open[len(b.open)-2].uses, v.name) {
			shared = append(shared, v.name)
		}
	}
	for _, names := range [...][]prog.Var{listening, focused, shared, unused, all} {
		if len(names) > 0 {
			return names[b.late(len(names))]
		}
	}
	return prog.NoVar
}
