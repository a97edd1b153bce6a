package verifier

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/bench/plot"
	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
)

// BeaconRate is the published number of tests a second for each core.
const BeaconRate = 0.11

// Speed is the measurement of one campaign.
type Speed struct {
	// Ratio is Rate, the verdicts a second for each core that the process may use, over BeaconRate.
	Ratio float64 `json:"ratio"`
	Rate  float64 `json:"verdicts_per_core_second"`
	Cores int     `json:"cores"`
	hunt.Stats
	MedianLength  float64 `json:"median_instructions"`
	HelperShare   float64 `json:"helper_share"`
	UnknownShare  float64 `json:"unknown_share"`
	AcceptedShare float64 `json:"accepted_share"`
	// Coverage is the share of the verifier's blocks.
	Coverage float64         `json:"coverage"`
	Gain     Gain            `json:"sampling"`
	Findings []store.Finding `json:"findings"`

	lengths          []float64
	rejected         []hunt.Test
	verdicts, blocks plot.Curve
	guest, host      []float64
}

// Gain compares judging the same rejected programs with and without sampling, while no VM runs.
type Gain struct {
	// Ratio is the time Without over that With. OpenRatio is the same for the programs that concrete runs leave Open.
	Ratio     float64 `json:"ratio"`
	Programs  int     `json:"programs"`
	With      float64 `json:"seconds_with"`
	Without   float64 `json:"seconds_without"`
	Open      int     `json:"open"`
	OpenRatio float64 `json:"open_ratio"`
	// Settled were ended by a sample, and Hidden of those are among the Findings that there are without sampling.
	Settled  int `json:"settled"`
	Hidden   int `json:"hidden"`
	Findings int `json:"findings"`

	with, without []float64
}

// keptRejections are about as many as are judged again.
const keptRejections = 10_000

// RunSpeed runs a campaign, and writes a row of CSV for each test.
func RunSpeed(ctx context.Context, o Options, table io.Writer) (*Speed, error) {
	r, rows := &Speed{Cores: runtime.NumCPU()}, csv.NewWriter(table)
	// A Writer keeps its first error.
	_ = rows.Write([]string{"seconds", "origin", "type", "privilege", "instructions", "helper_calls", "accepted", "outcome", "oracle", "rule", "doubt", "title",
		"generate_us", "guest_us", "log_us", "concrete_us", "symbolic_us", "solver_us", "paths", "queries", "blocks"})
	stride := 1
	o.Hunt.Observe = func(t hunt.Test) {
		_ = rows.Write(r.observe(t))
		if t.Reply == nil || t.Reply.Accepted() || len(r.lengths)%stride != 0 {
			return
		}
		if r.rejected = append(r.rejected, t); len(r.rejected) == 2*keptRejections {
			odd := false
			r.rejected, stride = slices.DeleteFunc(r.rejected, func(hunt.Test) bool { odd = !odd; return odd }), 2*stride
		}
	}
	var err error
	r.Stats, r.Findings, err = o.campaign(ctx, func(_ *hunt.Hunt, f finding.Finding) { o.Hunt.Note(fmt.Sprintf("Finding %s: %s", f.ID, f.Title)) })
	rows.Flush()
	if err = cmp.Or(err, rows.Error(), ctx.Err()); err != nil || r.Programs == 0 {
		return r, err
	}
	slices.Sort(r.lengths)
	programs := float64(r.Programs)
	r.Rate = float64(r.Verdicts) / r.Seconds / float64(r.Cores)
	r.Ratio, r.MedianLength, r.HelperShare = r.Rate/BeaconRate, r.lengths[len(r.lengths)/2], r.HelperShare/programs
	r.UnknownShare, r.AcceptedShare = float64(r.Unknown)/programs, float64(r.Accepted)/programs
	if r.VerifierBlocks > 0 {
		r.Coverage = float64(r.Blocks) / float64(r.VerifierBlocks)
	}
	return r, o.withJudge(0, func(j *judge.Judge) error {
		r.Gain = measureGain(j, r.rejected)
		return nil
	})
}

func (r *Speed) observe(t hunt.Test) []string {
	p, s := t.Program, t.Stages
	length, helpers := len(p.Starts()), len(slices.DeleteFunc(slices.Clone(p.Insns), func(i isa.Insn) bool { return !i.CallsHelper() }))
	r.lengths, r.HelperShare = append(r.lengths, float64(length)), r.HelperShare+float64(min(helpers, 1))
	r.guest, r.host = append(r.guest, 1000*s.Guest), append(r.host, 1000*(s.Log+s.Concrete+s.Symbolic+s.Solver))
	if n := len(r.blocks.Points); n == 0 || t.Seconds > r.blocks.Points[n-1].X+1 {
		r.blocks.Points = append(r.blocks.Points, plot.Point{X: t.Seconds, Y: float64(t.Blocks)})
		r.verdicts.Points = append(r.verdicts.Points, plot.Point{X: t.Seconds, Y: float64(len(r.lengths))})
	}
	var rule rules.Rule
	if t.Verdict.Fate == rules.Broke {
		rule = t.Verdict.Rule
	}
	row := []string{fmt.Sprintf("%.3f", t.Seconds), t.Origin, p.Type.String(), p.Privilege.String(), fmt.Sprint(length), fmt.Sprint(helpers),
		fmt.Sprint(t.Reply != nil && t.Reply.Accepted()), string(t.Outcome), string(t.Verdict.Answer), string(rule), t.Verdict.Doubt, t.Title}
	for _, seconds := range []float64{s.Generate, s.Guest, s.Log, s.Concrete, s.Symbolic, s.Solver} {
		row = append(row, fmt.Sprintf("%.0f", 1e6*seconds))
	}
	return append(row, fmt.Sprint(t.Spent.Paths), fmt.Sprint(t.Spent.Queries), fmt.Sprint(t.Blocks))
}

func measureGain(j *judge.Judge, tests []hunt.Test) Gain {
	g := Gain{Programs: len(tests)}
	var openWith, openWithout float64
	for n, t := range tests {
		var took [2]float64
		var found [2]judge.Judgement
		paths := j.Spent.Paths
		// They take turns to go first.
		for _, side := range [2]int{n % 2, 1 - n%2} {
			start := time.Now()
			j.Sampling = side == 1
			found[side] = j.Compare(t.Trial, t.Reply)
			took[side] = time.Since(start).Seconds()
		}
		g.Without, g.With = g.Without+took[0], g.With+took[1]
		g.without, g.with = append(g.without, 1000*took[0]), append(g.with, 1000*took[1])
		if j.Spent.Paths > paths {
			g.Open, openWithout, openWith = g.Open+1, openWithout+took[0], openWith+took[1]
		}
		finds := min(len(found[0].Title), 1)
		if g.Findings += finds; found[1].Outcome == judge.SampleRejects {
			g.Settled, g.Hidden = g.Settled+1, g.Hidden+finds
		}
	}
	if g.Open > 0 {
		g.Ratio, g.OpenRatio = g.Without/g.With, openWithout/openWith
	}
	return g
}

// Plot draws the measurement.
func (r *Speed) Plot() plot.Plot {
	const slowest = "percent of the programs, from the quickest on"
	return plot.Plot{Title: "The eBPF oracle", Label: "the first named", Reference: "the second", Panels: [4]plot.Panel{
		{Title: "Programs tested", XLabel: "seconds", Curves: []plot.Curve{r.verdicts}},
		{Title: "Blocks of " + hunt.VerifierFile, XLabel: "seconds", Curves: []plot.Curve{r.blocks}},
		{Title: "Milliseconds in all: judging; the guest", XLabel: slowest, Curves: []plot.Curve{summed(r.host, false), summed(r.guest, true)}},
		{Title: "Milliseconds on rejections: sampled; whole", XLabel: slowest, Curves: []plot.Curve{summed(r.Gain.with, false), summed(r.Gain.without, true)}},
	}}
}

// summed adds values up from the least on.
func summed(values []float64, reference bool) plot.Curve {
	curve, sum := plot.Curve{Reference: reference}, 0.0
	for n, value := range slices.Sorted(slices.Values(values)) {
		if sum += value; n%(len(values)/200+1) == 0 || n == len(values)-1 {
			curve.Points = append(curve.Points, plot.Point{X: 100 * float64(n+1) / float64(len(values)), Y: sum})
		}
	}
	return curve
}
