package vm

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

// A guest that prints without end costs no more than these.
const (
	maxLine = 4 << 10
	// What is kept from before a report.
	maxBefore = 128 << 10
	// What is kept from a report's first line on.
	maxReport = 512 << 10
)

// console collects what a VM prints.
type console struct {
	name  string
	debug io.Writer

	mu sync.Mutex
	// watch sees each line, and returns true if the log must be kept whole from there on.
	watch   func(line []byte) bool
	partial []byte
	log     []byte
	// news is how many bytes at the end of log have not been taken.
	news     int
	reported bool
	lastLine time.Time
}

func (c *console) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for piece := range bytes.Lines(data) {
		c.partial = append(c.partial, piece[:min(len(piece), maxLine-len(c.partial))]...)
		if piece[len(piece)-1] == '\n' {
			c.endLine()
		}
	}
	return len(data), nil
}

func (c *console) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.partial) > 0 {
		c.endLine()
	}
}

// Printable replaces what would be a command to a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			return r
		}
		return '?'
	}, text)
}

func (c *console) endLine() {
	line := bytes.TrimRight(c.partial, "\r\n")
	c.partial = c.partial[:0]
	c.lastLine = time.Now()
	c.echo(Printable(string(line)))
	if c.watch != nil && c.watch(line) {
		c.reported = true
	}
	if !c.reported && len(c.log) > 2*maxBefore {
		cut := len(c.log) - maxBefore
		cut += bytes.IndexByte(c.log[cut:], '\n') + 1
		c.log = slices.Delete(c.log, 0, cut)
	}
	if !c.isFull() {
		c.log = append(append(c.log, line...), '\n')
		c.news = min(c.news+len(line)+1, len(c.log))
	}
}

func (c *console) isFull() bool { return len(c.log) > 2*maxBefore+maxReport }

func (c *console) echo(text string) {
	if c.debug != nil {
		fmt.Fprintf(c.debug, "%s: %s\n", c.name, text)
	}
}

// restart forgets what was printed, and watches later lines with another function.
func (c *console) restart(watch func(line []byte) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch, c.log, c.news, c.reported = watch, nil, 0, false
}

// keep stops old lines from being dropped, as a report does.
func (c *console) keep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reported = true
}

func (c *console) text() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.log)
}

func (c *console) takeNews() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.news == 0 {
		return nil
	}
	news := slices.Clone(c.log[len(c.log)-c.news:])
	c.news = 0
	return news
}

// isDone reports whether nothing more is worth waiting for: there has been no line for a while
// since start, or the log is full.
func (c *console) isDone(start time.Time, quiet time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isFull() || (time.Since(start) > quiet && time.Since(c.lastLine) > quiet)
}
