package ablate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/bench/plot"
	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
)

const (
	warmDir = "warm"
	median  = 50
)

// warmth is the corpus that runs start from.
type warmth struct {
	dir     string
	reached cover.Set[cover.Block]
	rare    cover.Ranking
}

func (c *comparison) warmUp(ctx context.Context) error {
	own, arm := *c, c.Arms[0]
	own.Programs, arm.Name, arm.dir = c.Warm, "warm-up", warmDir
	run, err := own.saved(arm, 0)
	if run == nil && err == nil {
		run, err = own.run(ctx, arm, 0)
	}
	if err != nil {
		return err
	}
	dir := bench.BugsOptions{Keep: filepath.Join(c.Out, warmDir)}.Workdir(0)
	survey, err := surveyOf(dir)
	if err != nil {
		return err
	}
	c.warm = warmth{dir, run.Reached, survey.Ranking.Bottom(boost.DefaultPercent)}
	c.terms.Start += fmt.Sprintf(", and %d programs that made %d calls", run.Programs, run.Calls)
	return nil
}

func surveyOf(workdir string) (*boost.Survey, error) {
	db, err := store.Open(workdir)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return boost.ReadSurvey(db, store.Fuzz)
}

// Distribution has the count at each percentile of some blocks.
type Distribution [101]cover.Count

func distributionOf(r cover.Ranking) (d Distribution) {
	for percent := range d {
		d[percent] = r.At(float64(percent))
	}
	return d
}

// Rarity is the counts at the end of a run from a warm corpus, that corpus's own included.
type Rarity struct {
	All Distribution `json:"all"`
	// Before and After are of the blocks that were rare at the start.
	Before Distribution `json:"rare_before"`
	After  Distribution `json:"rare_after"`
	// MedianHits is theirs too. A Distribution is in the order of inputs.
	MedianHits uint64 `json:"median_hits"`
	// Persistent is the share of those that are still rare, and Denied that of those that are denied.
	Persistent float64 `json:"persistent"`
	Denied     float64 `json:"denied"`
}

func (w warmth) rarity(workdir string) (*Rarity, error) {
	s, err := surveyOf(workdir)
	if err != nil {
		return nil, err
	}
	return rarityOf(w.rare, s), nil
}

func rarityOf(start cover.Ranking, end *boost.Survey) *Rarity {
	first, last := cover.NewSet(start.Blocks()), cover.NewSet(end.Ranking.Bottom(boost.DefaultPercent).Blocks())
	after := end.Census.Rank(first)
	r := &Rarity{All: distributionOf(end.Ranking), Before: distributionOf(start), After: distributionOf(after)}
	slices.SortFunc(after, func(a, b cover.Ranked) int { return cmp.Compare(a.Hits, b.Hits) })
	r.MedianHits = after.At(median).Hits
	denied := 0
	for _, b := range first {
		if end.Denied[b] {
			denied++
		}
	}
	all := float64(max(len(first), 1))
	r.Persistent, r.Denied = float64(len(first.Intersect(last)))/all, float64(denied)/all
	return r
}

// RareRow is what an arm did for the blocks that were rare at the start.
type RareRow struct {
	// Inputs and Hits are those of the median block at the end, and InputsBefore at the start.
	InputsBefore uint64       `json:"inputs_before"`
	Inputs       Comparison   `json:"inputs"`
	Hits         Comparison   `json:"hits"`
	Persistent   Comparison   `json:"persistent"`
	Denied       bench.Spread `json:"denied"`
	// Percentiles has the median run's inputs at each percentile of all the blocks.
	Percentiles [len(Distribution{})]float64 `json:"percentiles"`
	// Counting is the host's time for it, as a share of the campaign's.
	Counting bench.Spread `json:"counting"`
	// Runs are in the order of the seeds.
	Runs []*Rarity `json:"runs"`
}

// Comparison is a figure, against the first arm's.
type Comparison struct {
	bench.Spread
	Ratio float64 `json:"ratio"`
	P     float64 `json:"p"`
}

func rareRowOf(runs, reference []*Run) *RareRow {
	compared := func(figure func(*Run) float64) (c Comparison) {
		c.Spread = bench.SpreadOf(runs, figure)
		c.Ratio, c.P = c.Against(bench.SpreadOf(reference, figure))
		return c
	}
	row := &RareRow{
		InputsBefore: runs[0].Rarity.Before[median].Inputs,
		Inputs:       compared(func(r *Run) float64 { return float64(r.Rarity.After[median].Inputs) }),
		Hits:         compared(func(r *Run) float64 { return float64(r.Rarity.MedianHits) }),
		Persistent:   compared(func(r *Run) float64 { return r.Rarity.Persistent }),
		Denied:       bench.SpreadOf(runs, func(r *Run) float64 { return r.Rarity.Denied }),
		Counting:     bench.SpreadOf(runs, func(r *Run) float64 { return r.CountingSeconds / r.Seconds }),
	}
	for percent := range row.Percentiles {
		row.Percentiles[percent] = bench.SpreadOf(runs, func(r *Run) float64 { return float64(r.Rarity.All[percent].Inputs) }).Median
	}
	for _, r := range runs {
		row.Runs = append(row.Runs, r.Rarity)
	}
	return row
}

// WritePlot draws the first and the last arm of a comparison from a warm corpus.
func (r *Result) WritePlot(w io.Writer) error {
	last := len(r.Arms) - 1
	each := func(points func(*Run) []plot.Point) (curves []plot.Curve) {
		for _, arm := range []int{0, last} {
			for _, run := range r.runs[arm] {
				curves = append(curves, plot.Curve{Reference: arm != last, Points: points(run)})
			}
		}
		return curves
	}
	inputs := func(d []cover.Count) (points []plot.Point) {
		for percent, count := range d {
			points = append(points, plot.Point{X: float64(percent), Y: float64(count.Inputs)})
		}
		return points
	}
	return plot.Plot{Title: "Distinct inputs by block, and coverage", Label: r.Arms[last].Name, Reference: r.Arms[0].Name, Panels: [...]plot.Panel{
		{Title: "Inputs of all blocks", XLabel: "percentile", LogY: true, Curves: each(func(r *Run) []plot.Point { return inputs(r.Rarity.All[:]) })},
		{Title: "Inputs of the rarest fifth", XLabel: "percentile", Curves: each(func(r *Run) []plot.Point { return inputs(r.Rarity.All[:21]) })},
		{Title: "Inputs of the blocks that were rare at the start", XLabel: "percentile", LogY: true, Curves: each(func(r *Run) []plot.Point { return inputs(r.Rarity.After[:]) })},
		{Title: "Blocks", XLabel: "programs run", Curves: each(func(r *Run) (points []plot.Point) {
			for _, m := range r.Series {
				points = append(points, plot.Point{X: float64(m.Programs), Y: float64(m.Blocks)})
			}
			return points
		})},
	}}.Write(w)
}
