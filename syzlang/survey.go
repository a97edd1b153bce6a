package syzlang

import (
	"fmt"
	"slices"
)

// Wants is what a description needs from the kernel's headers.
type Wants struct {
	// File is the description's name in its source.
	File              string
	Includes, Incdirs []string
	Defines           []Define
	// Names are the constants that it uses or defines, call numbers included, sorted. Those that
	// only another file of its source defines are left out.
	Names []string
	// Lenders has the names in it, or in its defines, that only other descriptions define.
	Lenders map[string]Lender
	// NoExtract is set by `meta noextract`, and Foreign if it is for other architectures only.
	NoExtract, Foreign bool
	// Errors are its faults. If there are any, Names may be incomplete.
	Errors ErrorList
}

type constUse struct {
	file *file
	name string
}

// Survey returns the wants of each description in source, sorted by file. It needs no constants.
// The others are sources whose declarations it may use. A fault in one description does not stop
// the survey of the rest; the error, an ErrorList, is for files that cannot be read.
func Survey(source Source, others ...Source) ([]Wants, error) {
	in := read(append([]Source{source}, others...))
	if unread := slices.DeleteFunc(slices.Clone(in.errs.list), func(e *Error) bool { return e.Line > 0 }); len(unread) > 0 {
		return nil, unread
	}
	c := newCompiler(in)
	c.surveying = true
	c.build()
	if c.stopped() {
		return nil, c.errs.err()
	}
	faults := map[string]ErrorList{}
	for _, e := range c.errs.sorted() {
		faults[e.File] = append(faults[e.File], e)
	}
	c.surveyUnusedTemplates()

	names := map[*file][]string{}
	for use := range c.unlisted {
		names[use.file] = append(names[use.file], use.name)
	}
	var all []Wants
	own := 0
	for _, f := range in.files {
		if f.source == 0 {
			own++
		}
		for _, d := range f.defines {
			names[f] = append(names[f], d.Name)
		}
		slices.Sort(names[f])
		all = append(all, Wants{
			File: f.base, Includes: f.includes, Incdirs: f.incdirs, Defines: f.defines,
			Names: slices.Compact(names[f]), NoExtract: f.noExtract, Foreign: f.foreign, Errors: faults[f.name],
		})
	}
	lend(in.files, all)
	return all[:own:own], nil
}

// surveyUnusedTemplates finds the constants of templates that only some later set will use, by
// expanding each with meaningless arguments. The errors that this causes mean nothing.
func (c *compiler) surveyUnusedTemplates() {
	for d := range c.decls() {
		if len(d.params) == 0 || d.used {
			continue
		}
		c.errs = &report{}
		dummy := &term{pos: d.pos, kind: termNumber, val: 1}
		c.enter(d)
		c.typ(&term{pos: d.pos, text: d.name, args: slices.Repeat([]*term{dummy}, len(d.params))}, inMemory)
		c.buildPending()
	}
}

// instanceKey tells template instances apart. In a survey each file has its own, so that the
// constants in their arguments are credited to every file that names them.
func (c *compiler) instanceKey(name string) string {
	if c.surveying {
		return fmt.Sprintf("%s %s", c.site.scope.origin.name, name)
	}
	return name
}
