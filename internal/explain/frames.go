package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
)

var (
	framePattern = regexp.MustCompile(`([A-Za-z_][\w.$]*)\+0x([0-9a-f]{1,8})/0x([0-9a-f]{1,8})\b`)
	// What precedes a word on the stack that the unwinder only took for a return address.
	guessPrefix = regexp.MustCompile(`^\s*(\[<[0-9a-f]+>\] )?\? $`)
	// What precedes the address of an instruction that trapped or was interrupted.
	exactPrefix   = regexp.MustCompile(`\bR?IP: |\bWARNING: .*\bat `)
	moduleSuffix  = regexp.MustCompile(`^(?: \S+\.(?:[chS]|rs)(?::\d+)?)? \[([\w-]+)(?: ([0-9a-f]+))?\]`)
	compiledBPF   = regexp.MustCompile(`^bpf_(prog_[0-9a-f]{16}|trampoline_\d+)`)
	locatedSuffix = regexp.MustCompile(`^ \(?(\S+:(\d+|\?|-1)|\S+\.([chS]|rs)\b)`)
)

// address is how the kernel prints one: name+0x12/0x40.
type address struct {
	symbol       string
	offset, size uint64
}

// frameLine is a line of a report, split around its first address.
type frameLine struct {
	address
	before, printed, after string
}

func parseFrameLine(line string) (frameLine, bool) {
	m := framePattern.FindStringSubmatchIndex(line)
	if m == nil {
		return frameLine{}, false
	}
	// The pattern admits only numbers that fit.
	offset, _ := strconv.ParseUint(line[m[4]:m[5]], 16, 64)
	size, _ := strconv.ParseUint(line[m[6]:m[7]], 16, 64)
	return frameLine{address{line[m[2]:m[3]], offset, size}, line[:m[0]], line[m[0]:m[1]], line[m[1]:]}, true
}

// symbolizer resolves the addresses of one report.
type symbolizer struct {
	table       symbolTable // nil if there are no symbols
	note        func(string)
	foreign     bool // the report is from another build
	keepGuesses bool
	exact       map[address]bool // those that are not return addresses
	// outside has the addresses that are in no vmlinux, each with its module, or "" if it was made at run time.
	outside   map[address]string
	explainer *Explainer
	modules   map[string]symbolTable   // nil for one that cannot be read
	owners    map[string]kernel.Module // of the files that are not the kernel's
}

func (e *Explainer) newSymbolizer(text string, note func(string)) *symbolizer {
	s := &symbolizer{
		table: e.table, note: note, exact: map[address]bool{}, outside: map[address]string{},
		explainer: e, modules: map[string]symbolTable{}, owners: map[string]kernel.Module{},
		keepGuesses: e.kernel.Config.Has("UNWINDER_GUESS"), // which prints nothing else
	}
	var inside, inModules []address
	for line := range strings.Lines(text) {
		f, ok := parseFrameLine(line)
		if !ok {
			continue
		}
		s.exact[f.address] = s.exact[f.address] || exactPrefix.MatchString(f.before)
		switch m := moduleSuffix.FindStringSubmatch(f.after); {
		case compiledBPF.MatchString(f.symbol):
			s.outside[f.address] = ""
		case m != nil:
			s.outside[f.address], inModules = m[1], append(inModules, f.address)
			s.openModule(m[1], m[2])
		default:
			inside = append(inside, f.address)
		}
	}
	if e.table == nil {
		note("The report has no lines: the kernel's vmlinux is stripped.")
	} else if err := e.table.MissingLines(); err != nil {
		note(fmt.Sprintf("The report has no lines: %v.", err))
	}
	s.compareModules(inModules)
	s.compareBuilds(e.kernel, text, inside)
	return s
}

// candidates returns the symbols that an address may be in. A return address may be just past the
// end, after a call that does not return.
func (s *symbolizer) candidates(a address) []symbols.Symbol {
	table := s.tableOf(a)
	if table == nil || a.offset > a.size {
		return nil
	}
	return slices.DeleteFunc(table.Lookup(a.symbol), func(c symbols.Symbol) bool { return c.Size != a.size })
}

// resolve returns the source of an address, innermost first, or nothing unless it is certain.
func (s *symbolizer) resolve(a address) []symbols.Frame {
	if s.foreign {
		return nil
	}
	offset := a.offset
	if !s.exact[a] && offset > 0 {
		offset-- // the call, and not what follows it
	}
	var found []symbols.Frame
	for i, c := range s.candidates(a) {
		frames := s.tableOf(a).Frames(c.Address + offset)
		if i > 0 && !slices.Equal(frames, found) {
			s.note(fmt.Sprintf("Several functions have the name and the size of %s, so it has no line.", a.symbol))
			return nil
		}
		found = frames
	}
	if slices.ContainsFunc(found, func(f symbols.Frame) bool { return f.File == "" }) {
		return nil
	}
	return found
}

// rewrite adds files and lines to a report. One from another build stays whole, for the right kernel.
func (s *symbolizer) rewrite(text string) string {
	if s.foreign {
		return text
	}
	var b strings.Builder
	for line := range strings.Lines(text) {
		f, ok := parseFrameLine(line)
		if ok && !s.keepGuesses && guessPrefix.MatchString(f.before) {
			continue
		}
		var frames []symbols.Frame
		if ok && !locatedSuffix.MatchString(f.after) {
			frames = s.resolve(f.address)
		}
		if len(frames) == 0 {
			b.WriteString(line)
		}
		for _, frame := range frames {
			if frame.Inlined {
				fmt.Fprintf(&b, "%s%s %s [inline]\n", f.before, frame.Function, location(frame.File, frame.Line))
			} else {
				fmt.Fprintf(&b, "%s%s %s%s", f.before, f.printed, location(frame.File, frame.Line), f.after)
			}
		}
	}
	return b.String()
}

func location(file string, line int) string {
	if line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(line)
}
