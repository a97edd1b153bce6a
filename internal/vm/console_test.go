package vm

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestConsoleJoinsPiecesIntoLines(t *testing.T) {
	var seen []string
	var debug strings.Builder
	c := &console{name: "vm0", debug: &debug, watch: func(line []byte) bool {
		seen = append(seen, string(line))
		return false
	}}
	fmt.Fprint(c, "on")
	fmt.Fprint(c, "e\r\ntwo\x1b[2J\r")
	if news := c.takeNews(); string(news) != "one\n" {
		t.Errorf("the first news is %q", news)
	}
	fmt.Fprint(c, "\nthree")
	c.flush()
	if news := c.takeNews(); string(news) != "two\x1b[2J\nthree\n" || c.takeNews() != nil {
		t.Errorf("the second news is %q", news)
	}
	if !slices.Equal(seen, []string{"one", "two\x1b[2J", "three"}) || debug.String() != "vm0: one\nvm0: two?[2J\nvm0: three\n" {
		t.Errorf("watched %q, and showed %q", seen, &debug)
	}
}

func TestConsoleIsBoundedAndKeepsTheReport(t *testing.T) {
	c := &console{watch: func(line []byte) bool { return string(line) == "BUG" }}
	flood := func(word string) {
		for i := range 100_000 {
			fmt.Fprintf(c, "%s %d\n", word, i)
		}
	}
	fmt.Fprint(c, strings.Repeat("x", 1<<20))
	if len(c.partial) > maxLine {
		t.Errorf("a line has %d bytes", len(c.partial))
	}
	flood("before")
	if c.isDone(time.Now(), time.Hour) {
		t.Error("the log is full before any report")
	}
	fmt.Fprintln(c, "BUG")
	flood("after")
	log := c.text()
	if !bytes.HasPrefix(log, []byte("before ")) || !bytes.Contains(log, []byte("before 99999\nBUG\nafter 0\n")) {
		t.Errorf("the log starts with %.20q, or lacks the report", log)
	}
	if len(log) > 2*maxBefore+maxReport+maxLine || !c.isDone(time.Now(), time.Hour) {
		t.Errorf("the log has %d bytes", len(log))
	}
}
