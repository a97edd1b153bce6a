package fleet

import (
	"slices"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/status"
)

func TestEachPartHasItsOwnRateAndItsPeakOfMemory(t *testing.T) {
	at := func(seconds float64, calls, memory uint64) Reading {
		return Reading{Figures: status.Figures{Seconds: seconds, Calls: calls, Programs: calls / 10}, MemoryBytes: memory, DiskBytes: int64(calls)}
	}
	got := divide([]Reading{at(5, 500, 9), at(10, 1000, 7), at(20, 1500, 8), at(60, 2300, 5), at(70, 2300, 99)}, time.Minute)
	want := []Part{{at(10, 1000, 9), 100, 10}, {at(20, 1500, 8), 50, 5}, {at(60, 2300, 5), 20, 2}}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheWorseJoinedNodeMeetsTheBetterLoneOne(t *testing.T) {
	r := compare([]NodesRun{{
		Single: []status.Figures{{Blocks: 100}},
		Joined: []status.Figures{{Blocks: 95}, {Blocks: 90}},
		Apart:  []status.Figures{{Blocks: 50}, {Blocks: 60}},
	}})
	if r.Ratio != 0.9 || r.ApartRatio != 1.5 {
		t.Errorf("got %+v", r)
	}
}
