package ablate

import (
	"math"
	"slices"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// Result is how the arms compare.
type Result struct {
	// Ratio and P are those of the last arm.
	Ratio    float64 `json:"ratio"`
	P        float64 `json:"p"`
	Programs uint64  `json:"programs"`
	Seeds    []uint  `json:"seeds"`
	// EqualSeconds is the time that the quickest run took.
	EqualSeconds float64 `json:"equal_seconds"`
	// OtherBuilds counts the saved runs that another build of Quern has made.
	OtherBuilds int   `json:"runs_of_other_builds"`
	Arms        []Row `json:"arms"`

	runs [][]*Run
}

// Row is one arm over all seeds.
type Row struct {
	Name   string       `json:"name"`
	Blocks bench.Spread `json:"blocks"`
	// Ratio is that of the median to the first arm's, and P that of a Mann-Whitney test.
	Ratio   float64 `json:"ratio"`
	P       float64 `json:"p"`
	Verdict Verdict `json:"verdict"`
	// BlocksInTime are those after EqualSeconds.
	BlocksInTime bench.Spread `json:"blocks_at_equal_seconds"`
	Corpus       bench.Spread `json:"corpus"`
	Calls        bench.Spread `json:"calls"`
	Seconds      bench.Spread `json:"seconds"`
	// Succeeded is a share of the calls.
	Succeeded bench.Spread `json:"succeeded"`
	// Bugs counts the planted ones that were found. ProgramsToBug has all the programs for a run that did not find one.
	Bugs          bench.Spread            `json:"bugs"`
	ProgramsToBug map[string]bench.Spread `json:"programs_to_bug"`
	// Rare is set if the runs were from a warm corpus.
	Rare *RareRow `json:"rare,omitempty"`
	// Focus is set if the arm has one, and any of it was reached.
	Focus *FocusRow `json:"focus,omitempty"`
}

// Verdict says whether a difference in blocks is real.
type Verdict string

// The verdicts.
const (
	Reference Verdict = "reference"
	Real      Verdict = "real"
	// Apart is for ranges that do not overlap, with too few seeds for any difference to be significant.
	Apart    Verdict = "apart"
	NotShown Verdict = "not shown"
)

const significance = 0.05

// at returns the last moment that fits. It is the zero one if none does.
func (r *Run) at(fits func(Moment) bool) (last Moment) {
	for _, m := range r.Series {
		if fits(m) {
			last = m
		}
	}
	return last
}

func summarize(o Options, runs [][]*Run, build string) *Result {
	result := &Result{Programs: o.Programs, Seeds: o.Seeds, EqualSeconds: math.Inf(1), runs: runs}
	end := func(r *Run) Moment { return r.at(func(m Moment) bool { return m.Programs <= o.Programs }) }
	for _, run := range slices.Concat(runs...) {
		if result.EqualSeconds = min(result.EqualSeconds, end(run).Seconds); run.Build != build {
			result.OtherBuilds++
		}
	}
	for i, arm := range o.Arms {
		of := func(figure func(Moment) float64) bench.Spread {
			return bench.SpreadOf(runs[i], func(r *Run) float64 { return figure(end(r)) })
		}
		row := Row{
			Name:      arm.Name,
			Blocks:    of(func(m Moment) float64 { return float64(m.Blocks) }),
			Corpus:    of(func(m Moment) float64 { return float64(m.Corpus) }),
			Calls:     of(func(m Moment) float64 { return float64(m.Calls) }),
			Seconds:   of(func(m Moment) float64 { return m.Seconds }),
			Succeeded: of(func(m Moment) float64 { return float64(m.Succeeded) / float64(max(m.Calls, 1)) }),
			BlocksInTime: bench.SpreadOf(runs[i], func(r *Run) float64 {
				return float64(r.at(func(m Moment) bool { return m.Seconds <= result.EqualSeconds }).Blocks)
			}),
			Ratio: 1, P: 1, Verdict: Reference,
		}
		if row.countBugs(runs[i], o.Programs); i > 0 {
			row.compare(result.Arms[0].Blocks)
		}
		if o.Warm > 0 {
			row.Rare = rareRowOf(runs[i], runs[0])
		}
		result.Arms, result.Ratio, result.P = append(result.Arms, row), row.Ratio, row.P
	}
	return result
}

func (row *Row) countBugs(runs []*Run, programs uint64) {
	toFind := func(r *Run, bug string) uint64 {
		if find := r.Finds[bug]; find != nil {
			return min(find.Programs, programs)
		}
		return programs
	}
	row.ProgramsToBug = map[string]bench.Spread{}
	for _, bug := range yardstick.Bugs() {
		row.ProgramsToBug[bug.Name] = bench.SpreadOf(runs, func(r *Run) float64 { return float64(toFind(r, bug.Name)) })
	}
	row.Bugs = bench.SpreadOf(runs, func(r *Run) (found float64) {
		for bug := range r.Finds {
			if toFind(r, bug) < programs {
				found++
			}
		}
		return found
	})
}

func (row *Row) compare(reference bench.Spread) {
	switch row.Ratio, row.P = row.Blocks.Against(reference); {
	case row.P < significance:
		row.Verdict = Real
	case len(reference.Values) > 1 && (row.Blocks.Min > reference.Max || row.Blocks.Max < reference.Min):
		row.Verdict = Apart
	default:
		row.Verdict = NotShown
	}
}
