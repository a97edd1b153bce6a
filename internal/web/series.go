package web

import (
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/status"
)

// A chart has about so many points.
const seriesLength = 120

// series returns the samples of the range that a request names, evenly thinned. Each campaign keeps its first and last.
func (r *request) series(all []status.Sample) ([]status.Sample, error) {
	name, err := r.oneOf("range", "campaign", "hour", "day", "all")
	last := r.Search.Status
	from := map[string]time.Time{"campaign": last.Started, "hour": last.Time.Add(-time.Hour), "day": last.Time.Add(-24 * time.Hour)}[name]
	all = slices.DeleteFunc(slices.Clone(all), func(s status.Sample) bool { return s.Time.Before(from) })
	thinned := []status.Sample{}
	for i, s := range all {
		isEdge := i == 0 || i+1 == len(all) || !all[i-1].Started.Equal(s.Started) || !all[i+1].Started.Equal(s.Started)
		if isEdge || s.Time.Sub(thinned[len(thinned)-1].Time) >= all[len(all)-1].Time.Sub(all[0].Time)/seriesLength {
			thinned = append(thinned, s)
		}
	}
	return thinned, err
}

func pointsOf(series []status.Sample, value func(s status.Sample) float64) []point {
	points := make([]point, len(series))
	for i, s := range series {
		points[i] = point{s.Time, value(s), i > 0 && !series[i-1].Started.Equal(s.Started)}
	}
	return points
}

// speedOf has each point's average since an earlier one that is far enough back to say something.
func speedOf(series []status.Sample) []point {
	points := pointsOf(series, func(status.Sample) float64 { return 0 })
	for i, s := range series {
		var before status.Figures
		for j := i - 1; j >= 0 && series[j].Started.Equal(s.Started); j-- {
			if s.Seconds-series[j].Seconds >= 3*status.Every.Seconds() {
				before = series[j].Figures
				break
			}
		}
		points[i].value = (float64(s.Programs) - float64(before.Programs)) / max(s.Seconds-before.Seconds, 1)
	}
	return points
}
