package cover

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var traces = rapid.SliceOf(rapid.Map(rapid.Uint32Range(0, 40), func(n uint32) Block { return Block(n) }))

var kinds = rapid.Map(rapid.IntRange(0, len(kindNames)-1), func(n int) Kind { return Kind(n) })

func TestSignalsAreEdges(t *testing.T) {
	forth, back, loop := Edges.Signals([]Block{1, 2}), Edges.Signals([]Block{2, 1}), Edges.Signals([]Block{1, 2, 1, 2, 1, 2})
	if len(forth) != 2 || len(forth.Intersect(back)) != 0 || len(loop) != 3 || !slices.Equal(loop.Intersect(forth), forth) {
		t.Errorf("got %x, %x and %x", forth, back, loop)
	}
	// Work directories hold these hashes.
	if want := (Set[Signal]{0x9e3779b9, 0xbbb96f87}); !slices.Equal(forth, want) {
		t.Errorf("got %x, want %x", forth, want)
	}
}

func TestEachKindSeesWhatTheCoarserOnesMiss(t *testing.T) {
	loop := func(n int) []Block { return slices.Repeat([]Block{1, 2}, n) }
	for _, c := range []struct {
		known [][]Block
		next  []Block
		newTo []Kind
	}{
		{[][]Block{{1, 2}}, []Block{1, 2}, nil},
		{[][]Block{{1, 2}}, []Block{1, 3}, []Kind{Edges, BareBlocks, Counts, Ngrams, WholeTrace}},
		{[][]Block{{1, 2, 3}}, []Block{1, 3}, []Kind{Edges, Counts, Ngrams, WholeTrace}},
		{[][]Block{loop(5)}, loop(9), []Kind{Counts, WholeTrace}},
		{[][]Block{{1, 3, 4}, {2, 3, 5}}, []Block{1, 3, 5}, []Kind{Ngrams, WholeTrace}},
		{[][]Block{loop(5)}, loop(6), []Kind{WholeTrace}},
	} {
		var got []Kind
		for kind := range Kind(len(kindNames)) {
			fresh := kind.Signals(c.next)
			for _, trace := range c.known {
				fresh = slices.DeleteFunc(fresh, func(s Signal) bool { return slices.Contains(kind.Signals(trace), s) })
			}
			if len(fresh) > 0 {
				got = append(got, kind)
			}
		}
		if !slices.Equal(got, c.newTo) {
			t.Errorf("after %v, %v is new to %v, want %v", c.known, c.next, got, c.newTo)
		}
	}
}

func TestKindsGoByName(t *testing.T) {
	for name := range strings.SplitSeq(KindNames, ", ") {
		if kind, err := ParseKind(name); err != nil || kind.String() != name {
			t.Errorf("%s: got %v, %v", name, kind, err)
		}
	}
	if _, err := ParseKind("paths"); err == nil || !strings.Contains(err.Error(), KindNames) {
		t.Errorf("got %v", err)
	}
}

func TestRecorderTellsHowRareATraceIs(t *testing.T) {
	var r Recorder
	for i, trace := range [][]Block{{1, 2, 1, 2}, {1, 2}, {1, 2, 1}, {1, 2}, {1, 3}} {
		if got, want := r.Record(trace, func(Signal, Block) bool { return false }), []uint32{1, 2, 2, 4, 1}[i]; got != want {
			t.Errorf("trace %d: got %d, want %d", i, got, want)
		}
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
		kind := kinds.Draw(t, "kind")
		wanted, trace := kind.Signals(traces.Draw(t, "wanted")), traces.Draw(t, "trace")
		want := slices.DeleteFunc(kind.Signals(trace), func(s Signal) bool { return !slices.Contains(wanted, s) })
		if found, both := kind.Found(wanted, trace), wanted.Intersect(kind.Signals(trace)); !slices.Equal(found, want) || !slices.Equal(both, want) {
			t.Fatalf("found %x, intersection %x, want %x", found, both, want)
		}
	})
}

func TestRecorderAgreesWithMaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := Recorder{Kind: kinds.Filter(func(k Kind) bool { return k != WholeTrace }).Draw(t, "kind")}
		hits, settled := Hits{}, map[Signal]bool{}
		for _, trace := range rapid.SliceOf(traces).Draw(t, "traces") {
			want := slices.DeleteFunc(r.Kind.Signals(trace), func(s Signal) bool { return settled[s] })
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
