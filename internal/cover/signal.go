package cover

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// Signal is the unit of feedback: the hash of something that one call did.
type Signal uint32

// Kind says what counts as signal. The finer it is, the more programs are kept.
type Kind uint8

// The kinds of signal.
const (
	// Edges are pairs of blocks that ran one after the other.
	Edges Kind = iota
	BareBlocks
	// Counts are edges, and each edge again as it runs for the 2nd, 3rd, 4th, 8th, 16th, 32nd and 128th time.
	Counts
	// Ngrams are runs of four blocks.
	Ngrams
	// WholeTrace is a hash of all the trace. A trace seldom repeats, so blocks count too.
	WholeTrace
)

var kindNames = []string{Edges: "edges", BareBlocks: "blocks", Counts: "counts", Ngrams: "ngrams", WholeTrace: "trace"}

// KindNames lists the kinds for a message, from the coarsest to the finest.
const KindNames = "blocks, edges, counts, ngrams, trace"

func (k Kind) String() string { return kindNames[k] }

// ParseKind takes a name that String gives.
func ParseKind(name string) (Kind, error) {
	i := slices.Index(kindNames, strings.TrimSpace(name))
	if i < 0 {
		return 0, fmt.Errorf("there is no signal %q; there are %s", name, KindNames)
	}
	return Kind(i), nil
}

// A key is a block in its low half, and the way that led to it in its high one.
type key uint64

// Fibonacci hashing: the high half of the product depends on every bit.
const golden = 0x9e3779b97f4a7c15

func (k key) signal() Signal { return Signal(k * golden >> 32) }

// again is the signal for the nth run of a key in one call, if that has one.
func (k key) again(n uint16) Signal { return (k ^ key(n)*golden).signal() }

// stepOf returns a bit of its own for each number of runs that is signal, and zero for the others.
func stepOf(n uint16) uint16 {
	switch n {
	case 2, 4, 8, 16, 32, 128:
		return n
	case 3:
		return 64
	}
	return 0
}

// way has the last blocks of a trace.
type way struct{ a, b, c uint32 }

func (w *way) next(kind Kind, to Block) key {
	from := w.a
	switch kind {
	case BareBlocks, WholeTrace:
		from = 0
	case Ngrams:
		from ^= bits.RotateLeft32(w.b, 11) ^ bits.RotateLeft32(w.c, 22)
	}
	w.a, w.b, w.c = uint32(to), w.a, w.b
	return key(from)<<32 | key(to)
}

func hashOf(trace []Block) Signal {
	var h key
	for _, b := range trace {
		h = (h ^ h>>32 ^ key(b)) * golden
	}
	return h.signal()
}

// each visits the signal of a trace, some of it more than once.
func (k Kind) each(trace []Block, visit func(Signal)) {
	if k == Counts {
		once := Recorder{Kind: k}
		once.Record(trace, func(s Signal, _ Block) bool {
			visit(s)
			return true
		})
		return
	}
	var w way
	for _, to := range trace {
		visit(w.next(k, to).signal())
	}
	if k == WholeTrace && len(trace) > 0 {
		visit(hashOf(trace))
	}
}

// Signals returns the signal of a trace.
func (k Kind) Signals(trace []Block) Set[Signal] {
	signals := make([]Signal, 0, len(trace)+1)
	k.each(trace, func(s Signal) { signals = append(signals, s) })
	return NewSet(signals)
}

// Found returns those of the wanted signals that a trace has. It is cheaper than Signals.
func (k Kind) Found(wanted Set[Signal], trace []Block) Set[Signal] {
	if len(wanted) == 0 {
		return nil
	}
	// Most are turned away by one bit.
	var filter [64]uint64
	for _, s := range wanted {
		filter[s>>6&63] |= 1 << (s & 63)
	}
	var found []Signal
	k.each(trace, func(s Signal) {
		if filter[s>>6&63]>>(s&63)&1 == 0 {
			return
		}
		if _, ok := slices.BinarySearch(wanted, s); ok {
			found = append(found, s)
		}
	})
	return NewSet(found)
}
