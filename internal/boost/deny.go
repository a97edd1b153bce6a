package boost

import (
	"maps"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

// A block is denied after so many of its rounds in a row in which no mutant reached it.
const maxMisses = 10

type denyList struct {
	store.Denials
	census *cover.Census
}

// denied returns the blocks that were given up, and that no program has reached since.
func denied(stored store.Denials, census *cover.Census) map[cover.Block]bool {
	still := map[cover.Block]bool{}
	for b, mark := range stored.Denied {
		if markOf(census, b) == mark {
			still[b] = true
		}
	}
	return still
}

// markOf grows whenever a block runs.
func markOf(census *cover.Census, b cover.Block) uint64 {
	count := census.Own(b)
	return count.Hits + count.Inputs
}

func (l *denyList) has(b cover.Block) bool {
	_, listed := l.Denied[b]
	return listed
}

func (l *denyList) ended(b cover.Block, reached bool) {
	if l.Misses[b]++; !reached && l.Misses[b] < maxMisses {
		return
	}
	if delete(l.Misses, b); !reached {
		l.Denied[b] = markOf(l.census, b)
	}
}

// review clears the blocks that have run since they were denied.
func (l *denyList) review() {
	still := denied(l.Denials, l.census)
	maps.DeleteFunc(l.Denied, func(b cover.Block, _ uint64) bool { return !still[b] })
}

func (l *denyList) clone() store.Denials {
	return store.Denials{Misses: maps.Clone(l.Misses), Denied: maps.Clone(l.Denied)}
}
