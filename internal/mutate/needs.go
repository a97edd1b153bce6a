package mutate

import (
	"slices"
	"sync"

	"github.com/quern-fuzz/quern/prog"
)

// Needs learns which calls and values of a seed one of its calls needs to reach a block. No run is spent on that
// alone: each mutant tries a knob or two, and what loses the block again and again is frozen. It is safe for concurrent use.
type Needs struct {
	target int

	mu    sync.Mutex
	knobs []knob
	// again counts the copies of the target that came after a hit, and repeated those that hit too.
	again, repeated int
}

// A knob is something that a mutant may change.
type knob struct {
	// value is the number of one of the call's changeable places, or one of the constants.
	call, value int
	// hope is the chance that a change keeps the block, before any has been tried.
	hope       float32
	kept, lost float32
}

const (
	// The call is left out.
	wholeCall = -1
	// Other calls are put before it. That changes nothing of the seed, so it is never frozen.
	addition = -2
)

// One miss may be an unlucky value, in the very argument whose other values are worth trying.
func (s *knob) frozen() bool { return s.value != addition && s.lost >= 1.5 && s.lost > 2*s.kept }

func (s *knob) chance() float64 { return float64((s.kept + s.hope) / (s.kept + s.lost + 1)) }

var hopes = map[Mutator]float32{Resource: 0.15, Pointer: 0.15, Length: 0.3, Option: 0.3, Name: 0.3}

// NewNeeds knows nothing yet about call number target of a program.
func NewNeeds(p *prog.Prog, target int) *Needs {
	n := &Needs{target: target, knobs: []knob{{call: target, value: addition, hope: 0.7}}}
	alone := make(prog.Mask, len(p.Calls))
	alone[target] = true
	sources := p.WithSources(alone)
	for i, c := range p.Calls {
		if !sources[i] {
			n.knobs = append(n.knobs, knob{call: i, value: wholeCall, hope: 0.5})
		}
		for j, at := range changeable(c) {
			m, _ := MutatorOf((*at.Slot).Type())
			hope, listed := hopes[m]
			if !listed {
				hope = 0.6
			}
			n.knobs = append(n.knobs, knob{call: i, value: j, hope: hope})
		}
	}
	return n
}

// snapshot returns the knobs, and whether the target may reach its block twice in one program.
func (n *Needs) snapshot() (knobs []knob, repeats bool) {
	const patience = 8
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.knobs), n.repeated > 0 || n.again < patience
}

// A Trial is a mutant from Loosen.
type Trial struct {
	Mutant
	needs *Needs
	// shared are the knobs that were changed outside the target. The first attempt is the target, and the others its copies.
	shared   []int
	attempts []attempt
}

type attempt struct {
	call  *prog.Call
	knobs []int
}

// Learn takes which of the trial's calls have reached the block.
func (t *Trial) Learn(reached prog.Mask) {
	hit := func(a attempt) bool { return reached.Has(slices.Index(t.Prog.Calls, a.call)) }
	n := t.needs
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.ContainsFunc(t.attempts, hit) {
		n.blame(slices.Concat(t.shared, t.attempts[0].knobs))
		return
	}
	n.acquit(t.shared)
	after := false
	for _, a := range t.attempts {
		if after {
			n.again++
		}
		switch {
		case hit(a):
			if n.acquit(a.knobs); after {
				n.repeated++
			}
			after = true
		case !after || n.repeated > 0:
			// Otherwise it may be a thing that can be done only once.
			n.blame(a.knobs)
		}
	}
}

func (n *Needs) acquit(knobs []int) {
	for _, i := range knobs {
		n.knobs[i].kept++
	}
}

// blame shares one miss among some knobs, most of it to those that were least likely to be free.
func (n *Needs) blame(knobs []int) {
	total := 0.0
	for _, i := range knobs {
		total += 1 - n.knobs[i].chance()
	}
	for _, i := range knobs {
		n.knobs[i].lost += float32((1 - n.knobs[i].chance()) / total)
	}
}
