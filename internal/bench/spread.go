package bench

import (
	"cmp"
	"slices"

	"golang.org/x/perf/benchmath"
)

// Spread is a figure of several runs.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	// Values are in the order of the runs.
	Values []float64 `json:"values"`
}

// SpreadOf needs at least one run.
func SpreadOf[R any](runs []R, figure func(R) float64) Spread {
	values := make([]float64, len(runs))
	for i, run := range runs {
		values[i] = figure(run)
	}
	sorted := slices.Clone(values)
	median := middle(sorted)
	return Spread{median, sorted[0], sorted[len(sorted)-1], values}
}

// middle sorts the values, and returns their median.
func middle(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Against returns the ratio of the medians, and the p of a Mann-Whitney test.
func (s Spread) Against(reference Spread) (ratio, p float64) {
	sample := func(s Spread) *benchmath.Sample {
		return benchmath.NewSample(slices.Clone(s.Values), &benchmath.DefaultThresholds)
	}
	return s.Median / cmp.Or(reference.Median, 1), benchmath.AssumeNothing.Compare(sample(s), sample(reference)).P
}
