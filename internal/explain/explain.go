// Package explain turns a kernel's report into what a maintainer needs: lines of source, the file
// to blame and the people who look after it, and a folder with a mail draft and the reproducers.
package explain

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// Explanation is a report with what the kernel's build and source add to it. Whatever could not be
// found is empty, and Notes says why.
type Explanation struct {
	Report      string   `json:"report"`      // with files, lines and inlined frames
	File        string   `json:"file"`        // to blame, relative to the source tree
	Line        int      `json:"line"`        // in File; it may be 0 where File is known
	Source      string   `json:"source"`      // the lines around Line, which is marked
	Maintainers []string `json:"maintainers"` // and reviewers, as "Name <address>", the closest first
	Lists       []string `json:"lists"`
	Subsystem   string   `json:"subsystem"` // the closest section of MAINTAINERS
	Notes       []string `json:"notes"`
}

func (x *Explanation) note(text string) {
	if !slices.Contains(x.Notes, text) {
		x.Notes = append(x.Notes, text)
	}
}

// symbolTable is what this package needs of a symbols.Table.
type symbolTable interface {
	Lookup(name string) []symbols.Symbol
	Frames(pc uint64) []symbols.Frame
	Relative(file string) string
	MissingLines() error
}

// Explainer explains the reports of one kernel. It is safe for concurrent use.
type Explainer struct {
	kernel   *kernel.Kernel
	modules  []kernel.Module
	table    symbolTable // nil if the vmlinux is stripped
	tree     tree
	sections func() ([]section, error)
}

// Open reads a kernel's symbols. The kernel needs neither debug information nor a source tree.
// Its own modules need not be named.
func Open(k *kernel.Kernel, modules ...kernel.Module) (*Explainer, error) {
	table, err := symbols.Open(k.Vmlinux)
	switch {
	case errors.Is(err, elf.ErrNoSymbols):
		return newExplainer(k, nil, modules...), nil
	case err != nil:
		return nil, err
	}
	return newExplainer(k, table, modules...), nil
}

func newExplainer(k *kernel.Kernel, table symbolTable, modules ...kernel.Module) *Explainer {
	e := &Explainer{kernel: k, modules: modules, table: table, tree: tree(k.Source)}
	e.sections = sync.OnceValues(func() ([]section, error) {
		text, err := e.tree.read("MAINTAINERS")
		return parseMaintainers(text), err
	})
	return e
}

// Explain symbolizes a report and finds whom it concerns. It fails only for a report with no text.
func (e *Explainer) Explain(r finding.Report) (Explanation, error) {
	if r.Text == "" {
		return Explanation{}, errors.New("the report has no text to explain")
	}
	x := Explanation{Maintainers: []string{}, Lists: []string{}, Notes: []string{}}
	text := e.relativePaths(r.Text)
	s := e.newSymbolizer(text, x.note)
	x.Report = s.rewrite(text)
	x.File, x.Line = s.blame(r, text)
	switch owner, owned := s.owners[x.File]; {
	case owned:
		addSource(&x, tree(owner.Source), owner.File)
		x.note(fmt.Sprintf("%s belongs to module %s, which is not the kernel's own, so there are no maintainers.", x.File, owner.Name))
	case x.File == "":
		x.note("No file to blame was found, and so no maintainers.")
	case e.tree == "":
		x.note("The kernel's source tree was not found, so there is no excerpt and there are no maintainers.")
	default:
		addSource(&x, e.tree, e.kernel.Vmlinux)
		e.addMaintainers(&x)
	}
	return x, nil
}

// About returns a text that needs no symbols, with those who look after a file.
func (e *Explainer) About(file, text string) Explanation {
	x := Explanation{Report: text, File: file, Maintainers: []string{}, Lists: []string{}, Notes: []string{}}
	if e.tree == "" {
		x.note("The kernel's source tree was not found, so there are no maintainers.")
	} else {
		e.addMaintainers(&x)
	}
	return x
}

// At is About for a place, and adds the source around it.
func (e *Explainer) At(p finding.Place, text string) Explanation {
	x := e.About(p.File, text)
	if x.Line = p.Line; e.tree != "" {
		addSource(&x, e.tree, e.kernel.Vmlinux)
	}
	return x
}

func addSource(x *Explanation, source tree, built string) {
	if x.Line == 0 {
		x.note(fmt.Sprintf("The line to blame in %s is not known.", x.File))
		return
	}
	text, err := source.read(x.File)
	if err != nil {
		x.note(fmt.Sprintf("There is no excerpt of the source: %v.", err))
		return
	}
	if x.Source = excerpt(text, x.Line); x.Source == "" {
		x.note(fmt.Sprintf("%s has no line %d; it is not the file that the kernel was built from.", x.File, x.Line))
	} else if source.newerThan(x.File, built) {
		x.note(fmt.Sprintf("%s is newer than the kernel, so the excerpt may not be what was compiled.", x.File))
	}
}

func (e *Explainer) addMaintainers(x *Explanation) {
	all, err := e.sections()
	if err != nil {
		x.note(fmt.Sprintf("There are no maintainers: %v.", err))
		return
	}
	sections := sectionsFor(all, x.File, e.tree.isDir)
	if len(sections) > 0 && !sections[0].catchAll {
		x.Subsystem = sections[0].name
	}
	if x.Maintainers, x.Lists = recipients(sections); len(x.Maintainers) == 0 {
		x.note(fmt.Sprintf("MAINTAINERS names nobody for %s; its git log shows who works on it.", x.File))
	}
}
