package syzcompat

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	executing = "executing program"
	// In newer logs, no program follows this line.
	consoleOnly = "kernel console output (not intermixed"
	// maxPieces is how often the console may break into one call.
	maxPieces = 8
)

var (
	// C reproducers print the same words, with neither a number nor a colon.
	logHeading = regexp.MustCompile(executing + `(:$| \d+)`)
	logFault   = regexp.MustCompile(`fault-call:(\d{1,9}) fault-nth:(\d{1,9})`)
	callStart  = regexp.MustCompile(`^(r\d+ ?= ?)?[a-z_]\w*(\$[\w$]+)?\(`)
	// What is left of a call if the console breaks in before its arguments.
	nameStart = regexp.MustCompile(`^(r\d+ ?=? ?)?[\w$]*$`)
	// The kernel's time, which starts each of its messages.
	consoleStamp = regexp.MustCompile(`(<\d>)?\[ *\d+\.\d{6}\]`)
)

// lines yields the lines of a text, without blanks around them or the quoting of mail.
func lines(text []byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range bytes.Lines(text) {
			if !yield(string(bytes.TrimRight(bytes.TrimLeft(line, " \t\r>\ufeff"), " \t\r\n"))) {
				return
			}
		}
	}
}

func isHeading(line string) bool {
	return strings.Contains(line, executing) && line[0] != '#' && !callStart.MatchString(line) && logHeading.MatchString(line)
}

// IsLog reports whether a text has the heading of a program in an execution log.
func IsLog(text []byte) bool {
	if bytes.Contains(text, []byte(executing)) {
		for line := range lines(text) {
			if isHeading(line) {
				return true
			}
		}
	}
	return false
}

// tally counts things of a kind, and keeps the first as an example.
type tally struct {
	count int
	first error
}

func (t *tally) add(err error) {
	if t.count++; t.count == 1 {
		t.first = err
	}
}

type logReader struct {
	target *syzlang.Target
	name   string
	canRun func(*syzlang.Call) error
	script Script

	// The program that is being read: its heading, its calls, and the line of each.
	heading string
	calls   []string
	numbers []int
	// broken is the start of a call that the console broke into.
	broken           string
	brokenAt, pieces int

	repaired, garbled, unknown, unrunnable tally
}

// ParseLog reads the programs of an execution log, in order, and repairs those that are outdated. A call
// that is garbled, unknown or refused by canRun is left out, with a note.
func ParseLog(t *syzlang.Target, name string, text []byte, canRun func(*syzlang.Call) error) (*Script, error) {
	r := &logReader{target: t, name: name, canRun: canRun}
	number := 0
	for line := range lines(text) {
		switch number++; {
		case isHeading(line):
			r.finish()
			r.heading = line
		case strings.HasPrefix(line, consoleOnly):
			r.finish()
		case r.heading != "":
			r.read(line, number)
		}
	}
	r.finish()
	if len(r.script.Programs) == 0 {
		if first := errors.Join(r.unknown.first, r.unrunnable.first, r.garbled.first); first != nil {
			return nil, fmt.Errorf("%s: no program of the log can be run: %w", name, first)
		}
		return nil, fmt.Errorf("%s: the log has headings, but no programs", name)
	}
	for _, kind := range []struct {
		tally
		what string
	}{
		{r.repaired, "Outdated programs, repaired"},
		{r.garbled, "Garbled calls, left out"},
		{r.unknown, "Calls that the descriptions lack (is --descriptions missing?), left out"},
		{r.unrunnable, "Calls that cannot be made, left out"},
	} {
		if kind.count > 0 {
			r.script.note("%s: %d; the first: %v", kind.what, kind.count, kind.first)
		}
	}
	return &r.script, nil
}

func (r *logReader) read(line string, number int) {
	interrupted := false
	if stamp := consoleStamp.FindStringIndex(line); stamp != nil && !r.isCall(line) {
		line, interrupted = line[:stamp[0]], true
	}
	switch {
	case line == "":
		return
	case callStart.MatchString(line) && !r.continues(line):
		r.dropBroken()
	case r.broken != "":
		line, number, r.broken = r.broken+line, r.brokenAt, ""
	case !interrupted || !nameStart.MatchString(line):
		return
	}
	if interrupted && r.pieces < maxPieces && !r.isCall(line) {
		r.broken, r.brokenAt = line, number
		r.pieces++
		return
	}
	r.add(line, number)
}

// continues reports whether a line that starts like a call is rather the rest of the broken one.
func (r *logReader) continues(line string) bool {
	if r.broken == "" {
		return false
	}
	_, _, err := prog.Repair(r.target, r.name, []byte(r.broken+line))
	return err == nil
}

// isCall reports whether a line has the syntax of a whole call.
func (r *logReader) isCall(line string) bool {
	if !callStart.MatchString(line) {
		return false
	}
	_, _, err := prog.Repair(r.target, r.name, []byte(line))
	return err == nil || errors.Is(err, prog.ErrUnknownCall)
}

func (r *logReader) dropBroken() {
	if r.broken != "" {
		r.add(r.broken, r.brokenAt)
	}
	r.broken = ""
}

// add takes a call if it can be read by itself.
func (r *logReader) add(line string, number int) {
	if r.pieces = 0; !callStart.MatchString(line) {
		return
	}
	p, _, err := prog.Repair(r.target, r.name, []byte(line))
	if problem, ok := errors.AsType[prog.Problem](err); ok {
		if problem.Line = number; errors.Is(err, prog.ErrUnknownCall) {
			r.unknown.add(problem)
		} else {
			r.garbled.add(problem)
		}
	} else if err := r.canRun(p.Calls[0].Desc); err != nil {
		r.unrunnable.add(fmt.Errorf("%s:%d: %s: %w", r.name, number, p.Calls[0].Desc.Name, err))
	} else {
		r.calls, r.numbers = append(r.calls, line), append(r.numbers, number)
	}
}

func (r *logReader) finish() {
	r.dropBroken()
	heading, calls, numbers := r.heading, r.calls, r.numbers
	if r.heading, r.calls, r.numbers = "", nil, nil; len(calls) == 0 {
		return
	}
	p, mends, err := prog.Repair(r.target, r.name, []byte(strings.Join(calls, "\n")))
	if problem, ok := errors.AsType[prog.Problem](err); ok {
		problem.Line = numbers[problem.Line-1]
		r.garbled.add(problem)
		r.garbled.count += len(calls) - 1
		return
	}
	if len(mends) > 0 {
		mends[0].Line = numbers[mends[0].Line-1]
		r.repaired.add(mends[0])
	}
	if m := logFault.FindStringSubmatch(heading); m != nil {
		call, _ := strconv.Atoi(m[1]) // both are a few digits
		nth, _ := strconv.Atoi(m[2])
		if call < len(p.Calls) {
			p.Calls[call].Props = prog.Props{FailNth: nth + 1}
		}
	}
	r.script.Programs = append(r.script.Programs, Program{p, numbers[0]})
}
