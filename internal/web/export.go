package web

import (
	"cmp"
	"context"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// exportMark is in every exported folder, which another export may then replace.
const exportMark = "static/quern.css"

// exportedName is the file of a page.
func exportedName(page string) string {
	if page == "coverage" {
		return "index.html"
	}
	return page + ".html"
}

func (d *Dashboard) frameOf(kind store.Kind) (f frame, err error) {
	f = frame{Now: d.Now(), url: &url.URL{}}
	if f.Searches, err = d.searches(); err == nil {
		err = f.choose(kind)
	}
	if err == nil {
		err = f.needSearch()
	}
	return f, err
}

// CheckExport fails for a directory that has anything but an earlier export.
func CheckExport(dir string) error {
	entries, err := os.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return userinput.Bad(err)
	}
	if _, err := os.Stat(filepath.Join(dir, exportMark)); err != nil && len(entries) > 0 {
		return userinput.Errorf("%s has other files; name a new or empty directory", dir)
	}
	return nil
}

type exporter struct {
	frame
	dir string
}

func export[T any](x exporter, page, template string, view func(*frame) (*T, error)) error {
	name := exportedName(page)
	x.up = "./" + strings.Repeat("../", strings.Count(name, "/"))
	v, err := view(&x.frame)
	if err != nil {
		return err
	}
	text, err := render(template, x.frame, v)
	if err != nil {
		return err
	}
	path := filepath.Join(x.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

// Export writes the coverage of a search as pages that need no server: every directory, each file that has run, and the
// first program of each line. The verdicts of a focus may be nil.
func (d *Dashboard) Export(ctx context.Context, dir string, kind store.Kind, verdicts *focus.Report) error {
	m, err := d.Map(ctx, kind)
	if err != nil {
		return err
	}
	x := exporter{dir: dir}
	if x.frame, err = d.frameOf(kind); err != nil {
		return err
	}
	if err := x.prepare(); err != nil {
		return err
	}
	x.Searches, x.up = []search{*x.Search}, "./"
	if x.Search.Status.Focus = nil; verdicts != nil {
		x.Search.Status.Focus = &verdicts.Tally
		if err := export(x, "focus", "focus", func(f *frame) (*focusView, error) { return f.focusOf(verdicts, m.Tree, m), nil }); err != nil {
			return err
		}
	}
	programs := map[string]bool{}
	for _, e := range m.Entries() {
		if !x.Shows(e) {
			continue
		}
		err := export(x, strings.TrimSuffix("coverage/"+e.Path, "/"), "coverage", func(f *frame) (*place, error) {
			f.Section = "coverage"
			return f.placeOf(m.Tree, m, e.Path)
		})
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		for _, l := range m.Lines(e.Path) {
			if first := m.Reaching(l.Sure); len(first) > 0 {
				programs[first[0].Hash] = true
			}
		}
	}
	return d.exportPrograms(x, programs)
}

// Shows reports whether an entry has a page.
func (f frame) Shows(e heat.Entry) bool { return !f.Static() || e.IsDir || e.Reached > 0 }

// prepare removes the pages of an earlier export, and nothing else.
func (x exporter) prepare() error {
	if err := CheckExport(x.dir); err != nil {
		return err
	}
	for _, own := range []string{"coverage", "corpus", "focus.html", "static"} {
		if err := os.RemoveAll(filepath.Join(x.dir, own)); err != nil {
			return err
		}
	}
	static, err := fs.Sub(assets, "static")
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(x.dir, "static"), static)
}

func (d *Dashboard) exportPrograms(x exporter, hashes map[string]bool) error {
	for hash := range hashes {
		found, err := d.Store.Browse(x.Search.Kind, store.Query{Hash: hash, Limit: 1})
		for _, e := range found {
			err = export(x, "corpus/"+hash, "program", func(f *frame) (*store.Entry, error) {
				f.titleProgram(e)
				return &e, nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
