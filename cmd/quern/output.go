package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

// output is where a command speaks: its result on stdout, everything else on stderr.
type output struct {
	stdout, stderr io.Writer
	json           bool
	printed        bool
}

// result is what a command ends with. With --json it is marshalled instead.
type result interface {
	writeText(w io.Writer)
}

func (o *output) print(r result) error {
	o.printed = true
	if !o.json {
		r.writeText(o.stdout)
		return nil
	}
	enc := json.NewEncoder(o.stdout)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(r)
}

// note prints a line of progress.
func (o *output) note(line string) { fmt.Fprintln(o.stderr, line) }

// onTerminal reports whether progress can be redrawn in place.
func (o *output) onTerminal() bool {
	f, ok := o.stderr.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

type failure struct {
	Error string `json:"error"`
}

func (failure) writeText(io.Writer) {}

func (o *output) fail(err error) {
	o.note("quern: " + err.Error())
	if !o.printed {
		_ = o.print(failure{err.Error()}) // stderr has it already
	}
}
