package csource

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Names from descriptions cannot clash: those of constants have a capital and all others have none,
// struct tags have a prefix, and variables are local or members of one struct.

var keywords = strings.Fields(`alignas alignof asm auto bool break case char const constexpr continue default do
	double else enum extern false float for goto if inline int long nullptr register restrict return short signed
	sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void
	volatile while`)

// ownNames are used by the generated code, besides the library's.
var ownNames = strings.Fields("i main shared reproduce setsid usleep NULL")

// likeMacro matches the lower-case names that a compiler or a C library may define as macros.
var likeMacro = regexp.MustCompile(
	`^(linux|unix|errno|std(in|out|err)|sched_priority|sigcontext_struct|(tcm|sa|si|sigev|ifa|ifc|ifr|s6|h)_.*|st_[acm]time)$`)

var notInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// identifier makes a lower-case C name of a description's.
func identifier(name string) string {
	name, _, _ = strings.Cut(name, "[")
	name = strings.TrimLeft(strings.ToLower(notInName.ReplaceAllString(name, "_")), "_")
	switch {
	case name == "" || name[0] <= '9':
		return "n" + name
	case slices.Contains(keywords, name) || strings.HasSuffix(name, "_t"):
		return name + "_"
	}
	return name
}

// macroName makes a C name of a constant's, which is not one of the compiler's own.
func macroName(name string) string {
	name = notInName.ReplaceAllString(name, "_")
	if name != strings.ToUpper(name) || strings.HasSuffix(name, "__") {
		name = strings.TrimLeft(name, "_")
	}
	if name == strings.ToLower(name) {
		name = strings.ToUpper(name)
	}
	if name == strings.ToLower(name) || name[0] <= '9' {
		name = "N" + name
	}
	if isReserved(name) {
		name += "_"
	}
	return name
}

func isReserved(name string) bool {
	lib := helpers()
	return slices.Contains(ownNames, name) || name == "syscall6" || slices.Contains(calledDirectly, name) ||
		slices.ContainsFunc(lib.definitions, func(d definition) bool { return d.name == name })
}

// calledDirectly is what the calls' code takes from the C library.
var calledDirectly = strings.Fields("htons htonl htobe64 ntohs ntohl be64toh memcpy")

// A scope hands out distinct names. It counts the requests for each.
type scope map[string]int

func (s scope) claim(want string) string {
	name := want
	for s[name] > 0 {
		s[want]++
		name = want + strconv.Itoa(s[want])
		if last := want[len(want)-1]; last <= '9' {
			name = want + "_" + strconv.Itoa(s[want])
		}
	}
	s[name] = 1
	return name
}

// member names a member of a struct.
func (w *writer) member(s scope, want string) string {
	name := s.claim(identifier(want))
	if likeMacro.MatchString(name) {
		w.undefined[name] = true
	}
	return name
}

// variable names a variable or a function.
func (w *writer) variable(s scope, want string) string {
	for {
		if name := w.member(s, want); !isReserved(name) {
			return name
		}
	}
}
