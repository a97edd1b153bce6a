package campaign

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// A candidate is a program with one call that gave new signal.
type candidate struct {
	prog   *prog.Prog
	origin string
	call   int
	// outcomes are those of the run that it was found in.
	outcomes []job.Outcome
	// blocked is set if later calls ran while that call slept, and so may have had a part.
	blocked bool
	failed  bool
	// sliced is set once a batch has not confirmed it, mostly because it needs more than its resources.
	sliced bool
	// effort is the cost of the calls that its next run will have, if batches are on, and cheap is set if they are quicker than most.
	effort float64
	cheap  bool
	// tailless is set once a run with a tail has gone wrong.
	tailless bool
	signal   cover.Set[cover.Signal]
	// leadsTo has the new block behind each signal, or is nil if they lead to none.
	leadsTo map[cover.Signal]cover.Block
	// stored is set instead for a recheck. It is only text, since an import may bring tens of thousands.
	stored []byte
	// claimed is set if the recheck is only for the counts.
	claimed bool
	// seen is set for a candidate in bulk: what each call with new blocks did, of which call is the last.
	seen []sight
	cost store.Cost
}

// worth is the candidate's place in the backlog.
func (c *candidate) worth() float64 {
	signal := float64(len(c.signal))
	if c.effort > 0 {
		signal = math.Sqrt(signal) / c.effort
	}
	switch {
	case c.failed:
		return signal
	case c.origin == string(Deep) || c.origin == string(Hints) || c.origin == string(Tail):
		// The next step of a chain, or of a comparison, is often one block.
		return signal * failedPenalty * 4
	}
	return signal * failedPenalty
}

// Each candidate holds a whole program. One that is dropped costs little: its signal will show again.
const maxBacklog = 2048

// backlog holds the candidates that wait for triage. Stored inputs go first, then the worthiest.
type backlog struct {
	mu     sync.Mutex
	stored []*candidate
	found  []*candidate // by rising worth
	// filled has a token while there may be a candidate.
	filled chan struct{}
	// jobs are those that its triage waits for.
	jobs job.Queue
}

func newBacklog() *backlog { return &backlog{filled: make(chan struct{}, 1)} }

// push returns the candidate that there is no more room for, if any.
func (b *backlog) push(c *candidate) (dropped *candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.wake()
	if c.stored != nil {
		b.stored = append(b.stored, c)
		return nil
	}
	at, _ := slices.BinarySearchFunc(b.found, c, func(a, b *candidate) int { return cmp.Compare(a.worth(), b.worth()) })
	if b.found = slices.Insert(b.found, at, c); len(b.found) > maxBacklog {
		dropped = b.found[0]
		b.found = slices.Delete(b.found, 0, 1)
	}
	return dropped
}

func (b *backlog) wake() {
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

// pop waits for a candidate.
func (b *backlog) pop(ctx context.Context) (*candidate, error) {
	for {
		select {
		case <-b.filled:
			if c := b.take(); c != nil {
				b.wake()
				return c, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (b *backlog) take() (c *candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.stored) > 0 {
		c, b.stored = b.stored[0], b.stored[1:]
	} else if last := len(b.found) - 1; last >= 0 {
		c = b.found[last]
		b.found = slices.Delete(b.found, last, last+1)
	}
	return c
}

func (b *backlog) size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.stored) + len(b.found)
}
