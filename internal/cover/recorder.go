package cover

import (
	"math"
	"slices"
)

// Recorder counts the hits of one VM and notices its new signal. Every PC that a VM runs passes
// through here, so it takes no lock and does one table look-up a PC.
type Recorder struct {
	Kind  Kind
	slots []slot
	used  int
	trace uint32
	// Hits of keys that were dropped from the table.
	spilled Hits

	// program numbers those of Begin. met has the blocks that the last trace was the first of its program to reach.
	program uint32
	blocks  map[Block]*counted
	met     []*counted
}

// counted is what one VM knows of a block's inputs.
type counted struct {
	Block
	// program is the last that reached it.
	program uint32
	floor   uint8
}

type slot struct {
	key   key
	block *counted
	hits  uint32
	// The last trace that had the key, which is zero in a free slot, and how many have had it.
	trace, traces uint32
	// runs counts in that trace.
	runs uint16
	// settled has the bits of stepOf, and firstRun.
	settled uint16
}

const (
	firstRun = 1
	minSlots = 1 << 12
	// Many times the edges of a large kernel. Only garbage from a guest gets this far.
	maxSlots = 1 << 22
)

// Hits counts how often each block has run.
type Hits map[Block]uint64

// Record counts a call's trace. It calls unsettled once for each signal of the trace, with the block
// that it leads to, except those for which unsettled has returned false before. It returns how many
// traces, this one included, have had the rarest of its edges, blocks or n-grams.
func (r *Recorder) Record(trace []Block, unsettled func(Signal, Block) bool) (rarest uint32) {
	r.trace, rarest = r.trace%math.MaxUint32+1, math.MaxUint32
	r.met = r.met[:0]
	var w way
	for _, to := range trace {
		if r.used*2 >= len(r.slots) {
			r.grow()
		}
		s := r.find(w.next(r.Kind, to))
		s.hits++
		switch {
		case s.trace != r.trace:
			s.trace, s.traces, s.runs = r.trace, s.traces+1, 1
			if r.program != 0 {
				r.meet(s, to)
			}
			if rarest = min(rarest, s.traces); s.settled&firstRun == 0 && !unsettled(s.key.signal(), to) {
				s.settled |= firstRun
			}
		case r.Kind == Counts && s.runs < math.MaxUint16:
			s.runs++
			if step := stepOf(s.runs); step&^s.settled != 0 && !unsettled(s.key.again(s.runs), to) {
				s.settled |= step
			}
		}
	}
	if r.Kind == WholeTrace && len(trace) > 0 {
		unsettled(hashOf(trace), trace[0])
	}
	return rarest
}

// Begin starts a program whose inputs are to be counted.
func (r *Recorder) Begin() { r.program = r.program%math.MaxUint32 + 1 }

func (r *Recorder) meet(s *slot, b Block) {
	if s.block == nil {
		if r.blocks == nil {
			r.blocks = map[Block]*counted{}
		}
		if r.blocks[b] == nil {
			r.blocks[b] = &counted{Block: b}
		}
		s.block = r.blocks[b]
	}
	if s.block.program != r.program {
		s.block.program, r.met = r.program, append(r.met, s.block)
	}
}

// Credit counts an input for the blocks of the last trace that no earlier call of its program has reached. So
// calls that are added to a program add nothing for the blocks that it had. Few inputs can change the sketch of a
// common block, and only those go to the census.
func (r *Recorder) Credit(c *Census, in Input) {
	rank := in.rank()
	if r.met = slices.DeleteFunc(r.met, func(b *counted) bool { return rank <= b.floor }); len(r.met) > 0 {
		c.credit(in, r.met)
	}
}

func (r *Recorder) find(k key) *slot {
	mask := uint32(len(r.slots) - 1)
	for i := uint32(k.signal()); ; i++ {
		s := &r.slots[i&mask]
		if s.trace == 0 {
			s.key = k
			r.used++
			return s
		}
		if s.key == k {
			return s
		}
	}
}

func (r *Recorder) grow() {
	if len(r.slots) == maxSlots {
		r.spilled = r.TakeHits()
		r.slots, r.blocks = nil, nil
	}
	old := r.slots
	r.slots, r.used = make([]slot, max(minSlots, 2*len(old))), 0
	for _, s := range old {
		if s.trace != 0 {
			*r.find(s.key) = s
		}
	}
}

// TakeHits returns the hits since it was last called, which must be before any block has run 2³² times.
func (r *Recorder) TakeHits() Hits {
	hits := r.spilled
	if hits == nil {
		hits = Hits{}
	}
	r.spilled = nil
	for i := range r.slots {
		if s := &r.slots[i]; s.hits != 0 {
			hits[Block(s.key)] += uint64(s.hits)
			s.hits = 0
		}
	}
	return hits
}
