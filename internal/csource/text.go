package csource

import (
	"bytes"
	"fmt"
	"strings"
)

const (
	tabWidth  = 8
	lineWidth = 100
	// shortList is the longest initializer that stays on one line.
	shortList = 56
	// longRun is the fewest equal elements that are written as a range.
	longRun = 8
)

func indent(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if line != "" {
			lines[i] = "\t" + line
		}
	}
	return strings.Join(lines, "\n")
}

// invocation spells a call that follows lead at the given depth, breaking it under its parenthesis.
func invocation(depth int, lead, function string, args []string) string {
	text := lead + function + "("
	margin := strings.Repeat("\t", len(text)/tabWidth) + strings.Repeat(" ", len(text)%tabWidth)
	start := depth*tabWidth + len(text)
	column := start
	for i, arg := range args {
		switch {
		case i == 0:
		case column+len(arg)+len(", );") > lineWidth:
			text, column = text+",\n"+margin, start
		default:
			text, column = text+", ", column+len(", ")
		}
		// Only flags are cut: a string may hold anything.
		for part, rest, more := strings.Cut(arg, " | "); more && arg[0] != '"'; part, rest, more = strings.Cut(arg, " | ") {
			next, _, _ := strings.Cut(rest, " | ")
			text, column, arg = text+part+" |", column+len(part)+len(" | "), rest
			if column+len(next)+len(" |") > lineWidth {
				text, column = text+"\n"+margin, start
			} else {
				text += " "
			}
		}
		text, column = text+arg, column+len(arg)
	}
	return text + ")"
}

// braces spells an initializer. If fill is set, a line takes as many items as fit.
func braces(items []string, fill bool) string {
	if len(items) == 0 {
		return ""
	}
	if line := strings.Join(items, ", "); len(line) <= shortList && !strings.Contains(line, "\n") {
		return "{ " + line + " }"
	}
	var b strings.Builder
	column := 0
	for i, item := range items {
		switch {
		case i == 0:
		case fill && column+len(item) < lineWidth-4*tabWidth+4:
			b.WriteString(" ")
		default:
			b.WriteString("\n")
			column = 0
		}
		b.WriteString(item + ",")
		column += len(item) + len(", ")
	}
	return "{\n" + indent(b.String()) + "\n}"
}

// elements lists an array's items, of which those that are zero are empty. It leaves out the last
// zeros and long runs of them, and writes other long runs as ranges.
func elements(count int, item func(i int) string, zero string) []string {
	var items []string
	skipped := false
	for i := 0; i < count; {
		text, end := item(i), i+1
		for end < count && item(end) == text {
			end++
		}
		switch {
		case text == "" && (end == count || end-i >= longRun):
			skipped = true
		case end-i >= longRun:
			items, skipped = append(items, fmt.Sprintf("[%d ... %d] = %s", i, end-1, text)), false
		default:
			if text == "" {
				text = zero
			}
			for ; i < end; i++ {
				if items = append(items, text); skipped {
					items[len(items)-1], skipped = fmt.Sprintf("[%d] = %s", i, text), false
				}
			}
		}
		i = end
	}
	return items
}

func isPrintable(b byte) bool { return b >= ' ' && b <= '~' || b == '\n' || b == '\t' }

// isText reports whether data reads better as a string than as numbers.
func isText(data []byte) bool {
	printable, run := 0, 0
	for i, b := range data {
		if isPrintable(b) {
			printable++
		}
		if run++; i > 0 && b != data[i-1] {
			run = 1
		}
		if run > 8*longRun {
			return false
		}
	}
	return 4*printable >= 3*len(data)
}

// fitsString reports whether a string can initialize an array of these bytes. New compilers warn
// of one that leaves no room for its terminator.
func fitsString(data []byte) bool {
	text := bytes.TrimRight(data, "\x00")
	return len(text) < len(data) && isText(text)
}

// quote spells data as a string. Escapes have three octal digits, so none takes in what follows.
func quote(data []byte) string {
	var b strings.Builder
	for i, c := range data {
		switch {
		case c == '"' || c == '\\' || c == '?' && i > 0 && data[i-1] == '?':
			b.WriteString(`\` + string(c))
		case c == '\n':
			b.WriteString(`\n`)
		case c == '\t':
			b.WriteString(`\t`)
		case isPrintable(c):
			b.WriteByte(c)
		case c == 0 && (i+1 == len(data) || data[i+1] < '0' || data[i+1] > '9'):
			b.WriteString(`\0`)
		default:
			fmt.Fprintf(&b, `\%03o`, c)
		}
	}
	return `"` + b.String() + `"`
}

// byteArray initializes an array with data. It is empty if they are all zero.
func byteArray(data []byte) string {
	const perLine = 64
	text := bytes.TrimRight(data, "\x00")
	switch {
	case len(text) == 0:
		return ""
	case !fitsString(data):
		spell := func(b byte) string { return fmt.Sprintf("0x%02x", b) }
		if len(text) > 4 && !bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' }) {
			spell = func(b byte) string { return "'" + string(b) + "'" }
		}
		return braces(elements(len(text), func(i int) string {
			if text[i] == 0 {
				return ""
			}
			return spell(text[i])
		}, "0x00"), true)
	}
	var lines []string
	for ; len(text) > 0; text = text[min(perLine, len(text)):] {
		lines = append(lines, quote(text[:min(perLine, len(text))]))
	}
	return strings.Join(lines, "\n\t")
}
