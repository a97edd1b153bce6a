package focus

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
)

// A file is source with its code. Debug information says nothing of a line that has none, so enough
// of the text is read, in the kernel's style, to tell a comment from what the configuration has left out.
type file struct {
	name string
	code map[int]*compiled
	// lines has an empty one first, so that numbers count from 1.
	lines []sourceLine
}

type sourceLine struct {
	text string
	// bare lacks comments and strings, and is empty for a directive.
	bare string
	// statement is shared by the lines that only parentheses hold together, and by a function's head and its brace.
	statement *region
	// around has its function first, and then the blocks and the arms of #if in that. It is empty outside a function.
	around []*region
	// head is set for the lines of a function before its brace.
	head bool
}

// A region is some lines, the last included.
type region struct{ first, last int }

var (
	notCode   = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'`)
	directive = regexp.MustCompile(`^#\s*(if|el|endif)?`)
	filler    = regexp.MustCompile(`^([\s{};]|else|do|default:|\w+:)*$`)
	aCall     = regexp.MustCompile(`\w\(`)
)

// readFile takes a file that cannot be read for an empty one.
func readFile(name, path string, code map[int]*compiled) *file {
	text, _ := os.ReadFile(path)
	return parseFile(name, string(text), code)
}

func parseFile(name, text string, code map[int]*compiled) *file {
	f := &file{name: name, code: code, lines: make([]sourceLine, 1)}
	bare := strings.Split(notCode.ReplaceAllStringFunc(text, func(s string) string { return " " + strings.Repeat("\n", strings.Count(s, "\n")) }), "\n")
	var o outliner
	for line := range strings.Lines(text) {
		f.lines = append(f.lines, sourceLine{text: strings.TrimSpace(line)})
		o.read(f.lines, bare[len(f.lines)-2])
	}
	return f
}

type outliner struct {
	blocks, arms []*region
	statement    *region
	parentheses  int
	// continued is set after a line of a directive that goes on.
	continued bool
}

// read fills in the last of the lines.
func (o *outliner) read(lines []sourceLine, raw string) {
	n, bare := len(lines)-1, strings.TrimSpace(raw)
	l := &lines[n]
	for _, r := range slices.Concat(o.blocks, o.arms) {
		r.last = n
	}
	if m := directive.FindStringSubmatch(bare); m != nil || o.continued {
		if !o.continued && (m[1] == "el" || m[1] == "endif") {
			o.arms = o.arms[:max(len(o.arms)-1, 0)]
		}
		if !o.continued && (m[1] == "el" || m[1] == "if") {
			o.arms = append(o.arms, &region{n, n})
		}
		o.continued = strings.HasSuffix(bare, `\`)
		return
	}
	opens := strings.HasPrefix(raw, "{") && len(o.blocks) == 0
	if o.statement == nil || o.parentheses <= 0 && (!opens || o.statement.last != n-1) {
		o.statement, o.parentheses = &region{n, n}, 0
	}
	l.bare, l.statement, o.statement.last = bare, o.statement, n
	o.parentheses += strings.Count(bare, "(") - strings.Count(bare, ")")
	if opens {
		o.blocks = append(o.blocks, &region{n, n})
		for i := o.statement.first; i < n; i++ {
			lines[i].around, lines[i].head = slices.Clone(o.blocks), true
		}
	}
	if len(o.blocks) == 0 {
		return
	}
	l.around = slices.Concat(o.blocks, o.arms)
	if strings.HasPrefix(raw, "}") || opens && strings.HasSuffix(bare, "}") {
		o.blocks, o.parentheses = nil, 0
		return
	}
	for i, c := range bare {
		if c == '{' && (!opens || i > 0) {
			o.blocks = append(o.blocks, &region{n + 1, n})
		} else if last := len(o.blocks) - 1; c == '}' && last > 0 {
			// The line of the brace may have the code of what follows.
			o.blocks[last].last, o.blocks = n-1, o.blocks[:last]
		}
	}
}

// isLeftOut is true of a region that calls something, or is a function, and yet has no code.
func (f *file) isLeftOut(r *region, calls bool) bool {
	for n := r.first; n <= r.last; n++ {
		if f.code[n] != nil {
			return false
		}
		calls = calls || aCall.MatchString(f.lines[n].bare)
	}
	return calls
}

// codeOf returns the lines whose code tells whether a line has run.
func (f *file) codeOf(n int, source sourceLine) region {
	switch {
	case source.head:
		return region{source.statement.first, source.around[0].last}
	case f.code[n] == nil && len(source.around) > 0:
		return *source.statement
	}
	return region{n, n}
}

// line has the verdict that it keeps if no program reaches it.
func (f *file) line(n int) Line {
	l, source := Line{Place: Place{File: f.name, Line: n}, Verdict: NoCode}, sourceLine{}
	if n < len(f.lines) {
		// A brace has the code of a way in or out, of which an inlined copy has none.
		if source, l.Text = f.lines[n], f.lines[n].text; filler.MatchString(source.bare) {
			return l
		}
	}
	for from := f.codeOf(n, source); from.first <= from.last; from.first++ {
		if code := f.code[from.first]; code != nil {
			l.Function, l.Verdict, l.Sure, l.Maybe = code.function, NotInstrumented, append(l.Sure, code.sure...), append(l.Maybe, code.maybe...)
		}
	}
	l.Sure, l.Maybe = cover.NewSet(l.Sure), cover.NewSet(l.Maybe)
	leftOut := func(r *region) bool { return f.isLeftOut(r, r == source.around[0]) }
	if len(l.blocks()) > 0 {
		l.Verdict = NotReached
	} else if l.Verdict == NoCode && (slices.ContainsFunc(source.around, leftOut) || len(f.code) == 0 && strings.HasSuffix(f.name, ".S")) {
		l.Verdict = NotCompiled
	}
	return l
}

func (f *file) between(first, last int) (lines []Line) {
	end := len(f.lines) - 1
	for n := range maps.Keys(f.code) {
		end = max(end, n)
	}
	for n := first; n <= min(last, end); n++ {
		lines = append(lines, f.line(n))
	}
	return lines
}

func (f *file) all() []Line {
	return slices.DeleteFunc(f.between(1, 1<<30), func(l Line) bool { return l.Verdict == NoCode })
}

func (f *file) changed(c *kernel.Change) (lines []Line) {
	for _, n := range c.Added {
		lines = append(lines, f.line(n))
	}
	for _, n := range c.Gaps {
		l := f.beside(n)
		l.BesideRemoval, lines = true, append(lines, l)
	}
	return lines
}

// beside returns a line that runs where those that were removed before line n would have.
func (f *file) beside(n int) Line {
	if n >= len(f.lines) || len(f.lines[n].around) == 0 && len(f.lines[n-1].around) == 0 {
		return f.line(n)
	}
	ahead, steps := n, []int{1, -1}
	for ahead < len(f.lines)-1 && f.lines[ahead].bare == "" {
		ahead++
	}
	// They were the last of their block.
	if strings.HasPrefix(f.lines[ahead].bare, "}") {
		slices.Reverse(steps)
	}
	for _, step := range steps {
		for i := n + min(step, 0); i > 0 && i < len(f.lines) && (len(f.lines[i].around) > 0 || f.lines[i].statement == nil); i += step {
			if l := f.line(i); l.Verdict != NoCode {
				return l
			}
		}
	}
	return f.line(n)
}
