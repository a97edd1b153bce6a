package cover

// Recorder counts the hits of one VM and notices its new signal. Every PC that a VM runs passes
// through here, so it takes no lock and does one table look-up a PC.
type Recorder struct {
	slots []slot
	used  int
	trace uint32
	// Hits of edges that were dropped from the table.
	spilled Hits
}

type slot struct {
	edge uint64
	hits uint64
	// The last trace in which the edge was reported, or settled.
	reported uint32
}

const (
	settled  = ^uint32(0)
	minSlots = 1 << 12
	// Many times the edges of a large kernel. Only garbage from a guest gets this far.
	maxSlots = 1 << 22
)

// Hits counts how often each block has run.
type Hits map[Block]uint64

// Record counts a call's trace. It calls unsettled once for each signal of the trace, with the block
// that it leads to, except those for which unsettled has returned false before.
func (r *Recorder) Record(trace []Block, unsettled func(Signal, Block) bool) {
	r.trace = r.trace%(settled-1) + 1
	var from Block
	for _, to := range trace {
		if r.used*2 >= len(r.slots) {
			r.grow()
		}
		s := r.find(edge(from, to))
		from = to
		s.hits++
		if s.reported == settled || s.reported == r.trace {
			continue
		}
		s.reported = r.trace
		if !unsettled(signalOf(s.edge), to) {
			s.reported = settled
		}
	}
}

// A slot is free while it has never been reported.
func (r *Recorder) find(edge uint64) *slot {
	mask := uint32(len(r.slots) - 1)
	for i := uint32(signalOf(edge)); ; i++ {
		s := &r.slots[i&mask]
		if s.reported == 0 {
			s.edge = edge
			r.used++
			return s
		}
		if s.edge == edge {
			return s
		}
	}
}

func (r *Recorder) grow() {
	if len(r.slots) == maxSlots {
		r.spilled = r.TakeHits()
		r.slots = nil
	}
	old := r.slots
	r.slots, r.used = make([]slot, max(minSlots, 2*len(old))), 0
	for _, s := range old {
		if s.reported != 0 {
			*r.find(s.edge) = s
		}
	}
}

// TakeHits returns the hits since it was last called.
func (r *Recorder) TakeHits() Hits {
	hits := r.spilled
	if hits == nil {
		hits = Hits{}
	}
	r.spilled = nil
	for i := range r.slots {
		if s := &r.slots[i]; s.hits != 0 {
			hits[Block(s.edge)] += s.hits
			s.hits = 0
		}
	}
	return hits
}
