package focus

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Verdict is what became of a line.
type Verdict string

// The verdicts.
const (
	Reached    Verdict = "reached"
	NotReached Verdict = "not reached"
	// NotCompiled is for what the configuration leaves out.
	NotCompiled Verdict = "not compiled in"
	// NotInstrumented is for code that may have run unseen: it is built without KCOV, runs at boot, or is a branch with no block of its own.
	NotInstrumented Verdict = "not instrumented"
	// NoCode is for comments, declarations, and what the compiler has folded into other lines.
	NoCode Verdict = "no code"
)

// Line is one line of a focus.
type Line struct {
	Place
	Text    string  `json:"text"`
	Verdict Verdict `json:"verdict"`
	cover.Count
	// BesideRemoval is set for a line that stands in for removed ones.
	BesideRemoval bool `json:"beside_removal,omitempty"`

	// It has run if a block of Sure has, and it has not if none of those or of Maybe has.
	Sure, Maybe cover.Set[cover.Block] `json:"-"`
}

// Judge returns the line with its verdict and count.
func (l Line) Judge(census *cover.Census) Line {
	if l.Count = census.Of(l.Sure...); l.Count != (cover.Count{}) {
		l.Verdict = Reached
	} else if census.Of(l.Maybe...) != (cover.Count{}) {
		l.Verdict = NotInstrumented
	}
	return l
}

// blocks returns those to aim at.
func (l Line) blocks() []cover.Block {
	if len(l.Sure) > 0 {
		return l.Sure
	}
	return l.Maybe
}

// Tally counts lines by their verdicts.
type Tally struct {
	Reached         int `json:"reached"`
	NotReached      int `json:"not_reached"`
	NotCompiled     int `json:"not_compiled_in"`
	NotInstrumented int `json:"not_instrumented"`
	NoCode          int `json:"no_code"`
}

// Add counts one more.
func (t *Tally) Add(v Verdict) {
	switch v {
	case Reached:
		t.Reached++
	case NotReached:
		t.NotReached++
	case NotCompiled:
		t.NotCompiled++
	case NotInstrumented:
		t.NotInstrumented++
	default:
		t.NoCode++
	}
}

// Judged counts the lines that have been tested, or are known not to have been.
func (t Tally) Judged() int { return t.Reached + t.NotReached + t.NotCompiled }

// Report is how well a focus has been tested.
type Report struct {
	Tally
	// Percent is that of the judged lines that were reached.
	Percent float64 `json:"percent"`
	// Inputs are the distinct ones that reached any line.
	Inputs uint64 `json:"inputs"`
	Lines  []Line `json:"lines"`
}

// Tally is that of a campaign that has reached nothing.
func (m *Map) Tally() (t Tally) {
	for _, l := range m.lines {
		t.Add(l.Verdict)
	}
	return t
}

// Judge gives each line its verdict.
func (m *Map) Judge(census *cover.Census) *Report {
	r := &Report{Lines: slices.Clone(m.lines)}
	var all []cover.Block
	for i := range r.Lines {
		l := &r.Lines[i]
		if *l = l.Judge(census); l.Verdict == Reached {
			all = append(all, l.Sure...)
		}
		r.Add(l.Verdict)
	}
	r.Percent, r.Inputs = 100*float64(r.Reached)/float64(max(r.Judged(), 1)), census.Of(all...).Inputs
	return r
}
