// Package cover turns KCOV traces into blocks, signal and hit counts.
package cover

import "slices"

// KernelBase is where x86-64 maps the kernel's text.
const KernelBase = 0xffffffff80000000

// Block is a basic block of the kernel, as the offset of its KCOV PC from KernelBase.
type Block uint32

// PC returns the address that KCOV records for the block.
func (b Block) PC() uint64 { return KernelBase + uint64(b) }

// Signal is the unit of feedback: the hash of an edge, that is, of two blocks that ran one after
// the other in one call.
type Signal uint32

func edge(from, to Block) uint64 { return uint64(from)<<32 | uint64(to) }

// Fibonacci hashing: the high half of the product depends on every bit.
func signalOf(edge uint64) Signal { return Signal(edge * 0x9e3779b97f4a7c15 >> 32) }

// Set is a sorted slice without duplicates.
type Set[T ~uint32] []T

// NewSet sorts items in place and returns them as a set.
func NewSet[T ~uint32](items []T) Set[T] {
	slices.Sort(items)
	return slices.Compact(items)
}

// Blocks returns the blocks of a trace.
func Blocks(trace []Block) Set[Block] { return NewSet(slices.Clone(trace)) }

// Signals returns the signal of a trace.
func Signals(trace []Block) Set[Signal] {
	signals := make([]Signal, len(trace))
	var from Block
	for i, to := range trace {
		signals[i], from = signalOf(edge(from, to)), to
	}
	return NewSet(signals)
}

// Intersect returns the items that are in both sets.
func (s Set[T]) Intersect(other Set[T]) Set[T] {
	var both Set[T]
	for _, item := range s {
		for len(other) > 0 && other[0] < item {
			other = other[1:]
		}
		if len(other) > 0 && other[0] == item {
			both = append(both, item)
		}
	}
	return both
}

// Found returns those of the wanted signals that a trace has. It is cheaper than Signals.
func Found(wanted Set[Signal], trace []Block) Set[Signal] {
	// Most edges are turned away by one bit.
	var filter [64]uint64
	for _, s := range wanted {
		filter[s>>6&63] |= 1 << (s & 63)
	}
	var found []Signal
	var from Block
	for _, to := range trace {
		s := signalOf(edge(from, to))
		from = to
		if filter[s>>6&63]>>(s&63)&1 == 0 {
			continue
		}
		if _, ok := slices.BinarySearch(wanted, s); ok {
			found = append(found, s)
		}
	}
	return NewSet(found)
}
