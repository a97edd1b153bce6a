// Package plot draws four panels that compare two kinds of run, as SVG.
package plot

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

// Point is in the units of the axes.
type Point struct{ X, Y float64 }

// Curve is one run. Those of the reference are dashed.
type Curve struct {
	Reference bool
	Points    []Point
}

// Panel is one chart. A logarithmic axis starts at 1.
type Panel struct {
	Title, XLabel string
	LogX, LogY    bool
	Curves        []Curve
}

// Plot names what is tested and what it is compared with.
type Plot struct {
	Title, Label, Reference string
	Panels                  [4]Panel
}

type drawing struct {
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
	Reference bool
	Points    string
}

// axis maps values to a share of its length.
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

func (p Panel) draw() drawing {
	d, x, y := drawing{Title: p.Title, XLabel: p.XLabel}, axis{log: p.LogX}, axis{log: p.LogY}
	var most Point
	for _, c := range p.Curves {
		for _, pt := range c.Points {
			most = Point{max(most.X, pt.X), max(most.Y, pt.Y)}
		}
	}
	xMarks, yMarks := x.fit(most.X), y.fit(most.Y)
	across := func(v float64) float64 { return math.Round(panelWidth * x.share(v)) }
	down := func(v float64) float64 { return math.Round(panelHeight * (1 - y.share(v))) }
	for _, v := range xMarks {
		d.XTicks = append(d.XTicks, tick{across(v), short(v)})
	}
	for _, v := range yMarks {
		d.YTicks = append(d.YTicks, tick{down(v), short(v)})
	}
	for _, c := range p.Curves {
		var pixels []string
		for _, pt := range c.Points {
			pixels = append(pixels, fmt.Sprintf("%.0f,%.0f", across(pt.X), down(pt.Y)))
		}
		d.Lines = append(d.Lines, line{c.Reference, strings.Join(slices.Compact(pixels), " ")})
	}
	return d
}

// Write draws it.
func (p Plot) Write(w io.Writer) error {
	var drawings []drawing
	for i, panel := range p.Panels {
		d := panel.draw()
		d.Left, d.Top = 60+i%2*(panelWidth+80), 70+i/2*(panelHeight+90)
		drawings = append(drawings, d)
	}
	svg, err := template.New("plot").Parse(plotSource)
	if err != nil {
		return err
	}
	return svg.Execute(w, struct {
		Plot
		Drawings []drawing
	}{p, drawings})
}
