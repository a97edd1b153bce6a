package prog

import (
	"errors"
	"fmt"
)

// ErrUnknownCall is wrapped by the error for a call that the target does not have.
var ErrUnknownCall = errors.New("unknown call")

// Problem is something wrong at one place in a program's text. Every error of Parse, Repair and Salvage is one.
type Problem struct {
	// Name is the one given to Parse or Repair.
	Name string
	// Line and Column count from 1, the column in bytes.
	Line, Column int
	Cause        error
}

// Error returns "name:line:column: cause".
func (p Problem) Error() string {
	return fmt.Sprintf("%s:%d:%d: %v", p.Name, p.Line, p.Column, p.Cause)
}

// Unwrap returns the cause.
func (p Problem) Unwrap() error { return p.Cause }

// reporter collects the problems of a text. Positions are byte offsets in the current line.
type reporter struct {
	name       string
	lineNumber int
	strict     bool
	// err is the first problem that could not be mended. Whatever is read after it is thrown away.
	err    error
	mended []Problem
}

func (r *reporter) problem(pos int, cause error) Problem {
	return Problem{Name: r.name, Line: r.lineNumber, Column: pos + 1, Cause: cause}
}

// fail reports a problem that ends the parsing.
func (r *reporter) fail(pos int, format string, args ...any) {
	if r.err == nil {
		r.err = r.problem(pos, fmt.Errorf(format, args...))
	}
}

// mend reports a problem that the caller goes on to mend, which only Repair allows.
func (r *reporter) mend(pos int, format string, args ...any) {
	if r.strict {
		r.fail(pos, format, args...)
		return
	}
	r.mended = append(r.mended, r.problem(pos, fmt.Errorf(format, args...)))
}

// brief shortens a word of the text for a message.
func brief(word string) string {
	const longest = 80
	if len(word) > longest {
		return word[:longest] + "..."
	}
	return word
}
