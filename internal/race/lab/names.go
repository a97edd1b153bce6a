package lab

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// Names turns sites into source. It is safe for concurrent use.
type Names struct {
	frames func(pc uint64) []symbols.Frame
	tree   string

	mu     sync.Mutex
	stacks map[job.Site][]finding.Place
}

// NewNames takes symbols.Table.Frames, and the source tree or "".
func NewNames(frames func(pc uint64) []symbols.Frame, tree string) *Names {
	return &Names{frames: frames, tree: tree, stacks: map[job.Site][]finding.Place{}}
}

// places returns those of a site, innermost first, and at least one.
func (n *Names) places(s job.Site) []finding.Place {
	n.mu.Lock()
	defer n.mu.Unlock()
	places := n.stacks[s]
	if places != nil {
		return places
	}
	for _, f := range n.frames(s.Address() - 1) {
		// The compiler's clones are one function, and others' numbers differ from build to build.
		function, _, _ := strings.Cut(f.Function, ".")
		places = append(places, finding.Place{Function: function, File: f.File, Line: f.Line, Inlined: f.Inlined})
	}
	if places == nil {
		places = []finding.Place{{Function: fmt.Sprintf("%#x", s.Address())}}
	}
	n.stacks[s] = places
	return places
}

// Outer returns the place of a site in the function that was compiled, as KCSAN names it.
func (n *Names) Outer(s job.Site) finding.Place { return n.places(s)[len(n.places(s))-1] }

// own returns the innermost place that is not in a header.
func (n *Names) own(s job.Site) finding.Place {
	places := n.places(s)
	return places[max(0, slices.IndexFunc(places, func(p finding.Place) bool { return !strings.HasSuffix(p.File, ".h") }))]
}

// The starts of titles.
const (
	dataRace     = "data race in "
	useAfterFree = "use after free in "
)

// Title names a race by its two functions. If the second access is a free, they keep their order.
func (n *Names) Title(first, second job.Site, isFree bool) string {
	a, b := n.Outer(first).Function, n.Outer(second).Function
	if isFree {
		return useAfterFree + a + " / " + b
	}
	return dataRace + min(a, b) + " / " + max(a, b)
}

// Functions returns the two of a title, or nothing if it is not that of a race.
func Functions(title string) []string {
	for _, start := range []string{dataRace, useAfterFree} {
		if rest, ok := strings.CutPrefix(title, start); ok && strings.Count(rest, " / ") == 1 {
			return strings.Split(rest, " / ")
		}
	}
	return nil
}

// mayBe reports whether two sites are in the functions of a title. Another build may have inlined those.
func (n *Names) mayBe(title string, a, b job.Site) bool {
	names := Functions(title)
	in := func(s job.Site, name string) bool {
		return slices.ContainsFunc(n.places(s), func(p finding.Place) bool { return p.Function == name })
	}
	return in(a, names[0]) && in(b, names[1]) || in(a, names[1]) && in(b, names[0])
}

// Describe returns the report of a meeting, without its harm.
func (n *Names) Describe(m Meeting) *finding.RaceReport {
	return &finding.RaceReport{
		Target: m.Job.Origin, Harm: finding.Untested, Evidence: "There has been no experiment.",
		Accesses: [2]finding.RaceAccess{n.describe(m.Job, m.Held), n.describe(m.Job, m.Met)},
	}
}

func (n *Names) describe(j *job.Job, s job.Side) finding.RaceAccess {
	a := finding.RaceAccess{What: "read", Size: s.Size, By: "an interrupt", At: n.own(s.Site), Locks: []finding.HeldLock{}}
	switch {
	case s.Kind.Has(job.Free):
		a.What = "free"
	case s.Kind.Has(job.Write):
		a.What = "write"
	}
	if s.Kind.Has(job.Marked) {
		a.What = "marked " + a.What
	}
	if s.Call != job.NoCall {
		a.By = j.Prog.Calls[s.Call].Desc.Name
	} else if s.Task != "" {
		a.By = "the kernel thread " + s.Task
	}
	for _, frame := range s.Frames {
		a.Stack = append(a.Stack, n.places(frame)...)
	}
	for _, l := range s.Held {
		a.Locks = append(a.Locks, finding.HeldLock{Name: cmp.Or(l.Name, "a lock"), Shared: l.Shared, Taken: n.own(l.Taken)})
	}
	a.Source = n.line(a.At)
	return a
}

// line returns "" for one that cannot be read.
func (n *Names) line(p finding.Place) string {
	if n.tree == "" || !filepath.IsLocal(p.File) {
		return ""
	}
	text, err := os.ReadFile(filepath.Join(n.tree, p.File))
	lines := strings.Split(string(text), "\n")
	if err != nil || p.Line < 1 || p.Line > len(lines) {
		return ""
	}
	return strings.Join(strings.Fields(lines[p.Line-1]), " ")
}
