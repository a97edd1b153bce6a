package campaign

import (
	"sync"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// arrivals are inputs of other nodes that the campaign has not looked at.
type arrivals struct {
	mu      sync.Mutex
	waiting []store.Travelling
}

// Offer takes a stored input of another node, at any time. It is checked on this kernel like any that has no claim.
func (c *Campaign) Offer(in store.Travelling) {
	c.arrivals.mu.Lock()
	defer c.arrivals.mu.Unlock()
	c.arrivals.waiting = append(c.arrivals.waiting, in)
}

func (a *arrivals) take() (all []store.Travelling) {
	a.mu.Lock()
	defer a.mu.Unlock()
	all, a.waiting = a.waiting, nil
	return all
}

// welcome sends the arrivals to triage. Nodes often find the same code at the same time, so that many need no run.
func (r *resumption) welcome() error {
	var spent []string
	for _, in := range r.arrivals.take() {
		hash := prog.Hash(in.Text)
		switch {
		case !r.corpus.note(hash):
		case len(in.Signal) > 0 && in.BuildID == r.Kernel.BuildID && in.Feedback == r.Signal.String() && len(r.signals.unclaimed(in.Signal)) == 0:
			spent = append(spent, hash)
		default:
			r.take(store.Input{Hash: hash, Text: in.Text, Origin: store.FromFleet})
		}
	}
	r.flush()
	if len(spent) == 0 {
		return nil
	}
	return r.ledger.Record.AddSpent(r.callsHash, spent...)
}

func (r *resumption) flush() {
	for _, next := range r.unchecked {
		r.rechecks.push(next)
	}
	r.unchecked = nil
}
