package peer

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// gain is an entry that reaches the blocks from one number up to another.
type gain struct {
	seconds  float64
	from, to cover.Block
}

// steady is a run at one speed, whose only sample comes a little after its end.
func steady(side Side, seconds float64, rate uint64, gains ...gain) *Run {
	r := &Run{Name: string(side), Side: side, Seconds: seconds, CoreShare: 1, Replay: &Replay{}}
	r.Series = []Sample{{Seconds: seconds + 10, Programs: rate * uint64(seconds+10), Coverage: uint64(seconds + 10)}}
	for _, g := range gains {
		var blocks []cover.Block
		for b := g.from; b < g.to; b++ {
			blocks = append(blocks, b)
		}
		r.Corpus, r.Replay.New = append(r.Corpus, Entry{Seconds: g.seconds}), append(r.Replay.New, blocks)
	}
	return r
}

func example() *Result {
	quern := steady(Quern, 60, 100, gain{1, 0, 30}, gain{20, 30, 60}, gain{50, 60, 80})
	quern.Series[0].Calls = 70 * 500
	quern.Bugs = []Bug{{Seconds: 5, Title: "WARNING in a"}, {Seconds: 30, Title: "WARNING in <b>"}}
	// Its last entry and bug come after its end.
	peer := steady(Peer, 300, 2, gain{10, 0, 20}, gain{200, 75, 105}, gain{305, 200, 900})
	peer.Bugs = []Bug{{Seconds: 100, Title: "WARNING in a"}, {Seconds: 301, Title: "late"}}
	o := Options{Label: "quern", Duration: time.Minute, PeerDuration: 5 * time.Minute}
	o.Planted = []yardstick.Bug{{Name: "one", Title: "WARNING in a"}, {Name: "two", Title: "never"}}
	return summarize(o, []*Run{quern}, []*Run{peer})
}

func TestFiguresAreTakenAtEqualTimeAndPrograms(t *testing.T) {
	r := example()
	for name, c := range map[string]struct{ got, want float64 }{
		"ratio":                      {r.Ratio, 80.0 / 20},
		"the peer's final blocks":    {r.FinalBlocks.Peer.Median, 50},
		"the peer's own count":       {r.Reported.Peer.Median, 60},
		"speed":                      {r.ProgramsPerSecond.Ratio, 50},
		"calls":                      {r.CallsPerSecond.Quern.Median, 500},
		"equal programs":             {r.EqualPrograms, 600},
		"Quern at equal programs":    {r.BlocksAtEqualPrograms.Quern.Median, 30},
		"the peer at equal programs": {r.BlocksAtEqualPrograms.Peer.Median, 50},
		"catching up":                {r.CatchUp.Median, 20},
		"the peer's bugs in time":    {r.BugCount.Peer.Median, 0},
	} {
		if math.Abs(c.got-c.want) > 1e-9 {
			t.Errorf("%s: %v, want %v", name, c.got, c.want)
		}
	}
	if r.CallsPerSecond.Peer != nil || r.Blocks.P != nil || len(r.Warnings) > 0 {
		t.Errorf("calls %v, p %v and warnings %q come from nowhere", r.CallsPerSecond.Peer, r.Blocks.P, r.Warnings)
	}
	if got := [...]Overlap{*r.Overlap, *r.FinalOverlap, r.BugOverlap}; got != [...]Overlap{{60, 20, 0}, {55, 25, 25}, {1, 1, 0}} {
		t.Errorf("overlaps: %v", got)
	}
	want := []BugRow{
		{"WARNING in a", "one", Finds{1, 5}, Finds{1, 100}},
		{"never", "two", Finds{0, 60}, Finds{0, 300}},
		{"WARNING in <b>", "", Finds{1, 30}, Finds{0, 300}},
	}
	if !reflect.DeepEqual(r.Bugs, want) {
		t.Errorf("bugs: %v", r.Bugs)
	}
}

func TestManyRunsGiveMedianRangeAndP(t *testing.T) {
	var quern, peer []*Run
	for _, n := range []cover.Block{40, 10, 30, 20} {
		quern, peer = append(quern, steady(Quern, 60, 9, gain{float64(n), 0, 100 + n})), append(peer, steady(Peer, 60, 1, gain{1, 0, n}))
	}
	o := Options{Duration: time.Minute, PeerDuration: time.Minute}
	r := summarize(o, quern, peer)
	// Of the 70 ways to share out eight ranks, two keep the sides apart.
	if got := spreadText(r.Blocks.Quern, 0); got != "125 (110-140)" || r.Ratio != 5 || math.Abs(*r.Blocks.P-2.0/70) > 1e-9 {
		t.Errorf("%s, ratio %v, p %v", got, r.Ratio, *r.Blocks.P)
	}
	if *r.Overlap != (Overlap{100, 20, 0}) {
		t.Errorf("the median runs overlap by %v", *r.Overlap)
	}
	r = summarize(o, quern[:3], []*Run{steady(Peer, 60, 1, gain{1, 0, 135})})
	if r.CaughtUp != 1 || !reflect.DeepEqual(r.CatchUp.Values, []float64{40, 60, 60}) {
		t.Errorf("%d caught up, in %v", r.CaughtUp, r.CatchUp)
	}
}

func TestTableSaysWhatMakesItDoubtful(t *testing.T) {
	quern, peer := steady(Quern, 60, 9, gain{1, 0, 5}), steady(Peer, 60, 1, gain{1, 0, 9})
	peer.CoreShare, peer.Replay.Failed, peer.Replay.Executor = 0.5, 1, "older"
	var table bytes.Buffer
	summarize(Options{Duration: time.Minute, PeerDuration: time.Minute}, []*Run{quern}, []*Run{peer}).WriteTable(&table)
	for _, want := range []string{"did not reach the peer's 9 blocks", "peer used only 50%", "1 of 1 programs could not", "--remeasure"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in:\n%s", want, &table)
		}
	}
}

func TestTableAndPlot(t *testing.T) {
	r := example()
	r.place(func(b cover.Block) symbols.Frame {
		if b < 70 {
			return symbols.Frame{File: "mm/a.c", Function: "a"}
		}
		return symbols.Frame{File: "net/ipv4/deep/b.c", Function: "b"}
	})
	var text bytes.Buffer
	r.WriteTable(&text)
	r.writeFunctions(&text)
	got := regexp.MustCompile(`[ \t]+`).ReplaceAllString(text.String(), " ")
	for _, want := range []string{
		"Blocks after 1m0s 80 20 4.00 -\n", "Blocks after 600 programs 30 50 0.60", "Calls a second 500.0 - - -",
		"the peer's 50 blocks of 5m0s in 20 seconds", "Blocks at the end 55 25 25\n net/ipv4 5 5 25\n mm 50 20 0\n",
		"1 of 1, 5s 1 of 1, 1m40s planted one: WARNING in a\n- - planted two", "net/ipv4/deep/b.c b 5 5 25\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
	var plot bytes.Buffer
	if err := r.writePlot(&plot); err != nil {
		t.Fatal(err)
	}
	// Quern's 80 blocks are the top of the first panel, and its minute is a fifth of the width.
	if svg := plot.String(); strings.Count(svg, "<polyline") != 8 || !strings.Contains(svg, ` 76,0"`) || strings.Contains(svg, "NaN") {
		t.Errorf("the plot:\n%s", svg)
	}
	for decoder := xml.NewDecoder(&plot); ; {
		if _, err := decoder.Token(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func TestExecprogCoverageIsMovedToKCOVsAddresses(t *testing.T) {
	blocks, programs := readCoverage([]byte("cover_prog1.0\ncover_prog1.1\ncover_prog12.0\n0xffffffff81000010\n0xffffffff81000000\n0xffffffff81000010\n0x10\n"))
	if !reflect.DeepEqual(blocks, []cover.Block{0x1000005, 0x1000015}) || programs != 2 {
		t.Errorf("%x of %d programs", blocks, programs)
	}
	corpus := []Entry{{Text: "a"}, {Text: "b"}, {Text: "c"}, {Text: "d"}}
	if got := spread(corpus, 2); !reflect.DeepEqual(got, []Entry{{Text: "b"}, {Text: "d"}}) || !reflect.DeepEqual(spread(corpus, 9), corpus) {
		t.Errorf("the sample is %v", got)
	}
}
