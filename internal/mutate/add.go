package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// adders has the mutators that add a call near others. Each returns false if it finds none to add.
var adders = map[Mutator]func(b *builder, near []*prog.Call) bool{
	Relate: (*builder).relate, Use: (*builder).use, Follow: (*builder).follow, Prepare: (*builder).prepare,
}

// adderWeight is zero for one whose part is off.
func (b *builder) adderWeight(m Mutator) float64 {
	if m == Use && !b.parts.Resources || (m == Follow || m == Prepare) && !b.parts.Markov {
		return 0
	}
	return b.weights[m]
}

// addCall adds a call that has to do with some others, after those that it needs. It needs CanGenerate.
func (b *builder) addCall(near []*prog.Call) {
	if !adders[weighted(b.dice, []Mutator{Relate, Use, Follow, Prepare}, b.adderWeight)](b, near) && (!b.parts.Resources || !b.use(near)) {
		b.relate(near)
	}
}

// addChosen adds a call that a mutator has chosen, which prefers some variables.
func (b *builder) addChosen(m Mutator, desc *syzlang.Call, prefer []prog.Var, why string, cause *syzlang.Call) {
	from := len(b.made)
	b.prefer = prefer
	b.filled(desc)
	b.prefer = nil
	b.note(m, why, cause, b.made[from:]...)
}

func (b *builder) relate(near []*prog.Call) bool {
	var desc, cause *syzlang.Call
	if b.model != nil {
		desc, cause = b.pathTaker(b.model.Desc), b.model.Desc
	}
	switch {
	case desc != nil:
	case len(b.focus) > 0:
		desc = b.takerOf(b.variable(pick(b.dice, b.focus)).kind)
	default:
		desc, cause = b.related(near)
	}
	why := "it shares a kind of resource, or takes a path, with"
	if cause == nil {
		why = "it starts something new"
	}
	b.addChosen(Relate, desc, nil, why, cause)
	return true
}

// An offer is a call that can be made on a variable.
type offer struct {
	on     *variable
	call   *syzlang.Call
	weight float64
}

// use asks what can be done to some of the live resources, and does what is most wanted.
func (b *builder) use(near []*prog.Call) bool {
	// Paths join calls too.
	if b.model != nil && b.about[b.model.Desc.ID].takesPath && b.percent(25) {
		return b.relate(near)
	}
	const asked = 2
	offers := make([]offer, 0, 128)
	for range asked {
		if v := weighted(b.dice, b.live, b.interest); v != nil {
			offers = b.appendOffers(offers, v)
		}
	}
	best := weighted(b.dice, offers, func(o offer) float64 { return o.weight })
	if best.on != nil {
		b.addChosen(Use, best.call, []prog.Var{best.on.name}, "it can be done to the resource from", best.on.maker.Desc)
	}
	return best.on != nil
}

func (b *builder) interest(v *variable) float64 {
	if !v.usable() {
		return 0
	}
	// One that only general calls take, such as a plain descriptor, has less to offer.
	weight := float64(1 + min(len(b.takers[v.kind.ID]), 3))
	if slices.Contains(b.focus, v.name) {
		weight *= float64(4 * len(b.live))
	}
	return weight
}

// appendOffers draws a few takers of each kind from the variable's own up, which count for less as they get more general.
func (b *builder) appendOffers(offers []offer, v *variable) []offer {
	const drawn, general = 16, 0.3
	share := 1.0
	for kind := v.kind; kind != nil; kind = kind.Parent {
		takers := b.takers[kind.ID]
		n := min(len(takers), drawn)
		for _, c := range takers[:n] {
			if n < len(takers) {
				c = pick(b.dice, takers)
			}
			weight := share * b.priority(c) * b.affinity(v.maker.Desc, v.last.Desc, c) / float64(n)
			// It may have the resource in only one of many options.
			if len(c.Needs) > 0 && !slices.Contains(c.Needs, kind) {
				weight /= 4
			}
			offers = append(offers, offer{v, c, weight})
		}
		if n > 0 {
			share *= general
		}
	}
	return offers
}
