package peer

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// Result compares the two sides. While one has no run, it has only the other's figures.
type Result struct {
	// Ratio is Quern's median coverage over the peer's, after Seconds.
	Ratio       float64 `json:"ratio"`
	Label       string  `json:"label"`
	Seconds     float64 `json:"seconds"`
	PeerSeconds float64 `json:"peer_seconds"`
	// These five are after Seconds. Reported is a side's own count of its coverage.
	Blocks            Row `json:"blocks"`
	Reported          Row `json:"reported_coverage"`
	ProgramsPerSecond Row `json:"programs_per_second"`
	CallsPerSecond    Row `json:"calls_per_second"`
	BugCount          Row `json:"bug_count"`
	// These are at the end of each side's runs.
	FinalBlocks   Row `json:"final_blocks"`
	FinalReported Row `json:"final_reported_coverage"`
	CorePercent   Row `json:"core_percent"`
	// EqualPrograms is the most that every run has run.
	EqualPrograms         float64 `json:"equal_programs"`
	BlocksAtEqualPrograms Row     `json:"blocks_at_equal_programs"`
	// CatchUp is the seconds that Quern needs for the peer's median final coverage. CaughtUp runs got
	// there, and the others count whole.
	CatchUp  *bench.Spread `json:"catch_up_seconds"`
	CaughtUp int           `json:"caught_up"`
	// The overlaps and places are those of each side's median run, after Seconds and at the end.
	Overlap      *Overlap   `json:"overlap"`
	FinalOverlap *Overlap   `json:"final_overlap"`
	Directories  []Place    `json:"directories"`
	Bugs         []BugRow   `json:"bugs"`
	BugOverlap   Overlap    `json:"bug_overlap"`
	Check        *Check     `json:"check,omitempty"`
	Runs         []RunFacts `json:"runs"`
	Warnings     []string   `json:"warnings"`
	Files        []string   `json:"files"`

	quern, peer []*Run
	functions   []Place
}

// Row is one figure of both sides. A side that lacks it is nil.
type Row struct {
	Quern *bench.Spread `json:"quern"`
	Peer  *bench.Spread `json:"peer"`
	// Ratio is that of the medians, or zero if there is none.
	Ratio float64 `json:"ratio"`
	// P is that of a Mann-Whitney test, if each side has enough runs.
	P *float64 `json:"p"`
}

// With fewer runs a side, no difference can reach p < 0.05.
const runsForP = 4

// Overlap counts things by who has them.
type Overlap struct {
	OnlyQuern int `json:"only_quern"`
	Both      int `json:"both"`
	OnlyPeer  int `json:"only_peer"`
}

// BugRow is one title, over the whole of each run.
type BugRow struct {
	Title string `json:"title"`
	// Planted is its name in the yardstick, if it is there.
	Planted string `json:"planted,omitempty"`
	Quern   Finds  `json:"quern"`
	Peer    Finds  `json:"peer"`
}

// Finds is how many runs found a bug, and their median time, in which one that did not counts whole.
type Finds struct {
	Runs    int     `json:"runs"`
	Seconds float64 `json:"seconds"`
}

// RunFacts says how a run went. Its directory has the rest.
type RunFacts struct {
	Name         string  `json:"name"`
	Side         Side    `json:"side"`
	SetupSeconds float64 `json:"setup_seconds"`
	Programs     float64 `json:"programs"`
	Corpus       int     `json:"corpus"`
	NotReplayed  int     `json:"not_replayed"`
	Blocks       int     `json:"blocks"`
	Bugs         []Bug   `json:"bugs"`
}

func summarize(o Options, quern, peer []*Run) *Result {
	t := o.Duration.Seconds()
	r := &Result{Label: o.Label, Seconds: t, PeerSeconds: o.PeerDuration.Seconds(), quern: quern, peer: peer}
	coverage, calls := func(s Sample) uint64 { return s.Coverage }, func(s Sample) uint64 { return s.Calls }
	r.Blocks = r.row(func(run *Run) float64 { return float64(len(run.blocksAt(t))) })
	r.Reported = r.row(func(run *Run) float64 { return run.at(t, coverage) })
	r.ProgramsPerSecond = r.row(func(run *Run) float64 { return run.programsAt(t) / t })
	r.CallsPerSecond = r.row(func(run *Run) float64 { return cmp.Or(run.at(t, calls)/t, math.NaN()) })
	r.BugCount = r.row(func(run *Run) float64 { return float64(len(run.bugsAt(t))) })
	r.FinalBlocks = r.row(func(run *Run) float64 { return float64(len(run.blocksAt(run.Seconds))) })
	r.FinalReported = r.row(func(run *Run) float64 { return run.at(run.Seconds, coverage) })
	r.CorePercent = r.row(func(run *Run) float64 { return 100 * run.CoreShare })
	r.Ratio = r.Blocks.Ratio

	all := slices.Concat(quern, peer)
	r.EqualPrograms = spreadOf(all, func(run *Run) float64 { return run.programsAt(run.Seconds) }).Min
	r.BlocksAtEqualPrograms = r.row(func(run *Run) float64 { return float64(len(run.blocksAfterPrograms(r.EqualPrograms))) })
	if len(quern) > 0 && len(peer) > 0 {
		r.CatchUp = spreadOf(quern, func(run *Run) float64 {
			seconds, reached := run.secondsFor(r.FinalBlocks.Peer.Median)
			if reached {
				r.CaughtUp++
			}
			return seconds
		})
		q, p := medianRun(quern), medianRun(peer)
		r.Overlap, r.FinalOverlap = new(overlapOf(q.blocksAt(t), p.blocksAt(t))), new(overlapOf(q.blocksAt(t), p.blocksAt(p.Seconds)))
	}
	r.addBugs(o.Planted)
	for _, run := range all {
		r.addRun(run)
	}
	if slices.ContainsFunc(all, func(run *Run) bool { return run.Replay.Executor != all[0].Replay.Executor }) {
		r.Warnings = append(r.Warnings, "The corpora were replayed by different versions of Quern's executor; --remeasure replays them again.")
	}
	return r
}

func (r *Result) addRun(run *Run) {
	r.Runs = append(r.Runs, RunFacts{
		run.Name, run.Side, run.SetupSeconds, run.programsAt(run.Seconds), len(run.Corpus), run.Replay.Failed,
		len(run.blocksAt(run.Seconds)), run.bugsAt(run.Seconds),
	})
	if failed := run.Replay.Failed; failed > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s: %d of %d programs could not be replayed.", run.Name, failed, len(run.Corpus)))
	}
	if run.CoreShare < 0.85 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s used only %.0f%% of its core: it waited, or the machine was busy.", run.Name, 100*run.CoreShare))
	}
}

func (r *Result) row(figure func(*Run) float64) Row {
	row := Row{Quern: spreadOf(r.quern, figure), Peer: spreadOf(r.peer, figure)}
	if row.Quern == nil || row.Peer == nil {
		return row
	}
	if row.Peer.Median > 0 {
		row.Ratio = row.Quern.Median / row.Peer.Median
	}
	if min(len(r.quern), len(r.peer)) >= runsForP {
		_, p := row.Quern.Against(*row.Peer)
		row.P = &p
	}
	return row
}

// spreadOf is nil if there is no run, or if one lacks the figure, which is then NaN.
func spreadOf(runs []*Run, figure func(*Run) float64) *bench.Spread {
	if len(runs) == 0 {
		return nil
	}
	if s := bench.SpreadOf(runs, figure); !slices.ContainsFunc(s.Values, math.IsNaN) {
		return &s
	}
	return nil
}

// medianRun stands for a side, since a union would favour the one with more runs.
func medianRun(runs []*Run) *Run {
	return slices.SortedFunc(slices.Values(runs), func(a, b *Run) int {
		return len(a.blocksAt(a.Seconds)) - len(b.blocksAt(b.Seconds))
	})[(len(runs)-1)/2]
}

func (o *Overlap) add(quern, peer bool) {
	switch {
	case quern && peer:
		o.Both++
	case quern:
		o.OnlyQuern++
	case peer:
		o.OnlyPeer++
	}
}

func eachBlock(quern, peer []cover.Block, visit func(b cover.Block, quern, peer bool)) {
	q, p := setOf(quern), setOf(peer)
	for _, b := range cover.NewSet(slices.Concat(quern, peer)) {
		visit(b, q[b], p[b])
	}
}

func overlapOf(quern, peer []cover.Block) (o Overlap) {
	eachBlock(quern, peer, func(_ cover.Block, q, p bool) { o.add(q, p) })
	return o
}

// addBugs lists the planted bugs, found or not, and then the others.
func (r *Result) addBugs(planted []yardstick.Bug) {
	r.Bugs = []BugRow{}
	for _, bug := range planted {
		r.Bugs = append(r.Bugs, BugRow{Title: bug.Title, Planted: bug.Name})
	}
	for _, run := range slices.Concat(r.quern, r.peer) {
		for _, bug := range run.bugsAt(run.Seconds) {
			if !slices.ContainsFunc(r.Bugs, func(row BugRow) bool { return row.Title == bug.Title }) {
				r.Bugs = append(r.Bugs, BugRow{Title: bug.Title})
			}
		}
	}
	for i := range r.Bugs {
		row := &r.Bugs[i]
		row.Quern, row.Peer = findsOf(r.quern, row.Title), findsOf(r.peer, row.Title)
		r.BugOverlap.add(row.Quern.Runs > 0, row.Peer.Runs > 0)
	}
}

func findsOf(runs []*Run, title string) (finds Finds) {
	times := spreadOf(runs, func(run *Run) float64 {
		for _, bug := range run.bugsAt(run.Seconds) {
			if bug.Title == title {
				finds.Runs++
				return bug.Seconds
			}
		}
		return run.Seconds
	})
	if times != nil {
		finds.Seconds = times.Median
	}
	return finds
}
