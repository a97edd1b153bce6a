package draft

import (
	"regexp"
	"slices"
	"strings"
)

// What a header says only in its comments, or by where it puts a #define. These are hints: they are
// read from the text as written, and whatever they name must also be known to the compiler.

var (
	structMention = regexp.MustCompile(`\bstruct\s+(\w+)`)
	typedefHead   = regexp.MustCompile(`\btypedef\s+struct\s*\{`)
	trailingNote  = `[^\n/]*(?:/\*((?s:.*?))\*/|//(.*))?`
	definedName   = regexp.MustCompile(`(?m)^\s*#\s*define\s+(\w+)`)
	comment       = regexp.MustCompile(`(?s:/\*.*?\*/)|//.*`)
)

// hintedArgument returns the struct of the header that a command seems to take: the one in the
// comment after its #define, or in a comment such as "TOY_PUT - _IOW(..., struct toy)", or the one
// that is named as it is but for get and set.
func (h *header) hintedArgument(command string) string {
	quoted := regexp.QuoteMeta(command)
	for _, pattern := range []string{`#\s*define\s+` + quoted + `\b` + trailingNote, `\b` + quoted + `\s*[-:]\s*_IO([^)]*)()`} {
		if m := regexp.MustCompile(pattern).FindStringSubmatch(h.text); m != nil {
			if mention := structMention.FindStringSubmatch(m[1] + m[2]); mention != nil && slices.Contains(h.structs, mention[1]) {
				return "struct " + mention[1]
			}
		}
	}
	key := func(name string) string {
		parts := slices.DeleteFunc(strings.Split(strings.ToLower(name), "_"), vocabulary{"get", "set", "ioc", "ioctl"}.has)
		return strings.Join(parts, "_")
	}
	if i := slices.IndexFunc(h.structs, func(tag string) bool { return key(tag) == key(command) }); i >= 0 {
		return "struct " + h.structs[i]
	}
	return ""
}

// structText returns the body of the struct with the given tag, or else typedef name.
func (h *header) structText(name string) string {
	quoted := regexp.QuoteMeta(name)
	if at := regexp.MustCompile(`\bstruct\s+` + quoted + `\s*\{`).FindStringIndex(h.text); at != nil {
		body, _, _ := cutBracketed(h.text[at[1]-1:], '{', '}')
		return body
	}
	named := regexp.MustCompile(`^\s*` + quoted + `\b`)
	for _, at := range typedefHead.FindAllStringIndex(h.text, -1) {
		if body, rest, ok := cutBracketed(h.text[at[1]-1:], '{', '}'); ok && named.MatchString(rest) {
			return body
		}
	}
	return ""
}

// remarks are what stands around a field's declaration.
type remarks struct {
	// note is the comment after it.
	note string
	// below and above are the macros that are defined between it and the next and previous fields.
	below, above []string
}

func remarksOn(structText, field string) (r remarks) {
	m := regexp.MustCompile(`\b` + regexp.QuoteMeta(field) + `\s*(?::\s*\d+\s*)?;` + trailingNote).FindStringSubmatchIndex(structText)
	if m == nil {
		return r
	}
	r.note = comment.FindString(structText[m[0]:m[1]])
	before, after := comment.ReplaceAllString(structText[:m[0]], ""), comment.ReplaceAllString(structText[m[1]:], "")
	after, _, _ = strings.Cut(after, ";")
	for _, m := range definedName.FindAllStringSubmatch(after, -1) {
		r.below = append(r.below, m[1])
	}
	for _, m := range definedName.FindAllStringSubmatch(before[strings.LastIndexByte(before, ';')+1:], -1) {
		r.above = append(r.above, m[1])
	}
	return r
}
