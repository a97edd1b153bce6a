package finding

import (
	"bytes"
	"regexp"
	"strconv"
)

// origin is what a line's prefixes tell of who printed it.
type origin struct {
	// vm is one more than the N of "vmN: ", or zero.
	vm int
	// context is 'T' for a task and 'C' for an interrupted CPU, and id is that one's number. Both are
	// zero unless the kernel has CONFIG_PRINTK_CALLER.
	context byte
	id      int
	// stamped is true if a prefix shows that the line is the kernel's, and not a program's.
	stamped bool
}

// line is a line of a log without its prefixes. Its text is valid until the next one is read.
type line struct {
	origin
	number int
	text   []byte
	// cut is true if the log ends before the line does.
	cut bool
}

// No logger's date and host name are longer.
const maxPrefix = 96

var (
	color = regexp.MustCompile(`\x1b\[[\d;]*[mK]`)
	// As dmesg -x prints them.
	facility = regexp.MustCompile(`^kern *: *[a-z]+ *: ?`)
	// A record of /dev/kmsg or netconsole, or the time as dmesg --time-format=iso prints it.
	record = regexp.MustCompile(`^(?:\d+,\d+,\d+,[-c+](?:,caller=([TC]\d+))?;|\d{4}-\d\d-\d\dT[\d:,.+-]+(?: |$))`)
)

func parseLine(raw []byte) line {
	if bytes.IndexByte(raw, '\x1b') >= 0 {
		raw = color.ReplaceAll(raw, nil)
	}
	var l line
	text := unquote(trimEnds(raw))
	text = l.cutVM(text)
	text = l.cutLogger(text)
	text = l.cutStamps(text)
	if !l.stamped {
		text = l.cutUnfinished(text)
	}
	l.text = text
	return l
}

func trimEnds(text []byte) []byte {
	for len(text) > 0 && (text[0] == '\r' || text[0] == 0) {
		text = text[1:]
	}
	for len(text) > 0 && text[len(text)-1] <= ' ' {
		text = text[:len(text)-1]
	}
	// Logs that were joined have a byte-order mark each.
	return bytes.TrimPrefix(text, []byte("\ufeff"))
}

func unindent(text []byte) []byte {
	for len(text) > 0 && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	return text
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func unquote(text []byte) []byte {
	for {
		rest := unindent(text)
		// KASAN marks a row of its shadow dump in the same way.
		if !hasPrefix(rest, ">") || hasPrefix(rest, ">ffff") {
			return text
		}
		text = bytes.TrimPrefix(rest[1:], []byte(" "))
	}
}

func (o *origin) cutVM(text []byte) []byte {
	if !hasPrefix(text, "vm") {
		return text
	}
	name, _, found := bytes.Cut(text[:min(len(text), len("vm999:"))], []byte(":"))
	n, err := strconv.Atoi(string(name[2:]))
	if !found || err != nil || n < 0 {
		return text
	}
	o.vm = n + 1
	return bytes.TrimPrefix(text[len(name)+1:], []byte(" "))
}

// cutLogger removes what syslog, the journal or dmesg put first.
func (o *origin) cutLogger(text []byte) []byte {
	const tag = " kernel:"
	head := text[:min(len(text), maxPrefix)]
	if before, after, found := bytes.Cut(head, []byte(tag)); found && isDateAndHost(before) && (len(after) == 0 || after[0] == ' ') {
		o.stamped = true
		return bytes.TrimPrefix(text[len(before)+len(tag):], []byte(" "))
	}
	switch {
	case hasPrefix(head, "kernel:"):
		o.stamped = true
		return bytes.TrimPrefix(text[len("kernel:"):], []byte(" "))
	case hasPrefix(head, "kern"):
		return text[len(facility.Find(head)):]
	case len(head) > 2 && head[0] == '<' && isDigit(head[1]) && head[2] == '>':
		return text[3:]
	case len(head) > 0 && isDigit(head[0]):
		if m := record.FindSubmatch(head); m != nil {
			o.stamped = true
			o.setCaller(m[1])
			return text[len(m[0]):]
		}
	}
	return text
}

// isDateAndHost tells a logger's prefix from a message that holds " kernel:", as a panic's does.
func isDateAndHost(text []byte) bool {
	date := text[:max(0, bytes.LastIndexByte(text, ' '))]
	if len(date) == 0 {
		return false
	}
	// The date ends in a number or a bracket, or in the name of a time zone.
	date = bytes.TrimRight(date, "ABCDEFGHIJKLMNOPQRSTUVWXYZ ")
	return len(date) > 0 && (isDigit(date[len(date)-1]) || date[len(date)-1] == ']') && !bytes.Contains(text, []byte(": "))
}

// cutStamps removes the time in any of dmesg's styles, and the caller's id.
func (o *origin) cutStamps(text []byte) []byte {
	for {
		rest := unindent(text)
		if !hasPrefix(rest, "[") {
			return text
		}
		end := bytes.IndexByte(rest[:min(len(rest), maxPrefix)], ']')
		if end < 0 {
			return text
		}
		if inside := unindent(rest[1:end]); !isTime(inside) && !o.setCaller(inside) {
			return text
		}
		o.stamped = true
		text = bytes.TrimPrefix(rest[end+1:], []byte(" "))
	}
}

// isTime accepts "12.345678", "+0.000012", "Fri Dec 25 14:09:26 2026" and the like.
func isTime(text []byte) bool {
	for i := 1; i+1 < len(text); i++ {
		if (text[i] == '.' || text[i] == ':') && isDigit(text[i-1]) && isDigit(text[i+1]) {
			return true
		}
	}
	return false
}

func (o *origin) setCaller(text []byte) bool {
	if len(text) < 2 || text[0] != 'T' && text[0] != 'C' {
		return false
	}
	id, err := strconv.Atoi(string(text[1:]))
	if err != nil {
		return false
	}
	o.context, o.id = text[0], id
	return true
}

// cutUnfinished removes a program's unfinished line, such as a prompt, from before the kernel's.
func (o *origin) cutUnfinished(text []byte) []byte {
	const shortest = len("[    0.000000]")
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], '[')
		if at += next; next < 0 || at+shortest > len(text) {
			return text
		}
		if stamp := text[at : at+shortest]; stamp[6] == '.' && stamp[shortest-1] == ']' && isTime(stamp) {
			return o.cutStamps(text[at:])
		}
	}
}
