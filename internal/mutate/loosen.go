package mutate

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Loosen returns a copy of the seed that needs was made for, with changes to what is not frozen, and then up to
// so many variations of the target. A frozen length that was right stays right; any other frozen value stays as it is.
func (e *Engine) Loosen(r *rand.Rand, in Input, needs *Needs, copies int) *Trial {
	knobs, repeats := needs.snapshot()
	if !repeats || in.Prog.Calls[needs.target].Desc.Attrs.NoGenerate {
		copies = 0
	}
	// A change may reach further than its knob: to a condition, a sibling, or the user of a resource.
	const tries = 6
	for try := 0; ; try++ {
		l := e.loosening(r, in, needs, knobs)
		if try < tries {
			l.loosen(copies >> (try / 2))
		}
		if l.p.FixUses(); l.intact() || try == tries {
			l.trial.Mutant = l.mutant()
			return l.trial
		}
	}
}

type loosening struct {
	*mutation
	trial *Trial
	knobs []knob
	// calls are the seed's, by their numbers there.
	calls []*prog.Call
	// weights has zero for a knob that is frozen, or that holds one.
	weights []float64
	// guarded has the frozen values of the mutant, as they must stay.
	guarded map[prog.Arg]shape
}

// A shape is a value without what it holds.
type shape struct {
	numbers [4]uint64
	bytes   string
}

func shapeOf(a prog.Arg) (s shape) {
	switch a := a.(type) {
	case *prog.Int:
		s.numbers[0] = a.Val
	case *prog.Res:
		s.numbers = [...]uint64{uint64(a.Use), a.Val, a.Div, a.Add}
	case *prog.Pointer:
		if a.Elem == nil {
			s.numbers = [...]uint64{a.Address(), a.Span, 1, 0}
		}
	case *prog.Data:
		s.numbers[0], s.bytes = a.OutLen, string(a.Bytes)
	case *prog.Group:
		s.numbers[0] = uint64(len(a.Elems))
	case *prog.Union:
		s.numbers[0] = uint64(a.Index)
	}
	return s
}

func (e *Engine) loosening(r *rand.Rand, in Input, needs *Needs, knobs []knob) *loosening {
	m := e.begin(r, Seed{Input: in})
	l := &loosening{
		mutation: m, knobs: knobs, calls: slices.Clone(m.p.Calls), weights: make([]float64, len(knobs)), guarded: map[prog.Arg]shape{},
		trial: &Trial{needs: needs, attempts: []attempt{{call: m.p.Calls[needs.target]}}},
	}
	places, pinned, b := make([][]place, len(l.calls)), make([]map[prog.Arg]bool, len(l.calls)), &builder{mutation: m}
	for i, c := range l.calls {
		places[i] = changeable(c)
		pinned[i] = l.guard(i, c, places[i])
	}
	// In the units of placeWeight.
	const additionWeight, removalWeight, ownFactor = 8, 6, 3
	for i, s := range knobs {
		switch {
		case s.frozen():
		case s.value == addition:
			l.weights[i] = additionWeight
		case s.value == wholeCall && len(pinned[s.call]) == 0:
			l.weights[i] = removalWeight
		case s.value >= 0 && !pinned[s.call][*places[s.call][s.value].Slot]:
			if l.weights[i] = b.urge(places[s.call][s.value]); s.call == needs.target {
				l.weights[i] *= ownFactor
			}
		}
		l.weights[i] *= s.chance() * s.chance()
	}
	return l
}

// guard notes the frozen values of c, which is the seed's call of that number or a copy. It returns them and those above them.
func (l *loosening) guard(number int, c *prog.Call, places []place) (pinned map[prog.Arg]bool) {
	var parents map[prog.Arg]prog.Arg
	var wrong map[*prog.Int]uint64
	for _, s := range l.knobs {
		if s.call != number || s.value < 0 || !s.frozen() {
			continue
		}
		if pinned == nil {
			pinned, parents, wrong = map[prog.Arg]bool{}, map[prog.Arg]prog.Arg{}, wrongLengths(c)
			c.Walk(func(a prog.Arg, at prog.Place) bool {
				parents[a] = at.Parent
				return true
			})
		}
		a := *places[s.value].Slot
		l.guarded[a] = shapeOf(a)
		if length := asLength(a); length != nil {
			if _, isWrong := wrong[length]; !isWrong {
				delete(l.guarded, a)
			}
		}
		for ; a != nil; a = parents[a] {
			pinned[a] = true
		}
	}
	return pinned
}

func asLength(a prog.Arg) *prog.Int {
	if _, is := a.Type().(*syzlang.Len); is {
		return a.(*prog.Int)
	}
	return nil
}

// wrongLengths returns those of a call, with their values.
func wrongLengths(c *prog.Call) map[*prog.Int]uint64 {
	lengths := map[*prog.Int]uint64{}
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		if length := asLength(a); length != nil {
			lengths[length] = length.Val
		}
		return true
	})
	c.FixLengths()
	for length, was := range lengths {
		if length.Val == was {
			delete(lengths, length)
		}
		length.Val = was
	}
	return lengths
}

func (l *loosening) intact() bool {
	found := 0
	for _, c := range l.p.Calls {
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if want, is := l.guarded[a]; is && shapeOf(a) == want {
				found++
			}
			return true
		})
	}
	return found == len(l.guarded)
}

// choose picks one knob out of some, and beside it a few that have proved free.
func (l *loosening) choose(among func(*knob) bool) (chosen []int) {
	var open []int
	for i := range l.knobs {
		if l.weights[i] > 0 && among(&l.knobs[i]) {
			open = append(open, i)
		}
	}
	for len(open) > 0 && (chosen == nil || l.percent(60)) {
		next := weighted(l.dice, open, func(i int) float64 { return l.weights[i] })
		chosen = append(chosen, next)
		open = slices.DeleteFunc(open, func(i int) bool { return i == next || l.knobs[i].kept <= l.knobs[i].lost })
	}
	return chosen
}

// withSpare adds the removal of most calls that have proved spare, and of one that has not been tried, so that a seed soon gets cheap.
func (l *loosening) withSpare(chosen []int) []int {
	const sparePercent, tryPercent = 90, 70
	try := l.percent(tryPercent)
	for _, i := range l.Perm(len(l.knobs)) {
		s := &l.knobs[i]
		if s.value != wholeCall || l.weights[i] == 0 || slices.ContainsFunc(chosen, func(c int) bool { return l.knobs[c].call == s.call }) {
			continue
		}
		if untried := s.kept+s.lost == 0; untried && try || s.kept > 2*s.lost && l.percent(sparePercent) {
			chosen, try = append(chosen, i), try && !untried
		}
	}
	return chosen
}

func (l *loosening) loosen(copies int) {
	t, target := l.trial, l.trial.needs.target
	own := func(s *knob) bool { return s.call == target && s.value >= 0 }
	// The copies go first, while the target is as it was.
	for range min(copies, prog.MaxCalls/2-len(l.p.Calls)) {
		knobs := l.choose(own)
		if knobs == nil {
			break
		}
		c := anonymous(l.calls[target])
		l.guard(target, c, changeable(c))
		l.p.Calls = append(l.p.Calls, c)
		l.edit(c, knobs)
		l.note(Vary, "it is a variation of an earlier", c.Desc, c)
		t.attempts = append(t.attempts, attempt{c, knobs})
	}
	chosen := l.withSpare(l.choose(func(*knob) bool { return true }))
	for i, c := range l.calls {
		knobs := slices.DeleteFunc(slices.Clone(chosen), func(s int) bool { return l.knobs[s].call != i || l.knobs[s].value < 0 })
		if l.edit(c, knobs); i == target {
			t.attempts[0].knobs = knobs
		}
	}
	for _, i := range chosen {
		s := &l.knobs[i]
		at := slices.Index(l.p.Calls, l.calls[s.call])
		switch {
		case s.value == wholeCall:
			l.note(Remove, "it is left without", l.calls[s.call].Desc)
			l.p.Remove(at)
		case s.value == addition && l.CanGenerate():
			b := l.builderAt(at)
			b.room = roomToLoosen
			b.focusOn(l.calls[target])
			b.addCall(l.calls[target : target+1])
			l.p.Calls = slices.Insert(l.p.Calls, at, b.made...)
		}
		if !own(s) {
			t.shared = append(t.shared, i)
		}
	}
}

// So many calls may be added for one change.
const roomToLoosen = 3

// edit changes some values of a call that is as in the seed.
func (l *loosening) edit(c *prog.Call, knobs []int) {
	if len(knobs) == 0 {
		return
	}
	places, wrong := changeable(c), wrongLengths(c)
	args := make([]prog.Arg, len(places))
	for i, at := range places {
		args[i] = *at.Slot
	}
	index := slices.Index(l.p.Calls, c)
	b := l.builderAt(index)
	b.room, b.open = min(roomToLoosen, prog.MaxCalls/2-len(l.p.Calls)), []openCall{{call: c}}
	change := func(lengths bool) {
		// From the last, so that no change moves the next one's place.
		for _, i := range slices.Backward(slices.Sorted(slices.Values(knobs))) {
			if v := l.knobs[i].value; *places[v].Slot == args[v] && (asLength(args[v]) != nil) == lengths {
				b.changeOne(places[v : v+1])
			}
		}
	}
	change(false)
	c.FixConditions(b.value)
	c.FixLengths()
	// The block may well be the answer to one of these.
	for length, was := range wrong {
		length.Val = was
	}
	change(true)
	b.finish(c, false)
	delete(l.outcomes, c)
	l.p.Calls = slices.Insert(l.p.Calls, index, b.made...)
}
