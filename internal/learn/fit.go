package learn

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// MinPairs is how many calls must have a like one in the other half, for the weights to say more than chance.
	MinPairs = 100
	// MaxInputs is the size of the sample, which bounds the time and the memory.
	MaxInputs = 20_000
	// The nearest is sought among so many.
	maxRivals = 16
	// The defaults count for this many pairs.
	mutatorDoubt, fieldDoubt = 10, 2
	// A corpus has only what has paid so far, so no mutator or field is shut out.
	leastFactor, mostFactor = 0.25, 4
)

// Report is the result of a fit.
type Report struct {
	File File
	// Pairs counts the calls that a mutation leads to from the other half, and Mutations those that it took.
	Pairs, Mutations int
}

// Fitted is false if the corpus was too small, and the file has the defaults.
func (r *Report) Fitted() bool { return r.Pairs >= MinPairs }

// fit compares the mutations that lead from one half to the other with those that the defaults would make.
type fit struct {
	Report
	*rand.Rand
	engine   *mutate.Engine
	mutators map[mutate.Mutator]mutate.Record
	// fields are by mutator too, so that its weight can be taken out of theirs.
	fields map[*syzlang.Field]map[mutate.Mutator]mutate.Record
}

// half is one part of a corpus.
type half struct {
	programs [][]*sample
	calls    map[*syzlang.Call][]*sample
	// endingIn has the programs by their last call, which is the one that they were kept for.
	endingIn map[*syzlang.Call][][]*sample
}

// Fit splits some inputs at random, and finds the shortest mutations that lead from each half's calls and programs
// to the other's. The more often a mutator or a field is among them, the more weight it gets.
func Fit(target *syzlang.Target, inputs []Input) *Report {
	f := &fit{
		Rand: rand.New(rand.NewPCG(1, 1)), engine: mutate.New(target, target.Calls, mutate.Parts{Arguments: true}),
		mutators: map[mutate.Mutator]mutate.Record{}, fields: map[*syzlang.Field]map[mutate.Mutator]mutate.Record{},
	}
	var halves [2]half
	for i := range halves {
		halves[i] = half{calls: map[*syzlang.Call][]*sample{}, endingIn: map[*syzlang.Call][][]*sample{}}
	}
	for n, i := range f.Perm(len(inputs)) {
		for _, p := range inputs[i].finds() {
			halves[n%2].add(samplesOf(p))
		}
	}
	for i, to := range halves {
		for _, p := range to.programs {
			f.reachProgram(&halves[1-i], p)
			// The calls before it are mostly inherited, and would count again and again.
			f.reachCall(&halves[1-i], p[len(p)-1])
		}
	}
	names := fieldsOf(target)
	f.File = File{Mutators: map[string]float64{}, Fields: map[string]float64{}, About: About{format, len(inputs), names.fingerprint(target)}}
	f.weigh(names)
	return &f.Report
}

// Input is a program, and the calls that it was kept for. If those are not known, it was its last.
type Input struct {
	Prog    *prog.Prog
	KeptFor []int
}

// finds returns a program that ends in each of those calls. Where there are several, each has only the calls on its resources.
func (in Input) finds() (parts []*prog.Prog) {
	if len(in.KeptFor) == 0 {
		return []*prog.Prog{in.Prog}
	}
	for _, call := range in.KeptFor {
		kept := slices.Repeat(prog.Mask{true}, call+1)
		if len(in.KeptFor) > 1 {
			kept = in.Prog.WithNeighbours(append(make(prog.Mask, call), true), kept)
		}
		parts = append(parts, in.Prog.Only(kept))
	}
	return parts
}

func (h *half) add(p []*sample) {
	if len(p) == 0 {
		return
	}
	last := p[len(p)-1].Desc
	h.programs, h.endingIn[last] = append(h.programs, p), append(h.endingIn[last], p)
	for _, s := range p {
		h.calls[s.Desc] = append(h.calls[s.Desc], s)
	}
}

func some[T any](r *rand.Rand, all []T) []T {
	if len(all) <= maxRivals {
		return all
	}
	drawn := make([]T, maxRivals)
	for i := range drawn {
		drawn[i] = all[r.IntN(len(all))]
	}
	return drawn
}

// reachCall counts the mutations from the nearest call of the other half. Each pair counts once in all,
// since calls that are far apart tell mostly of chance.
func (f *fit) reachCall(from *half, to *sample) {
	var nearest *sample
	var edits []prog.Arg
	for _, rival := range some(f.Rand, from.calls[to.Desc]) {
		if e := (pair{rival, to}).edits(); len(e) > 0 && (nearest == nil || len(e) < len(edits)) {
			nearest, edits = rival, e
		}
	}
	if nearest == nil {
		return
	}
	chances := f.engine.Chances(nearest.Call)
	if edits = slices.DeleteFunc(edits, func(a prog.Arg) bool { return chances[a].Weight == 0 }); len(edits) == 0 {
		return
	}
	f.Pairs, f.Mutations = f.Pairs+1, f.Mutations+len(edits)
	for _, a := range edits {
		f.count(chances[a], 1/float64(len(edits)), 0)
	}
	total := 0.0
	for _, c := range chances {
		total += c.Weight
	}
	for _, c := range chances {
		f.count(c, 0, c.Weight/total)
	}
}

func plus(r mutate.Record, gained, expected float64) mutate.Record {
	return r.Plus(gained, expected, math.Inf(1))
}

func (f *fit) count(c mutate.Chance, gained, expected float64) {
	if f.fields[c.Field] == nil {
		f.fields[c.Field] = map[mutate.Mutator]mutate.Record{}
	}
	f.mutators[c.Mutator], f.fields[c.Field][c.Mutator] = plus(f.mutators[c.Mutator], gained, expected), plus(f.fields[c.Field][c.Mutator], gained, expected)
}

// What tells one program from another. The other mutators of programs leave no mark of their own.
var ofPrograms = []mutate.Mutator{mutate.Insert, mutate.Argument, mutate.Splice, mutate.Remove}

// reachProgram is reachCall for whole programs.
func (f *fit) reachProgram(from *half, to []*sample) {
	if len(to) > mutate.MaxCalls {
		return
	}
	var shortest []mutate.Mutator
	// Each program that ends in one of its calls may have been its parent.
	var rivals [][]*sample
	for _, s := range to {
		rivals = append(rivals, some(f.Rand, from.endingIn[s.Desc])...)
	}
	for _, rival := range some(f.Rand, rivals) {
		if steps := from.steps(rival, to); len(steps) > 0 && (shortest == nil || len(steps) < len(shortest)) {
			shortest = steps
		}
	}
	total := 0.0
	for _, m := range ofPrograms {
		total += m.DefaultWeight()
	}
	for _, step := range shortest {
		share := 1 / float64(len(shortest))
		f.mutators[step] = plus(f.mutators[step], share, 0)
		for _, m := range ofPrograms {
			f.mutators[m] = plus(f.mutators[m], 0, share*m.DefaultWeight()/total)
		}
	}
}

// steps returns the mutators that lead from one program to another. A run of new calls is one step.
func (h *half) steps(from, to []*sample) (steps []mutate.Mutator) {
	var run []*sample
	endRun := func() {
		if len(run) > 1 && h.has(run) {
			steps = append(steps, mutate.Splice)
		} else if len(run) > 0 {
			steps = append(steps, mutate.Insert)
		}
		run = nil
	}
	for _, m := range align(len(from), len(to), func(i, j int) int {
		if from[i].Desc != to[j].Desc {
			return 3 // more than to remove one and add the other
		}
		return 0
	}) {
		if m.from == none {
			run = append(run, to[m.to])
			continue
		}
		if endRun(); m.to == none {
			steps = append(steps, mutate.Remove)
		} else if len(pair{from[m.from], to[m.to]}.edits()) > 0 {
			steps = append(steps, mutate.Argument)
		}
	}
	endRun()
	return steps
}

// has reports whether some calls are those of a whole program.
func (h *half) has(calls []*sample) bool {
	return slices.ContainsFunc(h.endingIn[calls[len(calls)-1].Desc], func(p []*sample) bool {
		return slices.EqualFunc(p, calls, func(a, b *sample) bool { return a.Desc == b.Desc })
	})
}

func factor(r mutate.Record, doubt float64) float64 {
	return min(max(r.Ratio(1, doubt), leastFactor), mostFactor)
}

func rounded(v float64) float64 { return math.Round(v*100) / 100 }

func (f *fit) weigh(names fieldNames) {
	if !f.Fitted() {
		f.mutators, f.fields = nil, nil
	}
	for _, m := range mutate.Mutators() {
		f.File.Mutators[m.String()] = rounded(m.DefaultWeight() * factor(f.mutators[m], mutatorDoubt))
	}
	for name, fields := range names {
		var own mutate.Record
		for _, field := range fields {
			for m, r := range f.fields[field] {
				own = plus(own, r.Gained, r.Expected*factor(f.mutators[m], mutatorDoubt))
			}
		}
		const slight = 1.2
		if weight := factor(own, fieldDoubt); weight > slight || weight < 1/slight {
			f.File.Fields[name] = rounded(weight)
		}
	}
}
