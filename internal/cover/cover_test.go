package cover

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var traces = rapid.SliceOf(rapid.Map(rapid.Uint32Range(0, 40), func(n uint32) Block { return Block(n) }))

func TestSignalsAreEdges(t *testing.T) {
	forth, back, loop := Signals([]Block{1, 2}), Signals([]Block{2, 1}), Signals([]Block{1, 2, 1, 2, 1, 2})
	if len(forth) != 2 || len(forth.Intersect(back)) != 0 || len(loop) != 3 || !slices.Equal(loop.Intersect(forth), forth) {
		t.Errorf("got %x, %x and %x", forth, back, loop)
	}
}

func TestBlocksLeavesTheTraceAlone(t *testing.T) {
	trace := []Block{3, 1, 3, 2}
	if got := Blocks(trace); !slices.Equal(got, Set[Block]{1, 2, 3}) || !slices.Equal(trace, []Block{3, 1, 3, 2}) {
		t.Errorf("got %v of %v", got, trace)
	}
}

func TestFoundAndIntersect(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wanted, trace := Signals(traces.Draw(t, "wanted")), traces.Draw(t, "trace")
		want := slices.DeleteFunc(Signals(trace), func(s Signal) bool { return !slices.Contains(wanted, s) })
		if found, both := Found(wanted, trace), wanted.Intersect(Signals(trace)); !slices.Equal(found, want) || !slices.Equal(both, want) {
			t.Fatalf("found %x, intersection %x, want %x", found, both, want)
		}
	})
}

func TestRecorderAgreesWithMaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Recorder
		hits, settled := Hits{}, map[Signal]bool{}
		for _, trace := range rapid.SliceOf(traces).Draw(t, "traces") {
			want := slices.DeleteFunc(Signals(trace), func(s Signal) bool { return settled[s] })
			var got []Signal
			r.Record(trace, func(s Signal, _ Block) bool {
				got, settled[s] = append(got, s), rapid.Bool().Draw(t, "settle")
				return !settled[s]
			})
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("reported %x, want %x", got, want)
			}
			for _, b := range trace {
				hits[b]++
			}
			if rapid.Bool().Draw(t, "take") {
				if got := r.TakeHits(); !maps.Equal(got, hits) {
					t.Fatalf("hits %v, want %v", got, hits)
				}
				clear(hits)
			}
		}
	})
}

func TestRecorderIsBoundedAndLosesNoHits(t *testing.T) {
	const blocks = 1600 // whose pairs are more edges than the table holds
	var r Recorder
	trace := make([]Block, 2*blocks)
	for from := range Block(blocks) {
		for to := range Block(blocks) {
			trace[2*to], trace[2*to+1] = from, to
		}
		r.Record(trace, func(Signal, Block) bool { return false })
	}
	if r.spilled == nil || len(r.slots) > maxSlots {
		t.Errorf("the table has %d slots, and spilled %d blocks", len(r.slots), len(r.spilled))
	}
	hits := r.TakeHits()
	for b := range Block(blocks) {
		if hits[b] != 2*blocks {
			t.Fatalf("block %d has %d hits, want %d", b, hits[b], 2*blocks)
		}
	}
}
