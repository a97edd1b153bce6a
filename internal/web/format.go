package web

import (
	"fmt"
	"html/template"
	"math"
	"path"
	"reflect"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/quern-fuzz/quern/internal/status"
)

// A template passes each number with its own type.
func number(v reflect.Value) float64 { return v.Convert(reflect.TypeFor[float64]()).Float() }

func ratio(part, whole reflect.Value) float64 {
	if number(whole) == 0 {
		return 0
	}
	return number(part) / number(whole)
}

var functions = template.FuncMap{
	"num":     func(v reflect.Value) string { return humanize.Comma(int64(math.Round(number(v)))) },
	"short":   func(v reflect.Value) string { return short(number(v)) },
	"count":   func(v reflect.Value, noun string) string { return english.Plural(int(number(v)), noun, "") },
	"ratio":   ratio,
	"percent": func(part, whole reflect.Value) string { return percent(ratio(part, whole)) },
	"width":   func(part, whole reflect.Value) string { return fmt.Sprintf("%.1f%%", 100*min(ratio(part, whole), 1)) },
	"seconds": func(v reflect.Value) string { return status.Lasting(time.Duration(number(v) * float64(time.Second))) },
	"since":   func(t, now time.Time) string { return status.Lasting(now.Sub(t)) },
	"date":    func(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") },
	"add":     func(a, b int) int { return a + b },
	"list":    func(items ...string) []string { return items },
	"join":    strings.Join,
	"base":    path.Base,
	"program": func(text string) template.HTML { return programListing(text, -1) },
}

// short has three digits at most.
func short(n float64) string {
	units := []string{"", "k", "M", "G", "T", "P", "E"}
	for n >= 999.5 && len(units) > 1 {
		n, units = n/1000, units[1:]
	}
	if n < 0.1 {
		return fmt.Sprintf("%.1g", math.Round(n*100)/100)
	}
	return fmt.Sprintf("%.3g%s", n, units[0])
}

// percent never rounds to none or to all.
func percent(share float64) string {
	switch {
	case share > 0 && share < 0.01:
		return "<1%"
	case share > 0.99 && share < 1:
		return ">99%"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
