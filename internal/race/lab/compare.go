package lab

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
)

// steady returns the one value of all repeats, if there is one.
func steady[T comparable](values []T) (one T, ok bool) {
	if len(values) < repeats || slices.ContainsFunc(values, func(v T) bool { return v != values[0] }) {
		return one, false
	}
	return values[0], true
}

// steadyIn returns that of each arm, if every arm has one.
func steadyIn[T comparable](all []*arm, of func(*arm) []T) (each []T, ok bool) {
	for _, a := range all {
		one, ok := steady(of(a))
		if !ok {
			return nil, false
		}
		each = append(each, one)
	}
	return each, true
}

func compareFinals(serial, forced []*arm) string {
	// Where an object lies changes by itself.
	const pointers, smallNegatives = 0xffff800000000000, 0xffffffffffff0000
	finals := func(a *arm) (values []uint64) {
		for _, t := range a.trials {
			if v := t.Accesses.Final; v != nil && (*v < pointers || *v >= smallNegatives) {
				values = append(values, *v)
			}
		}
		return values
	}
	// With one serial order, the other may be just what was forced.
	if len(serial) < 2 {
		return ""
	}
	all := slices.Concat(serial, forced)
	how := "is left as"
	values, ok := steadyIn(all, finals)
	if !ok {
		how = "grows by"
		values, _ = steadyIn(all, func(a *arm) []uint64 { return a.changes[:min(len(a.changes), len(finals(a)))] })
	}
	for i := len(serial); i < len(values); i++ {
		if !slices.Contains(values[:len(serial)], values[i]) {
			return fmt.Sprintf("With %s, the memory %s %d. With one call after the other, that is %d or %d.",
				all[i].name, how, int64(values[i]), int64(values[0]), int64(values[len(serial)-1]))
		}
	}
	return ""
}

// A fact is one thing that a call gave back: its result, or a word of its output.
type fact struct{ call, buffer, word int }

const theResult = -1

func factsOf(t Trial) (order []fact, values map[fact]string) {
	values = map[fact]string{}
	add := func(f fact, value string) { order, values[f] = append(order, f), value }
	for i, c := range t.Calls {
		if add(fact{i, theResult, 0}, fmt.Sprint(int64(c.Value))); c.Errno != 0 {
			values[fact{i, theResult, 0}] = fmt.Sprintf("%q", c.Errno)
		}
		for n, output := range c.Output {
			word := 0
			for chunk := range slices.Chunk(output, 4) {
				add(fact{i, n, word}, fmt.Sprint(binary.LittleEndian.Uint32(append(chunk, 0, 0, 0))))
				word++
			}
		}
	}
	return order, values
}

// compareResults looks for an order whose results, taken together, are those of no serial one.
func compareResults(serial, forced []*arm) string {
	all := slices.Concat(serial, forced)
	var order []fact
	seen := map[*arm][]map[fact]string{}
	for _, a := range all {
		for _, t := range a.trials {
			some, values := factsOf(t)
			if seen[a] = append(seen[a], values); len(some) > len(order) {
				order = some
			}
		}
	}
	// With no second serial order, only the two forced ones can be compared.
	if len(serial) < 2 {
		all, serial = forced, forced[:1]
	}
	for i := len(serial); i < len(all); i++ {
		var unlike []string
		for s := range serial {
			for _, f := range order {
				values, ok := steadyIn(all, func(a *arm) (values []string) {
					for _, one := range seen[a] {
						values = append(values, cmp.Or(one[f], "nothing"))
					}
					return values
				})
				if ok && values[i] != values[s] {
					unlike = append(unlike, fmt.Sprintf("%s %s, where with %s that is %s", f.describe(all[i].job), values[i], serial[s].name, values[s]))
					break
				}
			}
		}
		if len(unlike) == len(serial) {
			return fmt.Sprintf("With %s, %s.", all[i].name, strings.Join(slices.Compact([]string{unlike[0], unlike[len(unlike)-1]}), "; and "))
		}
	}
	return ""
}

func (f fact) describe(j *job.Job) string {
	name := j.Prog.Calls[f.call].Desc.Name
	if f.buffer == theResult {
		return name + " returns"
	}
	return fmt.Sprintf("the output of %s has, at byte %d,", name, 4*f.word)
}

// compareCoverage looks for code that the two calls always run in one forced order, and never otherwise.
func (l *Lab) compareCoverage(serial, forced []*arm) string {
	blocksOf := func(t Trial) (blocks []cover.Block) {
		for _, call := range []int{t.Job.Race.Hold.Call, t.Job.Race.Peer.Call} {
			if call != job.NoCall {
				blocks = append(blocks, t.Calls[call].Trace...)
			}
		}
		return blocks
	}
	if len(forced) < 2 {
		return ""
	}
	for _, a := range forced {
		times := map[cover.Block]int{}
		for _, other := range slices.Concat(serial, forced) {
			for _, t := range other.trials {
				for _, b := range cover.NewSet(blocksOf(t)) {
					if other == a {
						times[b]++
					} else {
						times[b] -= repeats
					}
				}
			}
		}
		for _, b := range blocksOf(a.trials[0]) {
			if times[b] == repeats {
				return fmt.Sprintf("With %s, the results are the same, but code runs that no other order reaches: %v.", a.name, l.Names.own(job.Site(b.PC())))
			}
		}
	}
	return ""
}

func describeValues(forced []*arm) string {
	const same = "Results, coverage and the memory's final value are as with no order forced."
	if len(forced) < 2 {
		return "Only one order could be forced. " + same
	}
	read, ok := steadyIn(forced, func(a *arm) (values []uint64) {
		for _, t := range a.trials {
			if m, _ := t.meeting(); !m.Held.Kind.Has(job.Write) {
				values = append(values, m.Held.Value)
			} else if !m.Met.Kind.Has(job.Write) {
				values = append(values, m.Met.Value)
			}
		}
		return values
	})
	if ok && read[0] != read[1] {
		return fmt.Sprintf("The read sees %#x in one order and %#x in the other. %s", read[0], read[1], same)
	}
	return same
}
