package syzlang

import (
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

// scanner reads one line; no construct but a struct's or union's body spans more. After an error
// it acts as if the line had ended, so that callers need not check each step.
type scanner struct {
	file   *file
	errs   *report
	line   string
	number int32
	offset int
	failed bool
}

// rest returns what is left of the line, without leading space. A comment is nothing.
func (s *scanner) rest() string {
	for s.offset < len(s.line) && (s.line[s.offset] == ' ' || s.line[s.offset] == '\t') {
		s.offset++
	}
	if s.failed || strings.HasPrefix(s.line[s.offset:], "#") {
		return ""
	}
	return s.line[s.offset:]
}

func (s *scanner) peek() byte {
	if rest := s.rest(); rest != "" {
		return rest[0]
	}
	return 0
}

func (s *scanner) atEnd() bool { return s.rest() == "" }

func (s *scanner) pos() pos {
	s.rest()
	return pos{s.file, s.number, int32(s.offset + 1)}
}

func (s *scanner) failf(at pos, format string, args ...any) {
	if !s.failed {
		s.errs.addf(at, format, args...)
	}
	s.failed = true
}

func (s *scanner) expected(what string) {
	found := "the end of the line"
	if rest := s.rest(); rest != "" {
		_, size := utf8.DecodeRuneInString(rest)
		found = strconv.Quote(clip(rest[:max(size, wordLen(rest))]))
	}
	s.failf(s.pos(), "expected %s, found %s", what, found)
}

func (s *scanner) accept(token string) bool {
	if !strings.HasPrefix(s.rest(), token) {
		return false
	}
	s.offset += len(token)
	return true
}

func (s *scanner) expect(token string) {
	if !s.accept(token) {
		s.expected(strconv.Quote(token))
	}
}

func (s *scanner) expectEnd() {
	if !s.atEnd() {
		s.expected("the end of the line")
	}
}

func isLetter(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

func wordLen(text string) int {
	n := 0
	for n < len(text) && (isLetter(text[n]) || isDigit(text[n]) || text[n] == '$') {
		n++
	}
	return n
}

func (s *scanner) word() string {
	rest := s.line[s.offset:]
	n := wordLen(rest)
	s.offset += n
	return rest[:n]
}

func (s *scanner) name() string {
	if !isLetter(s.peek()) {
		s.expected("a name")
		return ""
	}
	return s.word()
}

// atom reads a name, a number, a character or a string.
func (s *scanner) atom() *term {
	t := &term{pos: s.pos()}
	switch c := s.peek(); {
	case isLetter(c):
		t.text = s.word()
	case isDigit(c) || c == '-':
		t.kind, t.val = termNumber, s.integer()
	case c == '\'':
		if rest := s.rest(); len(rest) >= 3 && rest[2] == '\'' {
			t.kind, t.val = termNumber, uint64(rest[1])
			s.offset += 3
		} else {
			s.failf(t.pos, "a character is one byte in single quotes")
		}
	case c == '"':
		t.kind, t.text = termString, s.quoted(`"`, `"`)
	case c == '`':
		data, err := hex.DecodeString(s.quoted("`", "`"))
		if err != nil {
			s.failf(t.pos, "a string in backquotes is pairs of hexadecimal digits")
		}
		t.kind, t.text = termString, string(data)
	default:
		s.expected("a name, a number or a string")
	}
	return t
}

// integer reads a decimal or hexadecimal number. A leading zero does not make it octal.
func (s *scanner) integer() uint64 {
	at, start := s.pos(), s.offset
	negative := s.accept("-")
	base := 10
	digits, isHex := strings.CutPrefix(s.word(), "0x")
	if isHex {
		base = 16
	}
	val, err := strconv.ParseUint(digits, base, 64)
	if err != nil || negative && val > 1<<63 {
		s.failf(at, "%s is not a 64-bit integer", clip(s.line[start:s.offset]))
	}
	if negative {
		return -val
	}
	return val
}

// quoted reads printable ASCII between two delimiters. The language has no escapes.
func (s *scanner) quoted(opening, closing string) string {
	at := s.pos()
	s.expect(opening)
	text, _, closed := strings.Cut(s.line[s.offset:], closing)
	if !closed {
		s.failf(at, "the string has no closing %s", closing)
		return ""
	}
	if i := strings.IndexFunc(text, func(r rune) bool { return r < ' ' || r >= utf8.RuneSelf }); i >= 0 {
		at.column += int32(i + 1)
		s.failf(at, "a string holds printable ASCII only; write other bytes in hexadecimal, in backquotes")
	}
	s.offset += len(text) + len(closing)
	return text
}
