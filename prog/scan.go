package prog

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

// termKind is the form in which a value is written.
type termKind uint8

const (
	termNil termKind = iota
	termAuto
	termNumber
	termVariable
	termPointer
	termString
	termStruct
	termArray
	termUnion
)

func (k termKind) String() string {
	return [...]string{
		"nil", "AUTO", "a number", "a variable", "a pointer", "a string", "a struct", "an array", "a union",
	}[k]
}

// term is a value as it is written, before it meets its type. The terms of a line lie in one slice,
// each followed by those inside it.
type term struct {
	kind termKind
	// auto marks "&AUTO", squashed "=ANY=", and sized a pointer or a string that has "/size".
	auto, squashed, sized bool
	pos                   int
	// end is the index of the first term that is not inside this one.
	end int
	// name is a variable's or an option's; defines is the variable of "<r0=>".
	name, defines string
	// number is also a pointer's address.
	number, size, div, add uint64
	bytes                  []byte
}

// property is a call's property as it is written.
type property struct {
	pos      int
	name     string
	hasValue bool
	value    uint64
}

// statement is a line that holds a call.
type statement struct {
	result, name string
	// namePos is where the call's name starts, and closePos where its arguments end.
	namePos, closePos int
	terms             []term
	properties        []property
	comment           string
}

// scanner reads the syntax of one line at a time. It knows nothing of types, so what a changed
// description makes meaningless can be skipped exactly.
type scanner struct {
	*reporter
	line string
	pos  int
	// stmt's slices are reused from line to line.
	stmt statement
}

// peek skips blanks and returns the next byte, or zero at the end of the line or after an error.
func (s *scanner) peek() byte {
	for s.pos < len(s.line) && (s.line[s.pos] == ' ' || s.line[s.pos] == '\t') {
		s.pos++
	}
	if s.pos == len(s.line) || s.err != nil {
		return 0
	}
	return s.line[s.pos]
}

func (s *scanner) accept(token string) bool {
	if s.peek() != token[0] || !strings.HasPrefix(s.line[s.pos:], token) {
		return false
	}
	s.pos += len(token)
	return true
}

func (s *scanner) expect(token string) {
	if !s.accept(token) {
		s.unexpected(strconv.Quote(token))
	}
}

func (s *scanner) unexpected(want string) {
	got := "the end of the line"
	if rest := s.line[s.pos:]; rest != "" {
		_, n := utf8.DecodeRuneInString(rest)
		got = strconv.Quote(rest[:n])
	}
	s.fail(s.pos, "want %s, got %s", want, got)
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isWordByte(c byte) bool {
	return isDigit(c) || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '_' || c == '$'
}

// word reads a name or a number; want describes it for the error.
func (s *scanner) word(want string) string {
	if !isWordByte(s.peek()) {
		s.unexpected(want)
		return ""
	}
	start := s.pos
	for s.pos < len(s.line) && isWordByte(s.line[s.pos]) {
		s.pos++
	}
	return s.line[start:s.pos]
}

func (s *scanner) number() uint64 {
	word := s.word("a number")
	v, err := strconv.ParseUint(word, 0, 64)
	if err != nil {
		s.fail(s.pos-len(word), "%s is not a 64-bit number", brief(word))
	}
	return v
}

// more steps to the next item of a list that ends with closer, and reports whether there is one.
func (s *scanner) more(first bool, closer string) bool {
	if s.accept(closer) {
		return false
	}
	if !first && !s.accept(",") {
		s.unexpected(`"," or "` + closer + `"`)
	}
	return !s.accept(closer) && s.err == nil
}

// statement reads the rest of the line as a call.
func (s *scanner) statement() *statement {
	st := &s.stmt
	*st = statement{terms: st.terms[:0], properties: st.properties[:0]}
	st.name = s.word("a call")
	st.namePos = s.pos - len(st.name)
	if s.accept("=") {
		st.result, st.name = st.name, s.word("a call")
		st.namePos = s.pos - len(st.name)
	}
	s.expect("(")
	s.terms(")", 1)
	st.closePos = s.pos - 1
	if s.accept("(") {
		for first := true; s.more(first, ")"); first = false {
			s.property()
		}
	}
	if s.accept("#") {
		st.comment = s.comment()
	} else if s.pos < len(s.line) {
		s.unexpected("the end of the line")
	}
	return st
}

// comment returns the rest of the line, as a copy that does not keep the whole text alive.
func (s *scanner) comment() string { return strings.Clone(strings.TrimSpace(s.line[s.pos:])) }

func (s *scanner) property() {
	p := property{pos: s.pos}
	p.name = s.word("a property")
	if p.hasValue = s.accept(":"); p.hasValue {
		p.value = s.number()
	}
	if len(s.stmt.properties) == maxProperties {
		s.fail(p.pos, "more than %d properties", maxProperties)
	}
	s.stmt.properties = append(s.stmt.properties, p)
}

func (s *scanner) terms(closer string, depth int) {
	for first := true; s.more(first, closer); first = false {
		s.term(depth)
	}
}

func (s *scanner) term(depth int) {
	s.peek()
	t, index := term{pos: s.pos}, len(s.stmt.terms)
	switch {
	case depth > MaxDepth:
		s.fail(s.pos, "%w", errTooDeep)
		return
	case index == MaxValues:
		s.fail(s.pos, "%w", errTooManyValues)
		return
	}
	s.stmt.terms = append(s.stmt.terms, t)
	if s.accept("<") {
		t.defines = s.word("a variable")
		s.expect("=>")
	}
	switch c := s.peek(); {
	case isDigit(c):
		t.kind, t.number = termNumber, s.number()
	case c == 'r':
		s.variable(&t)
	case c == '\'' || c == '"':
		s.str(&t)
	case s.accept("&"):
		s.pointer(&t, depth)
	case s.accept("{"):
		t.kind = termStruct
		s.terms("}", depth+1)
	case s.accept("["):
		t.kind = termArray
		s.terms("]", depth+1)
	case s.accept("@"):
		t.kind, t.name = termUnion, s.word("an option")
		if s.accept("=") {
			s.term(depth + 1)
		}
	case s.accept("AUTO"):
		t.kind = termAuto
	case !s.accept("nil"):
		s.unexpected("a value")
	}
	t.end = len(s.stmt.terms)
	s.stmt.terms[index] = t
}

func (s *scanner) variable(t *term) {
	t.kind, t.name = termVariable, s.word("a variable")
	if s.accept("/") {
		t.div = s.number()
	}
	if s.accept("+") {
		t.add = s.number()
	}
}

func (s *scanner) size(t *term) {
	if t.sized = s.accept("/"); t.sized {
		t.size = s.number()
	}
}

func (s *scanner) pointer(t *term, depth int) {
	t.kind = termPointer
	if t.auto = s.accept("AUTO"); !t.auto {
		s.expect("(")
		t.number = s.number()
		s.size(t)
		s.expect(")")
	}
	if !s.accept("=") {
		return
	}
	if t.squashed = s.accept("ANY"); t.squashed {
		s.expect("=")
	}
	// A Vma's "=nil" is no value, and must not count towards the limits.
	if t.squashed || !s.accept("nil") {
		s.term(depth + 1)
	}
}

func (s *scanner) str(t *term) {
	t.kind = termString
	if s.line[s.pos] == '\'' {
		t.bytes = s.quoted()
	} else {
		t.bytes = s.encoded()
	}
	s.size(t)
}

// quoted reads 'text'.
func (s *scanner) quoted() []byte {
	const usualString = 16
	data := make([]byte, 0, usualString)
	for i := s.pos + 1; i < len(s.line); i++ {
		c := s.line[i]
		switch c {
		case '\'':
			s.pos = i + 1
			return data
		case '\\':
			var n int
			if c, n = unescape(s.line[i+1:]); n == 0 {
				s.fail(i, "malformed escape")
				return nil
			}
			i += n
		}
		data = append(data, c)
	}
	s.fail(s.pos, "the string does not end")
	return nil
}

// encoded reads "hex" or "$base64".
func (s *scanner) encoded() []byte {
	body, _, closed := strings.Cut(s.line[s.pos+1:], `"`)
	if !closed {
		s.fail(s.pos, "the string does not end")
		return nil
	}
	decode, encoding := hex.DecodeString, "hexadecimal"
	digits, isImage := strings.CutPrefix(body, "$")
	if isImage {
		decode, encoding = base64.StdEncoding.DecodeString, "base64"
	}
	data, err := decode(digits)
	if err != nil {
		s.fail(s.pos, "the string is not valid %s", encoding)
	}
	s.pos += len(body) + len(`""`)
	return data
}
