package ablate

import (
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func TestArms(t *testing.T) {
	arms, err := ParseArms([]string{"default", "signal=counts, no-graft,no-state", "with-state,no-guidance", "with-markov"}, campaign.Config{})
	if err != nil {
		t.Fatal(err)
	}
	if a := arms[1]; !strings.HasPrefix(a.dir, "counts-") || !strings.Contains(a.dir, "-graft") || a.config.Signal != cover.Counts || slices.Contains(arms[0].config.Disabled, campaign.Graft) {
		t.Errorf("got %+v", arms)
	}
	if byDefault, with := arms[0].config.Disabled, arms[3].config.Disabled; !slices.Contains(byDefault, campaign.Markov) || slices.Contains(with, campaign.Markov) || !slices.Contains(with, campaign.Flags) {
		t.Errorf("%v are off by default, and %v with-markov", byDefault, with)
	}
	if off := arms[2].config.Disabled; !slices.Contains(off, campaign.Markov) || slices.Contains(off, campaign.Hints) || slices.Contains(off, campaign.State) {
		t.Errorf("no-guidance disables %v", off)
	}
	for names, want := range map[string]string{
		"markov": `"markov" is no switch`, "no-luck": `no feature "luck"`, "signal=../x": "no signal", "weights=missing": "missing", "default,": `"" is no switch`,
		"no-graft,no-state no-state,no-graft": "the same arm", "default signal=edges": "the same arm", "signal=counts,signal=blocks": "two values",
		"focus=": "no switch", "focus=a,focus=b": "two values", "focus=a default,focus=a": "the same arm",
	} {
		if _, err := ParseArms(strings.Fields(names), campaign.Config{}); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", names, err)
		}
	}
}

// runsTo have some blocks after 100 programs and 10 s, half as many after half of that, and more later.
func runsTo(blocks ...int) (runs []*Run) {
	for _, n := range blocks {
		runs = append(runs, &Run{
			BugsRun: bench.BugsRun{Finds: map[string]*bench.Find{"shm": {Programs: uint64(n / 20)}, "tty": {Programs: 150}}},
			Series: []Moment{
				{store.Effort{Programs: 50, Calls: 500, Seconds: 5}, 100, 1, n / 2},
				{store.Effort{Programs: 100, Calls: 1000, Seconds: 10}, 400, 2, n},
				{store.Effort{Programs: 200, Calls: 2000, Seconds: 20}, 900, 3, 9999},
			},
		})
	}
	return runs
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		reference, other []int
		ratio            float64
		want             Verdict
	}{
		{[]int{990, 1000, 1010, 1020, 980}, []int{1200, 1210, 1190, 1220, 1180}, 1.2, Real},
		{[]int{990, 1000, 1010, 1020, 980}, []int{985, 1100, 1110, 975, 1120}, 1.1, NotShown},
		{[]int{990, 1000, 1010}, []int{500, 510, 490}, 0.5, Apart},
		{[]int{1000}, []int{2000}, 2, NotShown},
		{[]int{1000, 1000, 1000, 1000}, []int{1000, 1000, 1000, 1000}, 1, NotShown},
	} {
		got := summarize(Options{Arms: make([]Arm, 2), Programs: 100}, [][]*Run{runsTo(c.reference...), runsTo(c.other...)}, "")
		if got.Ratio != c.ratio || got.Arms[1].Verdict != c.want || got.P < 0.05 != (c.want == Real) {
			t.Errorf("%v against %v: ratio %v, p %v, %s", c.other, c.reference, got.Ratio, got.P, got.Arms[1].Verdict)
		}
	}
}

func TestLongerRunsAreCut(t *testing.T) {
	quick := runsTo(800)
	quick[0].Series[1].Seconds, quick[0].Build = 6, "other"
	got := summarize(Options{Arms: make([]Arm, 2), Programs: 100}, [][]*Run{runsTo(1000), quick}, "")
	row := got.Arms[0]
	if row.Corpus.Median != 2 || row.Succeeded.Median != 0.4 || row.Bugs.Median != 1 || row.ProgramsToBug["shm"].Median != 50 || row.ProgramsToBug["tty"].Median != 100 {
		t.Errorf("got %+v", row)
	}
	if got.EqualSeconds != 6 || row.BlocksInTime.Median != 500 || got.Arms[1].BlocksInTime.Median != 800 || got.OtherBuilds != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestAFocusIsJudgedByItsRarestLine(t *testing.T) {
	with := func(inputs ...uint64) (lines []focus.Line) {
		for i, n := range inputs {
			lines = append(lines, focus.Line{Place: focus.Place{Line: i + 1}, Verdict: focus.NotReached, Count: cover.Count{Inputs: n}})
			if n > 0 {
				lines[i].Verdict = focus.Reached
			}
		}
		return lines
	}
	// No run gets to the third line.
	got := focusRowOf(with(90, 33, 0), [][]focus.Line{with(95, 31, 0), with(99, 37, 0)}, [][]focus.Line{with(900, 63, 0), with(990, 83, 0)})
	if got.Line.Line != 2 || got.InputsBefore != 33 || got.Reference.Median != 2 || got.Gained.Median != 40 || got.Gained.Ratio != 20 {
		t.Errorf("got %+v", got)
	}
	if got := focusRowOf(with(0), [][]focus.Line{with(0)}, [][]focus.Line{with(0)}); got != nil {
		t.Errorf("got %+v for a line that never ran", got)
	}
}

func TestAFocusNeedsAPlainWarmCorpus(t *testing.T) {
	for _, c := range []struct {
		arms string
		warm uint64
		want string
	}{{"default focus=a focus=b", 0, "bench boost"}, {"focus=a default", 1, "first arm"}} {
		arms, err := ParseArms(strings.Fields(c.arms), campaign.Config{})
		if err == nil {
			err = (&comparison{Options: Options{Arms: arms, Warm: c.warm}}).resolveFocuses(t.Context())
		}
		if !userinput.IsBad(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", c.arms, err)
		}
	}
}
