package peer

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

//go:embed plot.svg.tmpl
var plotSource string

// The size of a panel's drawing area, as in the template.
const panelWidth, panelHeight = 380, 220

type point struct{ x, y float64 }

type panel struct {
	Left, Top      int
	Title, XLabel  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Side   Side
	Points string
}

// axis maps values to a share of its length. A logarithmic one starts at 1.
type axis struct {
	end float64
	log bool
}

func (a axis) share(v float64) float64 {
	if a.log {
		return math.Log10(max(v, 1)) / math.Log10(a.end)
	}
	return v / a.end
}

// fit makes the axis end at a round number past most, and returns its round values.
func (a *axis) fit(most float64) (marks []float64) {
	if a.log {
		for a.end = 1; a.end < max(most, 10); a.end *= 10 {
			marks = append(marks, a.end)
		}
		return append(marks, a.end)
	}
	most = max(most, 1)
	unit := math.Pow(10, math.Floor(math.Log10(most)))
	step := unit
	if most <= 2*unit && unit > 1 {
		step = unit / 2
	} else if most > 5*unit {
		step = 2 * unit
	}
	for a.end = 0; a.end < most; a.end += step {
		marks = append(marks, a.end)
	}
	return append(marks, a.end)
}

func short(v float64) string {
	suffix := ""
	if v >= 1e6 {
		v, suffix = v/1e6, "M"
	} else if v >= 1e3 {
		v, suffix = v/1e3, "k"
	}
	return strconv.FormatFloat(v, 'f', -1, 64) + suffix
}

func newPanel(title, xLabel string, x, y axis, runs []*Run, curve func(*Run) []point) panel {
	p := panel{Title: title, XLabel: xLabel}
	var curves [][]point
	var most point
	for _, run := range runs {
		curves = append(curves, curve(run))
		for _, pt := range curves[len(curves)-1] {
			most = point{max(most.x, pt.x), max(most.y, pt.y)}
		}
	}
	xMarks, yMarks := x.fit(most.x), y.fit(most.y)
	across := func(v float64) float64 { return math.Round(panelWidth * x.share(v)) }
	down := func(v float64) float64 { return math.Round(panelHeight * (1 - y.share(v))) }
	for _, v := range xMarks {
		p.XTicks = append(p.XTicks, tick{across(v), short(v)})
	}
	for _, v := range yMarks {
		p.YTicks = append(p.YTicks, tick{down(v), short(v)})
	}
	for i, points := range curves {
		var pixels []string
		for _, pt := range points {
			pixels = append(pixels, fmt.Sprintf("%.0f,%.0f", across(pt.x), down(pt.y)))
		}
		p.Lines = append(p.Lines, line{runs[i].Side, strings.Join(slices.Compact(pixels), " ")})
	}
	return p
}

// staircase is a count that rises at some moments of a run, against a function of time.
func staircase(run *Run, x func(seconds float64) float64, rises []point) []point {
	points, total := []point{{}}, 0.0
	for _, rise := range rises {
		if rise.x <= run.Seconds {
			points = append(points, point{x(rise.x), total}, point{x(rise.x), total + rise.y})
			total += rise.y
		}
	}
	return append(points, point{x(run.Seconds), total})
}

func (r *Run) gains() (rises []point) {
	for i, e := range r.Corpus {
		rises = append(rises, point{e.Seconds, float64(len(r.Replay.New[i]))})
	}
	return rises
}

// writePlot draws a line for each run.
func (r *Result) writePlot(w io.Writer) error {
	runs, minutes := slices.Concat(r.peer, r.quern), func(seconds float64) float64 { return seconds / 60 }
	panels := []panel{
		newPanel("Blocks", "minutes", axis{}, axis{}, runs, func(run *Run) []point { return staircase(run, minutes, run.gains()) }),
		newPanel("Blocks", "programs run", axis{log: true}, axis{}, runs, func(run *Run) []point { return staircase(run, run.programsAt, run.gains()) }),
		newPanel("Programs a second", "minutes", axis{}, axis{log: true}, runs, func(run *Run) (points []point) {
			const parts = 30
			for i, width := 0.0, run.Seconds/parts; i < parts; i++ {
				points = append(points, point{minutes((i + 0.5) * width), (run.programsAt((i+1)*width) - run.programsAt(i*width)) / width})
			}
			return points
		}),
		newPanel("Bugs", "minutes", axis{}, axis{}, runs, func(run *Run) []point {
			var rises []point
			for _, bug := range run.Bugs {
				rises = append(rises, point{bug.Seconds, 1})
			}
			return staircase(run, minutes, rises)
		}),
	}
	for i := range panels {
		panels[i].Left, panels[i].Top = 60+i%2*(panelWidth+80), 70+i/2*(panelHeight+90)
	}
	plot, err := template.New("plot").Parse(plotSource)
	if err != nil {
		return err
	}
	return plot.Execute(w, struct {
		Label  string
		Panels []panel
	}{r.Label, panels})
}
