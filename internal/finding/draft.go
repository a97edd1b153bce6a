package finding

import (
	"slices"
	"strings"
	"unicode"
)

const (
	// A stack that overflowed prints the longest reports, of several hundred lines.
	maxLines = 2000
	maxText  = 128 << 10
	// How many lines in a row may be neither stack nor registers, before and after a report is whole.
	maxProse  = 100
	maxStrays = 5

	droppedMark = "printk messages dropped"
)

// draft is the lines of one report, as far as they have been read.
type draft struct {
	origin
	form *form
	// first and last are line numbers in the log.
	first, last int
	lines       []string
	size        int
	// header is the index of the line that form matched.
	header int
	// latest is the form of the last line that had one.
	latest *form

	// tracing is true within a call trace, and rooted once that has reached its outermost frame.
	tracing, rooted bool
	// bracketed is true if the kernel marks where a trace ends, as it has since Linux 5.16.
	bracketed bool
	// traced is true once any stack has begun, and whole once all that must be there is.
	traced, whole bool
	// lent is true once other CPUs have been asked to print their stacks.
	lent bool
	// guessed is true if the origin was taken from the second line, which may have been a stray one.
	guessed bool
	// intruder is true if the report began before another had its stack, so either may own the next.
	intruder bool
	// headerCut, mixed and lossy are the kinds of damage that show while it is read.
	headerCut, mixed, lossy bool

	prose, waited   int
	closed, ignored bool
}

// What may follow the last frame of any report, and what else may follow that of a stall or a hang.
var (
	trailers = []string{
		"Modules linked in:", "irq event stamp:", "hardirqs last", "softirqs last", "---[ end ", "#0: ", "#1: ", "#2: ", "#3: ",
	}
	sequels = []string{
		"rcu:", "Sending NMI", "NMI backtrace", "CPU:", "Tainted:", "Hardware name:", "Workqueue:", "task:", "Call Trace:",
		"Showing all locks", "1 lock held", "2 locks held", "3 locks held", "4 locks held",
	}
)

func startsWithAny(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(text, p) })
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) && r != unicode.ReplacementChar || r == '\t' {
			return r
		}
		return '?'
	}, text)
}

func (d *draft) keep(text string) {
	text = printable(text)
	if len(d.lines) >= maxLines || d.size+len(text) >= maxText {
		d.closed = true
		return
	}
	d.lines, d.size = append(d.lines, text), d.size+len(text)+1
}

func (d *draft) text() string { return strings.TrimRight(strings.Join(d.lines, "\n"), "\n") + "\n" }

// claims reports whether a line that seems another printer's belongs here.
func (d *draft) claims(o origin) bool {
	// A report that was copied from a terminal may lack the prefix of its first line.
	if !d.stamped && len(d.lines) == 1 {
		d.origin, d.guessed = o, true
		return true
	}
	// Each CPU prints its own backtrace.
	return d.lent && o.context == 'C' || d.guessed && !o.stamped
}

// notice takes in what the console's driver says of its own output.
func (d *draft) notice(text string) {
	switch {
	case strings.Contains(text, droppedMark) && !d.whole:
		d.lossy = true
		d.keep(text)
	case strings.Contains(text, "replaying previous") && len(d.lines) == d.header+1:
		// The first line was interrupted, and comes again.
		d.closed, d.ignored = true, true
	}
}

// continuesWith reports whether a line that could start a report is part of this one.
func (d *draft) continuesWith(f *form) bool {
	if d.traced || d.whole {
		return false
	}
	// Older kernels panic first, and print the only stack from there.
	return d.latest.leadsTo&f.class != 0 || f.class&aftermath != 0 || f == d.latest && d.endsInline()
}

// awaitsStack reports whether the report's stack is still to come. That of a stall may never be printed.
func (d *draft) awaitsStack() bool {
	return !d.traced && !d.whole && !d.ignored && d.form.blame != spinner
}

// endsInline is true amid a symbolized line, which is repeated for each function inlined at it.
func (d *draft) endsInline() bool { return strings.HasSuffix(d.lines[len(d.lines)-1], inlineMark) }

func (d *draft) addHeader(l line, f *form) {
	if d.keep(string(unindent(l.text))); d.closed {
		return
	}
	if f == d.form || d.form.class == announcement && f.class&(warning|assertion) != 0 {
		d.form, d.header, d.headerCut = f, len(d.lines)-1, l.cut
	}
	d.latest, d.last, d.whole = f, l.number, d.form.end == atOnce
}

func (d *draft) add(l line) {
	text := string(l.text)
	bare := strings.TrimLeft(text, " \t")
	kind := kindOf(bare)
	if kind != proseLine {
		d.prose = 0
	} else if d.prose++; d.prose > maxProse {
		d.closed = true
		return
	}
	if !d.admits(bare, kind) {
		d.closed = d.closed || d.whole && d.prose > maxStrays && !d.form.blame.samples()
		return
	}
	d.keep(text)
	d.last = l.number
	d.advance(bare, kind)
}

// admits tells the report's own lines from others, where their content can.
func (d *draft) admits(bare string, kind lineKind) bool {
	switch {
	case d.tracing && kind != proseLine, isEndMark(bare):
		return true
	case d.tracing && bare == "" && !d.bracketed:
		d.tracing = false
		return true
	case d.tracing && !d.rooted:
		d.mixed = d.mixed || bare == callTrace
		return false
	case !d.whole, kind == registerLine, startsWithAny(bare, trailers):
		return true
	case d.form.blame.samples():
		return kind != proseLine || startsWithAny(bare, sequels)
	}
	// An oops repeats where it was; any other frame starts somebody else's stack.
	d.closed = kind == frameLine && !strings.HasPrefix(bare, ipMark) || bare == callTrace
	return strings.HasPrefix(bare, ipMark)
}

func isEndMark(bare string) bool { return strings.HasPrefix(bare, "---[ end ") || isRule(bare) }

// isRule reports whether a line is one of those that a sanitizer's report stands between.
func isRule(bare string) bool { return len(bare) >= 50 && strings.Trim(bare, "=") == "" }

func (d *draft) advance(bare string, kind lineKind) {
	switch {
	case bare == callTrace:
		d.tracing, d.rooted, d.traced = true, false, true
	case bare == "<TASK>":
		d.bracketed = true
	case bare == "</TASK>":
		d.tracing, d.rooted = false, true
	case strings.HasPrefix(bare, "Sending NMI from CPU"):
		d.lent, d.tracing = true, false
	case isEndMark(bare):
		d.endAt(bare)
	case kind == proseLine:
		d.tracing = d.tracing && !d.rooted
	case d.tracing:
		d.rooted = d.rooted || strings.HasPrefix(bare, userIP) || kind == frameLine && roots.has(frameName(bare))
	case kind == frameLine && d.form.end == atRule:
		d.traced = true
	}
	switch d.form.end {
	case atTrace:
		d.whole = d.whole || d.rooted
	case atHeldLock:
		d.whole = d.whole || strings.HasPrefix(bare, "#0: ") && !d.endsInline()
	}
}

func (d *draft) endAt(mark string) {
	switch {
	case !isRule(mark):
		d.whole, d.closed = d.whole || d.traced && d.form.end == atTrace, true
	case d.form.end == atRule:
		d.whole, d.closed = d.traced && (d.rooted || !d.tracing), true
	case (d.traced || d.whole) && !d.closed:
		// It opens the next report.
		d.lines, d.closed = d.lines[:len(d.lines)-1], true
	}
}
