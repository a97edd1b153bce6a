package web

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// A chart is a time series, drawn in a box of 100 by 100 that the page stretches.
type chart struct {
	ID, Title, Unit string
	// Value is the figure to show large.
	Value      float64
	Line, Area string
	// Ys are the labels from the top down, and Xs from the left.
	Ys, Xs []string
	Spots  []spot
}

// A spot is a strip that tells its value to the pointer.
type spot struct{ X, Width, Text string }

// A point with a gap before it starts another campaign.
type point struct {
	at    time.Time
	value float64
	gap   bool
}

// roundUp returns a number whose half is round too.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	for _, step := range []float64{1, 2, 3, 4, 6, 8, 10} {
		if top := step * unit; top >= n && (top >= 10 || int(top)%2 == 0) {
			return top
		}
	}
	return n
}

func newChart(id, title, unit string, points []point) chart {
	c := chart{ID: id, Title: title, Unit: unit}
	if len(points) > 0 {
		c.Value = points[len(points)-1].value
	}
	if len(points) < 2 {
		return c
	}
	from, top := points[0].at, 0.0
	span := max(points[len(points)-1].at.Sub(from), time.Second)
	for _, p := range points {
		top = max(top, p.value)
	}
	top = roundUp(top)
	layout := "15:04"
	if span > 20*time.Hour {
		layout = "Jan 2 15:04"
	} else if span < 10*time.Minute {
		layout = time.TimeOnly
	}
	for i := range 3 {
		c.Ys, c.Xs = append(c.Ys, short(top*float64(2-i)/2)), append(c.Xs, from.Add(span*time.Duration(i)/2).Local().Format(layout))
	}
	var line, area strings.Builder
	last := 0.0
	for i, p := range points {
		x, y := 100*float64(p.at.Sub(from))/float64(span), 100-100*p.value/top
		if i == 0 || p.gap {
			fmt.Fprintf(&line, "M%.2f %.2f", x, y)
			fmt.Fprintf(&area, "M%.2f 100", x)
		}
		fmt.Fprintf(&line, "L%.2f %.2f", x, y)
		if fmt.Fprintf(&area, "L%.2f %.2f", x, y); i+1 == len(points) || points[i+1].gap {
			area.WriteString("V100Z")
		}
		if i > 0 && !p.gap {
			c.Spots = append(c.Spots, spot{fmt.Sprintf("%.2f", last), fmt.Sprintf("%.2f", max(x-last, 0)), fmt.Sprintf("%s: %s %s", p.at.Local().Format(layout), short(p.value), unit)})
		}
		last = x
	}
	c.Line, c.Area = line.String(), area.String()
	return c
}
