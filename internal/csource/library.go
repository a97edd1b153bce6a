package csource

import (
	_ "embed" // for the C sources
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/quern-fuzz/quern/guest"
)

var (
	//go:embed c/basics.h
	basicsSource string
	//go:embed c/helpers.h
	helpersSource string
)

// A library is C source cut into definitions, so that a reproducer can take only those it uses.
type library struct {
	// definitions come after all that they use.
	definitions []definition
	// headers maps a name of the C library to its header.
	headers map[string]string
}

type definition struct {
	name, text string
	uses       []string
}

var (
	includeLine = regexp.MustCompile(`(?m)^#include <(.+)> // (.+)$`)
	definedName = regexp.MustCompile(`(?m)^(?:#define (\w+)|struct (\w+) \{|static [^(\[=;]*?(\w+)[(\[;])`)
	notCode     = regexp.MustCompile(`(?s)/\*.*?\*/|"[^"]*"`)
	word        = regexp.MustCompile(`\w+`)
	// Paragraphs inside a function are indented.
	paragraph = regexp.MustCompile(`(?m)^\S.*\n(?:.+\n|\n\t.*\n)*`)
)

var helpers = sync.OnceValue(func() *library {
	lib := &library{headers: map[string]string{}}
	for _, source := range slices.Concat([]string{basicsSource}, guest.Shared(), []string{helpersSource}) {
		for _, m := range includeLine.FindAllStringSubmatch(source, -1) {
			for name := range strings.FieldsSeq(m[2]) {
				lib.headers[name] = m[1]
			}
		}
		for _, text := range paragraph.FindAllString(source, -1) {
			if m := definedName.FindStringSubmatch(text); m != nil {
				lib.definitions = append(lib.definitions, definition{
					name: m[1] + m[2] + m[3],
					text: strings.Replace(text, "static inline ", "static ", 1),
					uses: word.FindAllString(notCode.ReplaceAllString(text, " "), -1),
				})
			}
		}
	}
	return lib
})

// extract returns the headers and the definitions that the names need.
func (l *library) extract(names map[string]bool) (headers, texts []string) {
	needed := maps.Clone(names)
	for _, d := range slices.Backward(l.definitions) {
		if !needed[d.name] {
			continue
		}
		texts = append(texts, d.text)
		for _, name := range d.uses {
			needed[name] = true
		}
	}
	for name := range needed {
		if header, ok := l.headers[name]; ok {
			headers = append(headers, header)
		}
	}
	slices.Reverse(texts)
	// The kernel's headers give way to the C library's only if they come second.
	slices.SortFunc(headers, func(a, b string) int {
		return strings.Compare(strings.Replace(a, "linux/", "~", 1), strings.Replace(b, "linux/", "~", 1))
	})
	return slices.Compact(headers), texts
}
