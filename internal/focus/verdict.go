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
	// NotInstrumented is for code that is built without KCOV, of which nothing can be told.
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

	blocks cover.Set[cover.Block]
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
	*map[Verdict]*int{Reached: &t.Reached, NotReached: &t.NotReached, NotCompiled: &t.NotCompiled, NotInstrumented: &t.NotInstrumented, NoCode: &t.NoCode}[v]++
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
	r := &Report{Lines: slices.Clone(m.lines), Inputs: census.Of(m.blocks...).Inputs}
	for i := range r.Lines {
		l := &r.Lines[i]
		// A work directory of an earlier format has hits without inputs.
		if l.Count = census.Of(l.blocks...); l.Hits > 0 || l.Inputs > 0 {
			l.Verdict, l.Inputs = Reached, max(l.Inputs, 1)
		}
		r.Add(l.Verdict)
	}
	r.Percent = 100 * float64(r.Reached) / float64(max(r.Judged(), 1))
	return r
}
