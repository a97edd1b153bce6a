package focus

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Map is some lines, their blocks, and the ways to those. It does not change, and is small beside its Source.
type Map struct {
	lines  []Line
	blocks cover.Set[cover.Block]
	// around has the blocks and those that lead to them, the nearest first, and after those that each leads to.
	around []cover.Block
	after  map[cover.Block][]cover.Block
}

const (
	// The ways are followed back through this many blocks besides the Map's own.
	maxAround = 20_000
	// So many covered blocks stand in for one that is not.
	maxNearest = 3
	// The linker keeps a file's functions together, and a directory's files. Code that is further off is another's.
	maxDistance = 128 << 10
)

func (s *Source) mapOf(lines []Line) *Map {
	var blocks []cover.Block
	for _, l := range lines {
		blocks = append(blocks, l.blocks()...)
	}
	return newMap(lines, cover.NewSet(blocks), func(b cover.Block) []cover.Block { return blocksOf(s.objectOf(b).Before(b.PC())) })
}

func newMap(lines []Line, blocks cover.Set[cover.Block], before func(cover.Block) []cover.Block) *Map {
	m := &Map{lines: lines, blocks: slices.Clone(blocks), around: slices.Clone(blocks), after: map[cover.Block][]cover.Block{}}
	for i := 0; i < len(m.around) && len(m.around) < len(blocks)+maxAround || i < len(blocks); i++ {
		for _, from := range before(m.around[i]) {
			if m.after[from] == nil && !has(blocks, from) {
				m.around = append(m.around, from)
			}
			m.after[from] = append(m.after[from], m.around[i])
		}
	}
	return m
}

func has(set cover.Set[cover.Block], b cover.Block) bool {
	_, found := slices.BinarySearch(set, b)
	return found
}

// nearest returns, for the blocks that are not covered, the few covered ones from which they are fewest steps away.
func (m *Map) nearest(covered func(cover.Block) bool) map[cover.Block][]cover.Block {
	type step struct{ at, from cover.Block }
	var steps []step
	for _, b := range m.around {
		if covered(b) {
			steps = append(steps, step{b, b})
		}
	}
	nearest := map[cover.Block][]cover.Block{}
	for len(steps) > 0 {
		var next []step
		// Only those of one distance count.
		met := map[cover.Block]bool{}
		for _, s := range steps {
			for _, to := range m.after[s.at] {
				if have := nearest[to]; (have == nil || met[to]) && len(have) < maxNearest && !slices.Contains(have, s.from) && !covered(to) {
					nearest[to], met[to], next = append(have, s.from), true, append(next, step{to, s.from})
				}
			}
		}
		steps = next
	}
	return nearest
}

// Aim returns the covered blocks to press on: the Map's own, and for each of the others the last on the way there. Where
// no way is known, as to a function that is only called through a pointer, it takes those that lie next to it.
func (m *Map) Aim(covered cover.Set[cover.Block]) (targets []cover.Block) {
	nearest := m.nearest(func(b cover.Block) bool { return has(covered, b) })
	for _, b := range m.blocks {
		at, found := slices.BinarySearch(covered, b)
		if targets = append(targets, nearest[b]...); found {
			targets = append(targets, b)
		} else if nearest[b] == nil {
			for _, other := range covered[max(at-maxNearest, 0):min(at+maxNearest, len(covered))] {
				if max(other, b)-min(other, b) < maxDistance {
					targets = append(targets, other)
				}
			}
		}
	}
	return cover.NewSet(targets)
}

// Count returns that of the Map's blocks as one. If none has run, it is that of the rarest block just before them, if any.
func (m *Map) Count(census *cover.Census) (count cover.Count, before bool) {
	if count = census.Of(m.blocks...); count.Inputs > 0 {
		return count, false
	}
	nearest := m.nearest(func(b cover.Block) bool { return census.Of(b).Inputs > 0 })
	for _, b := range m.blocks {
		for _, from := range nearest[b] {
			if other := census.Of(from); !before || other.Compare(count) < 0 {
				count, before = other, true
			}
		}
	}
	return count, before
}
