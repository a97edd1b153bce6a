package web

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/heat"
)

// What the templates need for their controls.

type option struct {
	Value, Text string
	Chosen      bool
}

// Options takes the values of a parameter, each followed by its text.
func (f frame) Options(name string, pairs ...string) (all []option) {
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, option{pair[0], pair[1], pair[0] == f.Query(name)})
	}
	return all
}

type heading struct {
	Class, Text, Href, Direction string
	Chosen                       bool
}

// Heading is that of a column which a table can be sorted by.
func (f frame) Heading(class, text, order string, isDefault bool) heading {
	h := heading{Class: class, Text: text, Direction: "descending", Chosen: f.Query("sort") == order || isDefault && f.Query("sort") == ""}
	if order == "name" || order == "failing" {
		h.Direction = "ascending"
	}
	if !f.Static() {
		h.Href = f.With("sort", order)
	}
	return h
}

// Sorted leads to an entry, and keeps the order for a directory.
func (f frame) Sorted(e heat.Entry) string {
	if e.IsDir {
		return f.Link("coverage/"+e.Path, "sort", f.Query("sort"))
	}
	return f.Coverage(e.Path)
}

// Switches is true of a page that is of one search among others.
func (f frame) Switches() bool {
	return f.Search != nil && slices.Contains([]string{"overview", "coverage", "calls", "corpus"}, f.Section)
}

// API leads to the same view as JSON.
func (f frame) API() string {
	return (&url.URL{Path: "/api/" + cmp.Or(strings.TrimPrefix(f.url.Path, "/"), "overview"), RawQuery: f.url.RawQuery}).String()
}
