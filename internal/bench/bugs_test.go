package bench

import (
	"reflect"
	"testing"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

func TestBugThatIsNotFoundCountsAsTheWholeCampaign(t *testing.T) {
	run := func(finds map[string]*Find) (r BugsRun) {
		r.Seconds, r.Programs, r.Finds = 100, 1000, finds
		return r
	}
	find := func(seconds float64, good bool) *Find {
		return &Find{Seconds: seconds, Programs: uint64(seconds * 10), Good: good, Reproduction: store.Progress{HasC: good, Seconds: seconds * 2}}
	}
	got := BugsOptions{Bugs: []yardstick.Bug{{Name: "a"}, {Name: "b"}}, ReproShare: 0.25}.summarize([]BugsRun{
		run(map[string]*Find{"a": find(1, true), "b": find(7, true)}), run(map[string]*Find{"a": find(3, false)}), run(map[string]*Find{"a": find(9, true)}),
	})
	want := &BugsResult{Ratio: 0.5, GoodRatio: 0.75, ReproSeconds: 16, Runs: got.Runs, Bugs: []BugSummary{{"a", "", 3, 2, 3, 30}, {"b", "", 1, 1, 100, 1000}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestReproductionThatIsOffGetsNoFigure(t *testing.T) {
	run := BugsRun{Finds: map[string]*Find{"a": {Seconds: 1}}}
	run.Seconds = 100
	got := BugsOptions{Bugs: []yardstick.Bug{{Name: "a"}}}.summarize([]BugsRun{run})
	if got.Ratio != 1 || got.ReproSeconds != 0 {
		t.Errorf("got %+v", got)
	}
}
