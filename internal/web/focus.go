package web

import (
	"cmp"
	"html/template"
	"net/url"
	"slices"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

const (
	contextLines = 3
	// A larger focus is shown a file at a time.
	maxFocusLines = 2000
)

type focusView struct {
	*focus.Report
	Files []focusFile `json:"files"`
	Notes []string    `json:"notes"`
	tree  *heat.Tree
}

type focusFile struct {
	Path string `json:"path"`
	focus.Tally
	Hunks []template.HTML `json:"-"`
	lines []heat.Line
}

// HasFocus reports whether the last campaign for crashes had one.
func (f frame) HasFocus() bool {
	return slices.ContainsFunc(f.Searches, func(s search) bool { return s.Status.Focus != nil })
}

func (d *Dashboard) focus(r *request) (*focusView, error) {
	r.Search = nil
	if err := r.choose(store.Fuzz); err != nil {
		return nil, err
	}
	if !r.HasFocus() {
		return nil, userinput.Errorf("the last campaign had no --focus")
	}
	r.Title, r.Section = "Focus", "focus"
	// Its links lead to the counts of the same search.
	f := frame{url: &url.URL{Path: "/focus", RawQuery: "search=fuzz"}}
	r.url = &url.URL{Path: "/focus", RawQuery: "search=fuzz&" + r.url.RawQuery}
	ctx, cancel := r.patience()
	defer cancel()
	s := r.Search
	v, _, err := d.coverageOf(s).focus.get(ctx, s.version(), d.reading, func() (*focusView, error) {
		report, err := d.Store.Focus(store.Fuzz)
		if err != nil {
			return nil, err
		}
		tree, err := d.tree(s.past.Kernel)
		v := f.focusOf(cmp.Or(report, &focus.Report{}), tree, nil)
		if err != nil {
			v.Notes = append(v.Notes, "The lines around these cannot be shown: "+err.Error())
		}
		return v, nil
	})
	if v == nil {
		r.Pending = "Reading the verdicts."
		return &focusView{Report: &focus.Report{}}, err
	}
	r.Live = len(v.Lines) <= maxFocusLines
	shown := *v
	shown.Files = slices.Clone(v.Files)
	for i, file := range shown.Files {
		if file.Hunks == nil && file.Path == r.Query("file") {
			shown.Files[i].Hunks = f.hunksOf(file.Path, file.lines, v.tree, nil)
		}
	}
	return &shown, nil
}

// focusOf takes a nil tree if the kernel is gone.
func (f *frame) focusOf(report *focus.Report, tree *heat.Tree, m *heat.Map) *focusView {
	f.Title, f.Section = "Focus", "focus"
	v := &focusView{Report: report, Notes: []string{}, tree: tree}
	for rest := report.Lines; len(rest) > 0; {
		one := focusFile{Path: rest[0].File}
		for ; len(rest) > 0 && rest[0].File == one.Path; rest = rest[1:] {
			one.Add(rest[0].Verdict)
			one.lines = append(one.lines, heat.Line{Line: rest[0]})
		}
		if tree != nil {
			one.Path = tree.Name(one.Path)
		}
		if len(report.Lines) <= maxFocusLines {
			one.Hunks = f.hunksOf(one.Path, one.lines, tree, m)
		}
		v.Files = append(v.Files, one)
	}
	return v
}

func (f *frame) hunksOf(name string, lines []heat.Line, tree *heat.Tree, m *heat.Map) (hunks []template.HTML) {
	var text heat.Text
	if tree != nil {
		text, _ = tree.Read(name) // the focus has its own lines
	}
	around := contextLines
	if len(text.Lines) == 0 || text.Changed {
		text.Lines, around = make([]string, lines[len(lines)-1].Line.Line), 0
		for _, l := range lines {
			text.Lines[max(l.Line.Line, 1)-1] = l.Text
		}
	}
	source := newListing(text.Lines, lines, f.reachOf(m, name))
	first := lines[0].Line.Line
	for i, l := range lines {
		if i+1 == len(lines) || lines[i+1].Line.Line > l.Line.Line+2*around+1 {
			hunks = append(hunks, source.rows(first-around, l.Line.Line+around))
			first = lines[min(i+1, len(lines)-1)].Line.Line
		}
	}
	return hunks
}
