package campaign

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// A target is a call of an input that was the first to reach some blocks.
type target struct {
	seed
	call   int
	blocks []cover.Block
	// failed is set if the call returned an error, after which there is seldom more to find.
	failed bool
	// sought is set if the input was minimized for this call.
	sought bool
	// stateful is set if a batch has not confirmed it, and a run of its whole program has.
	stateful bool
	picks    uint64
	// fruitful counts its mutants that have reached new blocks.
	fruitful atomic.Uint32
}

// isDeep reports whether the call got somewhere new because of what other calls had done, and not
// merely because of its own arguments.
func (t *target) isDeep() bool {
	own := make(prog.Mask, len(t.Prog.Calls))
	own[t.call] = true
	return !t.failed && t.Prog.WithSources(own).Count(len(own)) < len(own) && (len(own) <= maxDeepCalls && t.sought || t.stateful)
}

const (
	// A longer input is more often one that could not be minimized.
	maxDeepCalls = 14
	// So many targets are drawn, and the one that has had least wins.
	contestants = 8
	// Of a target's blocks, a sample says how rare they are.
	sampledBlocks = 32
	// A pick counts as this many hits, or one whose blocks do not come again would win for ever.
	hitsPerPick   = 4
	failedPenalty = 4
)

// frontier has the targets of this campaign. Those whose blocks have run least are where the next
// step of a chain, or a rare condition, is still to be found.
type frontier struct {
	mu      sync.Mutex
	targets []*target
}

func (f *frontier) add(targets ...*target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.targets = append(f.targets, targets...)
}

// A scale weighs targets.
type scale struct {
	leastHits func([]cover.Block) uint64
	programs  func(store.Cost) float64
	// worth is nil if all are worth the same.
	worth func(*target) float64
}

// brought grows slowly: beside 32 new blocks there is only two or three times as much to find as beside one.
func (t *target) brought() float64 {
	return (1 + math.Log2(float64(len(t.blocks)))/3) * float64(1+2*t.fruitful.Load())
}

func (f *frontier) pick(r *rand.Rand, s scale) (best *target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.targets) == 0 {
		return nil
	}
	lowest := math.Inf(1)
	for range contestants {
		t := f.targets[r.IntN(len(f.targets))]
		from := r.IntN(max(len(t.blocks)-sampledBlocks, 0) + 1)
		had := float64(s.leastHits(t.blocks[from:min(from+sampledBlocks, len(t.blocks))]) + hitsPerPick*(t.picks+1))
		if had *= max(s.programs(t.cost), 0.5); t.failed {
			had *= failedPenalty
		}
		if s.worth != nil {
			had /= s.worth(t)
		}
		if had < lowest {
			best, lowest = t, had
		}
	}
	best.picks++
	return best
}
