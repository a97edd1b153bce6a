package cluster

import (
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

func TestHitsAreAddedOnceAndInputsMerged(t *testing.T) {
	s := newSite(t, ServerOptions{})
	a, b, apart := s.newMember("a", "", kernel), s.newMember("b", "", kernel), s.newMember("c", "", store.Kernel{BuildID: "bb22"})
	streams := must(a.open(t.Context()))
	merge := func(all ...*member) {
		for _, m := range all {
			m.Node.census = m.census
			must(m.mergeShard(t.Context(), streams, 0))
		}
	}
	expect := func(m *member, b cover.Block, want cover.Count) {
		t.Helper()
		if got := m.census.Of(b); got != want {
			t.Errorf("%s has %+v of block %d, want %+v", m.cfg.Name, got, b, want)
		}
	}
	for i, m := range []*member{a, b, apart} {
		var sketch cover.Sketch
		sketch.Add(1 << 31)
		sketch.Add(cover.Input(i) << 20)
		m.census = cover.NewCensus(cover.Hits{1: 10, cover.Block(2 + i): 1}, cover.Inputs{1: sketch})
	}
	merge(a, b, apart, a, b, a)
	expect(a, 1, cover.Count{Inputs: 3, Hits: 20})
	expect(a, 3, cover.Count{})
	expect(apart, 1, cover.Count{Inputs: 2, Hits: 10})
	if own, _ := a.census.Export(); own[1] != 10 {
		t.Errorf("it would store %v as its own", own)
	}

	// A write that never arrives, as the old value shows.
	key := countsKey(store.Fuzz, kernel.BuildID, 0)
	old := must(streams.counts.Get(t.Context(), key)).Value()
	a.census.AddHits(cover.Hits{1: 5})
	merge(a)
	must(streams.counts.Put(t.Context(), key, old))
	merge(a, a, b)
	expect(b, 1, cover.Count{Inputs: 3, Hits: 25})

	a.Node = NewNode(a.Conn, a.cfg)
	a.census = cover.NewCensus(a.census.Export())
	merge(a)
	a.census.AddHits(cover.Hits{1: 1})
	merge(a, b)
	expect(a, 1, cover.Count{Inputs: 3, Hits: 26})
	expect(b, 1, cover.Count{Inputs: 3, Hits: 26})

	must(streams.counts.Put(t.Context(), key, []byte("damaged")))
	merge(a, b)
	if all := must(a.run(t).FleetCounts(t.Context(), store.Fuzz, kernel.BuildID)); all.Hits[1] != 26 || all.Hits[3] != 1 {
		t.Errorf("after damage, the fleet has %v", all.Hits)
	}
}
