package web

import (
	"cmp"
	"fmt"
	"html/template"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A place is a directory or a file. It has no counts while they are pending, or if it is of another kernel.
type place struct {
	heat.Entry
	RarePercent float64         `json:"rare_percent"`
	Children    []heat.Entry    `json:"children,omitempty"`
	Functions   []heat.Function `json:"functions,omitempty"`
	Lines       []heat.Line     `json:"lines,omitempty"`
	Notes       []string        `json:"notes"`

	Counted bool          `json:"-"`
	Rows    template.HTML `json:"-"`
}

// Trail returns the directories above it, from the top down.
func (p *place) Trail() (dirs []string) {
	for dir := heat.Parent(p.Path); dir != ""; dir = heat.Parent(dir) {
		dirs = slices.Insert(dirs, 0, dir)
	}
	return dirs
}

// Unentered counts the functions that have never run.
func (p *place) Unentered() int {
	return len(slices.DeleteFunc(slices.Clone(p.Functions), func(f heat.Function) bool { return f.Reached > 0 }))
}

func (p *place) noteChange(text heat.Text) {
	if text.Changed {
		p.Notes = append(p.Notes, p.Path+" is newer than the kernel that was run, so its lines may have moved.")
	}
}

func (d *Dashboard) treeAndMap(r *request) (tree *heat.Tree, m *heat.Map, err error) {
	if err = r.needSearch(); err == nil {
		tree, err = d.tree(r.Search.past.Kernel)
	}
	if err == nil {
		m, err = d.heatMap(r, tree)
	}
	return tree, m, err
}

func (d *Dashboard) coverage(r *request) (*place, error) {
	r.Section = "coverage"
	tree, m, err := d.treeAndMap(r)
	if err != nil {
		return nil, err
	}
	return r.placeOf(tree, m, strings.TrimSuffix(r.PathValue("path"), "/"))
}

// placeOf takes a nil map while that is pending.
func (f *frame) placeOf(tree *heat.Tree, m *heat.Map, name string) (*place, error) {
	f.Title = cmp.Or(name, "Coverage")
	p := &place{Entry: heat.Entry{Path: name, IsDir: !heat.IsSource(name)}, Notes: []string{}}
	if m != nil {
		if entry, counted := m.Entry(name); counted {
			p.Entry, p.Counted, p.RarePercent = entry, true, m.RarePercent
		} else if p.IsDir {
			return nil, userinput.Errorf("this kernel has no instrumented code under %.200q", name)
		} else {
			p.Notes = append(p.Notes, "This kernel has no instrumented code from this file.")
		}
		if warning := m.Warning(); warning != "" && p.IsDir {
			p.Notes = append(p.Notes, warning)
		}
		if len(m.Ranking) == 0 {
			p.Notes = append(p.Notes, "Nothing is counted yet. A campaign stores its counts every half minute.")
		}
		if !p.IsDir {
			p.Lines = m.Lines(name)
			p.Functions = heat.Functions(p.Lines)
		}
	}
	if p.IsDir && m != nil {
		return p, f.addChildren(p, m)
	} else if p.IsDir {
		return p, nil
	}
	text, err := tree.Read(name)
	if err != nil && p.Counted {
		p.Notes, err = append(p.Notes, fmt.Sprintf("The source cannot be shown: %v. The build may have generated it.", err)), nil
	}
	p.noteChange(text)
	l := newListing(text.Lines, p.Lines, f.reachOf(m, name))
	l.anchors = true
	p.Rows = l.rows(1, len(text.Lines))
	for i := range p.Lines {
		if n := p.Lines[i].Line.Line; n <= len(text.Lines) {
			p.Lines[i].Text = text.Lines[n-1]
		}
	}
	return p, err
}

func (f *frame) addChildren(p *place, m *heat.Map) error {
	order, err := f.oneOf("sort", "name", "reached", "never", "rare", "share")
	key := func(e heat.Entry) float64 {
		share := float64(e.Reached) / float64(max(e.Instrumented(), 1))
		return map[string]float64{"name": map[bool]float64{true: 1}[e.IsDir], "reached": float64(e.Reached), "never": float64(e.NotReached), "rare": float64(e.Rare), "share": share}[order]
	}
	p.Children = m.Children(p.Path)
	slices.SortFunc(p.Children, func(a, b heat.Entry) int { return cmp.Or(cmp.Compare(key(b), key(a)), cmp.Compare(a.Path, b.Path)) })
	return err
}

// reachOf leads to the page of a line, or in an exported folder to the first program.
func (f *frame) reachOf(m *heat.Map, name string) func(heat.Line) string {
	if !f.Static() {
		base := f.Link("reach/"+name, "line", "0")
		return func(l heat.Line) string {
			return strings.Replace(base, "?line=0", "?line="+strconv.Itoa(l.Line.Line), 1)
		}
	}
	return func(l heat.Line) string {
		if m == nil {
			return ""
		}
		if first := m.Reaching(l.Sure); len(first) > 0 {
			return f.Link("corpus/" + first[0].Hash)
		}
		return ""
	}
}

func (d *Dashboard) findingSource(r *request) (*place, error) {
	e, err := d.Store.Evidence(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	tree, err := d.tree(e.Seen.Kernel)
	if err != nil {
		return nil, err
	}
	name := r.PathValue("path")
	if r.Section = "findings"; !heat.IsSource(name) {
		return nil, userinput.Errorf("%.200q is no source file of the kernel's tree", name)
	}
	p, err := r.placeOf(tree, nil, name)
	if err == nil {
		p.Notes = append(p.Notes, fmt.Sprintf("This is the source of finding %s, on Linux %s with the build id %s. The counts are of another build.", e.ID, e.Seen.Kernel.Release, e.Seen.Kernel.Vmlinux()))
	}
	return p, err
}

type lineView struct {
	heat.Line
	// Programs are the first few of the corpus that reach it.
	Programs []reaching    `json:"programs"`
	Rows     template.HTML `json:"-"`
}

type reaching struct {
	store.Entry
	// Call is the first that does, from 0.
	Call int `json:"call"`
}

// Listing marks the call.
func (r reaching) Listing() template.HTML { return programListing(r.Text, r.Call) }

func (d *Dashboard) reach(r *request) (*lineView, error) {
	name := r.PathValue("path")
	n, err := r.number("line")
	if err != nil {
		return nil, err
	}
	r.Title, r.Section = fmt.Sprintf("%s:%d", path.Base(name), n), "coverage"
	tree, m, err := d.treeAndMap(r)
	v := &lineView{Programs: []reaching{}}
	if v.Place = (focus.Place{File: name, Line: n}); err != nil || m == nil {
		return v, err
	}
	lines := m.Lines(name)
	i := slices.IndexFunc(lines, func(l heat.Line) bool { return l.Line.Line == n })
	if i < 0 {
		return nil, userinput.Errorf("line %d of %.200q has no code in this kernel", n, name)
	}
	text, _ := tree.Read(name) // the programs do without
	source := newListing(text.Lines, lines, r.reachOf(m, name))
	source.asked = n
	v.Line, v.Rows = lines[i], source.rows(n-4, n+4)
	for _, reach := range m.Reaching(v.Sure) {
		found, err := d.Store.Browse(r.Search.Kind, store.Query{Hash: reach.Hash, Limit: 1})
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			v.Programs = append(v.Programs, reaching{e, reach.Call})
		}
	}
	return v, nil
}
