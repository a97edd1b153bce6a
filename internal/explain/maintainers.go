package explain

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// section is an entry of MAINTAINERS.
type section struct {
	name            string
	people, lists   []mailbox
	files, excluded []filePattern
	names           []*regexp.Regexp
	catchAll        bool // it matches every file, and its maintainer is not to be sent every report
}

// parseMaintainers skips what it cannot read: the file also holds prose.
func parseMaintainers(text string) []section {
	var sections []section
	var current section
	flush := func() {
		if len(current.files)+len(current.names) > 0 {
			sections = append(sections, current)
		}
	}
	for line := range strings.Lines(text) {
		switch trimmed := strings.TrimSpace(line); {
		case trimmed == "" || trimmed[0] == '#':
		case len(line) > 1 && 'A' <= line[0] && line[0] <= 'Z' && line[1] == ':':
			current.add(line[0], strings.TrimSpace(line[2:]))
		default:
			flush()
			current = section{name: trimmed}
		}
	}
	flush()
	return sections
}

func (s *section) add(tag byte, value string) {
	if value == "" {
		return
	}
	switch tag {
	case 'M', 'R':
		if person, ok := parseMailbox(value); ok {
			s.people = append(s.people, person)
		}
	case 'L':
		if list, ok := parseMailbox(value); ok && !strings.Contains(value, "subscribers-only") {
			s.lists = append(s.lists, mailbox{address: list.address})
		}
	case 'F':
		s.files = append(s.files, filePattern(value))
	case 'X':
		s.excluded = append(s.excluded, filePattern(value))
	case 'N':
		// Perl's /x, under which these are written, ignores spaces.
		if name, err := regexp.Compile(strings.Join(strings.Fields(value), "")); err == nil {
			s.names = append(s.names, name)
		}
	case 'S':
		s.catchAll = strings.EqualFold(value, "Buried alive in reporters")
	}
}

// filePattern is the value of F: or X:.
type filePattern string

var wildcards = strings.NewReplacer(".", `\.`, "*", ".*", "?", ".")

// match reads a pattern as get_maintainer.pl does: it matches the start of a path, and unless it is
// a directory the path must be as deep as it is. The depth that it returns ranks the match.
func (p filePattern) match(file string, isDir func(string) bool) (depth int, ok bool) {
	pattern := string(p)
	// Few of the thousands of patterns pass this, so those are compiled when they are needed.
	literal := pattern
	if i := strings.IndexAny(pattern, `*?[(\`); i >= 0 {
		literal = pattern[:i]
	}
	if !strings.HasPrefix(file, literal) {
		return 0, false
	}
	if literal == pattern && !strings.HasSuffix(pattern, "/") && isDir(pattern) {
		pattern += "/"
	}
	depth = strings.Count(pattern, "/")
	if !strings.HasSuffix(pattern, "/") {
		if depth != strings.Count(file, "/") && !strings.Contains(pattern, "**") {
			return 0, false
		}
		depth++
	}
	if strings.HasPrefix(pattern, "*") {
		depth = -1
	}
	ok, err := regexp.MatchString("^"+wildcards.Replace(pattern), file)
	return depth, ok && err == nil
}

// rank is how closely a section matches a file.
type rank struct{ depth, length int }

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.depth, other.depth), cmp.Compare(r.length, other.length))
}

func (s *section) match(file string, isDir func(string) bool) (rank, bool) {
	for _, p := range s.excluded {
		if _, ok := p.match(file, isDir); ok {
			return rank{}, false
		}
	}
	var ranks []rank
	for _, p := range s.files {
		if depth, ok := p.match(file, isDir); ok {
			ranks = append(ranks, rank{depth, len(p)})
		}
	}
	if slices.ContainsFunc(s.names, func(name *regexp.Regexp) bool { return name.MatchString(file) }) {
		ranks = append(ranks, rank{})
	}
	if len(ranks) == 0 {
		return rank{}, false
	}
	return slices.MaxFunc(ranks, rank.compare), true
}

// sectionsFor returns the sections that cover a file, the most specific first.
func sectionsFor(all []section, file string, isDir func(string) bool) []*section {
	var found []*section
	ranks := map[*section]rank{}
	for i := range all {
		if r, ok := all[i].match(file, isDir); ok {
			found, ranks[&all[i]] = append(found, &all[i]), r
		}
	}
	// Of two sections with one pattern, the one that covers less is the more specific.
	slices.SortStableFunc(found, func(a, b *section) int {
		return cmp.Or(ranks[b].compare(ranks[a]), cmp.Compare(len(a.files), len(b.files)))
	})
	return found
}

// recipients names each person once, though some have several addresses.
func recipients(sections []*section) (people, lists []string) {
	seen := map[string]bool{}
	add := func(to []string, boxes []mailbox) []string {
		for _, m := range boxes {
			name, address := strings.ToLower(m.name), strings.ToLower(m.address)
			if !seen[address] && (name == "" || !seen[name]) {
				seen[name], seen[address] = true, true
				to = append(to, m.String())
			}
		}
		return to
	}
	people, lists = []string{}, []string{}
	for _, s := range sections {
		if !s.catchAll {
			people = add(people, s.people)
		}
		lists = add(lists, s.lists)
	}
	return people, lists
}
