package web

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
)

// sources links the frames of a finding to the source of its own kernel.
type sources struct {
	under, search string
	modules       []kernel.Module
}

// sourcesOf leads to the heat map if that is of the same kernel.
func (r *request) sourcesOf(e *store.Evidence) sources {
	s := sources{under: "/findings/" + e.ID + "/source/", modules: e.Seen.Machine.Modules}
	for _, other := range r.Searches {
		if other.past.Kernel.BuildID == e.Seen.Kernel.BuildID && (s.search == "" || other.Kind == r.Search.Kind) {
			s.under, s.search = "/coverage/", string(other.Kind)
		}
	}
	return s
}

// To returns "" for what is no source file. A file at the top is a module's own, since the kernel has none there.
func (s sources) To(file string, line int) string { return s.inModule(file, line, "") }

func (s sources) inModule(file string, line int, module string) string {
	isTop := !strings.Contains(file, "/")
	own := slices.IndexFunc(s.modules, func(m kernel.Module) bool {
		return m.Source != "" && (m.Name == module || module == "") && (isTop || m.Name == module && !strings.Contains(file, "include/"))
	})
	if !heat.IsSource(file) || isTop && own < 0 {
		return ""
	} else if own >= 0 {
		file = heat.InModule(s.modules[own].Name, file)
	}
	return fmt.Sprintf("%s#L%d", link(s.under+file, url.Values{}, []string{"search", s.search}), max(line, 1))
}

// A run is a piece of a report, which leads somewhere if it names a line.
type run struct{ Text, Href string }

var framePlace = regexp.MustCompile(`([\w./+-]+\.(?:[chS]|rs)):(\d{1,7})(?: \[inline\])?(?: \[(\w+)\])?`)

// Linked cuts a report into runs.
func (s sources) Linked(report string) (runs []run) {
	done := 0
	for _, m := range framePlace.FindAllStringSubmatchIndex(report, -1) {
		line, _ := strconv.Atoi(report[m[4]:m[5]]) // digits that fit
		module := report[max(m[6], 0):max(m[7], 0)]
		runs, done = append(runs, run{Text: report[done:m[0]]}, run{report[m[0]:m[5]], s.inModule(report[m[2]:m[3]], line, module)}), m[5]
	}
	return append(runs, run{Text: report[done:]})
}
