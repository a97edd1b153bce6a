package heat

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
)

// Total counts lines.
type Total struct {
	focus.Tally
	// Rare are among the reached.
	Rare int `json:"rare"`
}

// Instrumented counts the lines that have run, or are known not to have.
func (t Total) Instrumented() int { return t.Reached + t.NotReached }

// Add counts one more.
func (t *Total) Add(l Line) {
	if t.Tally.Add(l.Verdict); l.Rare {
		t.Rare++
	}
}

func (t *Total) merge(o Total) {
	t.Reached, t.NotReached, t.Rare = t.Reached+o.Reached, t.NotReached+o.NotReached, t.Rare+o.Rare
	t.NotCompiled, t.NotInstrumented = t.NotCompiled+o.NotCompiled, t.NotInstrumented+o.NotInstrumented
}

// Line is rare if it has run, and only by rare blocks.
type Line struct {
	focus.Line
	Rare bool `json:"rare"`
}

// Runs is its hits, which may be stored later than its inputs.
func (l Line) Runs() uint64 {
	if l.Verdict != focus.Reached {
		return 0
	}
	return max(l.Hits, 1)
}

// Entry is a file or a directory. The top has the empty path.
type Entry struct {
	Path  string `json:"path"`
	IsDir bool   `json:"is_dir"`
	Total
}

// Map is a Survey over an Atlas. It does not change.
type Map struct {
	*Survey
	*Tree
	atlas    *Atlas
	entries  map[string]*Entry
	children map[string][]*Entry
}

// NewMap sums up every file and directory.
func NewMap(s *Survey, t *Tree, a *Atlas) *Map {
	m := &Map{Survey: s, Tree: t, atlas: a, entries: map[string]*Entry{"": {IsDir: true}}, children: map[string][]*Entry{}}
	for i := range a.Files {
		sheet, total := &a.Files[i], Total{}
		for _, row := range sheet.Rows {
			total.Add(s.classify(sheet.line(row)))
		}
		for name, isDir := sheet.Name, false; name != ""; name, isDir = Parent(name), true {
			if m.entries[name] == nil {
				m.entries[name] = &Entry{Path: name, IsDir: isDir}
				m.children[Parent(name)] = append(m.children[Parent(name)], m.entries[name])
			}
			m.entries[name].merge(total)
		}
		m.entries[""].merge(total)
	}
	return m
}

// Warning is empty unless the source has changed since the build.
func (m *Map) Warning() string {
	if m.atlas.Changed == 0 {
		return ""
	}
	return english.Plural(m.atlas.Changed, "source file is", "source files are") + " newer than the kernel that was run, so some lines may be counted wrongly."
}

// Parent returns the directory of an entry.
func Parent(name string) string {
	dir, _ := path.Split(name)
	return strings.TrimSuffix(dir, "/")
}

// classify gives the verdict of focus.Line.Judge without the count, which takes far longer.
func (s *Survey) classify(l focus.Line) Line {
	in := func(set *roaring.Bitmap, blocks []cover.Block) bool {
		return slices.ContainsFunc(blocks, func(b cover.Block) bool { return set.Contains(uint32(b)) })
	}
	if in(&s.ran, l.Sure) {
		l.Verdict = focus.Reached
	} else if in(&s.ran, l.Maybe) {
		l.Verdict = focus.NotInstrumented
	}
	return Line{l, l.Verdict == focus.Reached && !in(&s.common, l.Sure)}
}

// Entry finds only what has instrumented code.
func (m *Map) Entry(name string) (Entry, bool) {
	if e := m.entries[name]; e != nil {
		return *e, true
	}
	return Entry{}, false
}

// Children returns those of a directory.
func (m *Map) Children(dir string) []Entry {
	children := []Entry{}
	for _, e := range m.children[dir] {
		children = append(children, *e)
	}
	return children
}

// Entries returns all, by name.
func (m *Map) Entries() (all []Entry) {
	for _, name := range slices.Sorted(maps.Keys(m.entries)) {
		all = append(all, *m.entries[name])
	}
	return all
}

// Lines returns those of a file that get a verdict, in order and without their text.
func (m *Map) Lines(file string) []Line {
	lines := []Line{}
	if sheet := m.atlas.Sheet(file); sheet != nil {
		for _, row := range sheet.Rows {
			l := m.classify(sheet.line(row))
			if l.Verdict == focus.Reached {
				l.Count = m.Census.Of(l.Sure...)
			}
			lines = append(lines, l)
		}
	}
	return lines
}

// Function sums up the lines of one.
type Function struct {
	Name string `json:"name"`
	Line int    `json:"line"`
	Total
	// Hits are those of its first line that has run.
	Hits uint64 `json:"hits"`
}

// Functions returns those with instrumented code among some lines, in order.
func Functions(lines []Line) []Function {
	all, index := []Function{}, map[string]int{}
	for _, l := range lines {
		if l.Verdict != focus.Reached && l.Verdict != focus.NotReached {
			continue
		}
		i, known := index[l.Function]
		if !known {
			i = len(all)
			index[l.Function], all = i, append(all, Function{Name: l.Function, Line: l.Line.Line})
		}
		if all[i].Add(l); all[i].Hits == 0 {
			all[i].Hits = l.Runs()
		}
	}
	return all
}
