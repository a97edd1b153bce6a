// Package cover turns KCOV traces into blocks, signal and counts.
package cover

import "slices"

// KernelBase is where x86-64 maps the kernel's text.
const KernelBase = 0xffffffff80000000

// Block is a basic block of the kernel, as the offset of its KCOV PC from KernelBase.
type Block uint32

// PC returns the address that KCOV records for the block.
func (b Block) PC() uint64 { return KernelBase + uint64(b) }

// Set is a sorted slice without duplicates.
type Set[T ~uint32] []T

// NewSet sorts items in place and returns them as a set.
func NewSet[T ~uint32](items []T) Set[T] {
	slices.Sort(items)
	return slices.Compact(items)
}

// Blocks returns the blocks of a trace.
func Blocks(trace []Block) Set[Block] { return NewSet(slices.Clone(trace)) }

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
