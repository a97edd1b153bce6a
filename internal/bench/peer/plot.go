package peer

import (
	"io"
	"slices"

	"github.com/quern-fuzz/quern/internal/bench/plot"
)

// staircase is a count that rises at some moments of a run, against a function of time.
func staircase(run *Run, x func(seconds float64) float64, rises []plot.Point) []plot.Point {
	points, total := []plot.Point{{}}, 0.0
	for _, rise := range rises {
		if rise.X <= run.Seconds {
			points = append(points, plot.Point{X: x(rise.X), Y: total}, plot.Point{X: x(rise.X), Y: total + rise.Y})
			total += rise.Y
		}
	}
	return append(points, plot.Point{X: x(run.Seconds), Y: total})
}

func (r *Run) gains() (rises []plot.Point) {
	for i, e := range r.Corpus {
		rises = append(rises, plot.Point{X: e.Seconds, Y: float64(len(r.Replay.New[i]))})
	}
	return rises
}

// writePlot draws a line for each run.
func (r *Result) writePlot(w io.Writer) error {
	minutes := func(seconds float64) float64 { return seconds / 60 }
	each := func(points func(*Run) []plot.Point) (curves []plot.Curve) {
		for i, run := range slices.Concat(r.peer, r.quern) {
			curves = append(curves, plot.Curve{Reference: i < len(r.peer), Points: points(run)})
		}
		return curves
	}
	return plot.Plot{Title: "Coverage, speed and bugs of " + r.Label + " and syzkaller", Label: r.Label, Reference: "syzkaller", Panels: [...]plot.Panel{
		{Title: "Blocks", XLabel: "minutes", Curves: each(func(run *Run) []plot.Point { return staircase(run, minutes, run.gains()) })},
		{Title: "Blocks", XLabel: "programs run", LogX: true, Curves: each(func(run *Run) []plot.Point { return staircase(run, run.programsAt, run.gains()) })},
		{Title: "Programs a second", XLabel: "minutes", LogY: true, Curves: each(func(run *Run) (points []plot.Point) {
			const parts = 30
			for i, width := 0.0, run.Seconds/parts; i < parts; i++ {
				points = append(points, plot.Point{X: minutes((i + 0.5) * width), Y: (run.programsAt((i+1)*width) - run.programsAt(i*width)) / width})
			}
			return points
		})},
		{Title: "Bugs", XLabel: "minutes", Curves: each(func(run *Run) []plot.Point {
			var rises []plot.Point
			for _, bug := range run.Bugs {
				rises = append(rises, plot.Point{X: bug.Seconds, Y: 1})
			}
			return staircase(run, minutes, rises)
		})},
	}}.Write(w)
}
