package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// output is where a command speaks: its result on stdout, everything else on stderr.
type output struct {
	stdout, stderr io.Writer
	json           bool
	printed        bool

	mu sync.Mutex
	// status is the live line that stands below everything else on a terminal.
	status string
}

// result is what a command ends with. With --json it is marshalled instead.
type result interface {
	writeText(w io.Writer)
}

func (o *output) print(r result) error {
	o.printed = true
	if !o.json {
		// It keeps the first error, so that writeText need check none.
		buffered := bufio.NewWriter(o.stdout)
		r.writeText(buffered)
		return buffered.Flush()
	}
	enc := json.NewEncoder(o.stdout)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(r)
}

// note prints a line of progress.
func (o *output) note(line string) { fmt.Fprintln(o, line) }

// Moves to the start of the line and erases it.
const eraseLine = "\r\x1b[K"

// Write prints whole lines of progress, above the status line.
func (o *output) Write(lines []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.status == "" {
		return o.stderr.Write(lines)
	}
	_, err := fmt.Fprintf(o.stderr, "%s%s%s", eraseLine, lines, o.status)
	return len(lines), err
}

// showStatus replaces the status line of a terminal. An empty one removes it.
func (o *output) showStatus(line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if f, ok := o.stderr.(*os.File); ok {
		// A line that wraps cannot be erased.
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 1 {
			line = line[:min(len(line), width-1)]
		}
	}
	o.status = line
	fmt.Fprint(o.stderr, eraseLine, line)
}

// keepStatus keeps a line up to date on a terminal, and elsewhere prints one now and then.
func (o *output) keepStatus(line func() string) (stop func()) {
	every, show := 10*time.Second, o.note
	if o.onTerminal() {
		every, show = time.Second, o.showStatus
	}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(every); ; {
			select {
			case <-ticks:
				show(line())
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		running.Wait()
		if o.onTerminal() {
			o.showStatus("")
		}
	}
}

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
