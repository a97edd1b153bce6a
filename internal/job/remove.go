package job

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
)

// Only returns a copy with just the marked calls, which must include those of its plan's accesses. What a call
// that is left out waited for, or was waited for by, passes to its neighbour in its sequence.
func (j *Job) Only(kept prog.Mask) *Job {
	only := *j
	only.Prog, only.Sequences, only.Schedule = j.Prog.Only(kept), slices.Clone(j.Sequences), nil
	for i := range j.Sequences {
		first, end := j.Span(i)
		only.Sequences[i].Calls = kept.Count(end) - kept.Count(first)
	}
	// nearest looks from a call in one direction, and returns a new index.
	nearest := func(call, step int) int {
		for at := call; call != NoCall && at >= 0 && at < len(j.Prog.Calls) && j.SequenceOf(at) == j.SequenceOf(call); at += step {
			if kept.Has(at) {
				return kept.Count(at)
			}
		}
		return NoCall
	}
	for _, o := range j.Schedule {
		if o = (Order{nearest(o.First, -1), nearest(o.Second, +1)}); o.First != NoCall && o.Second != NoCall {
			only.Schedule = append(slices.DeleteFunc(only.Schedule, func(old Order) bool { return old.Second == o.Second }), o)
		}
	}
	if j.Race != nil && j.Race.Mode != Trace {
		p := *j.Race
		p.Hold.Call, p.Peer.Call, p.Gate = nearest(p.Hold.Call, +1), nearest(p.Peer.Call, +1), nearest(p.Gate, +1)
		only.Race = &p
	}
	return &only
}
