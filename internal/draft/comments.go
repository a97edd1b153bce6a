package draft

import (
	"regexp"
	"strings"
)

// What a header says only in its comments, or by where it puts a #define. These are hints: they are
// read from the text as written, and whatever they name must also be known to the compiler.

var (
	structMention = regexp.MustCompile(`\bstruct\s+(\w+)`)
	trailingNote  = `[^\n/]*(?:/\*((?s:.*?))\*/|//(.*))?`
	definedName   = regexp.MustCompile(`(?m)^\s*#\s*define\s+(\w+)`)
	comment       = regexp.MustCompile(`(?s:/\*.*?\*/)|//.*`)
)

// commentedArgument returns the struct that the comment after a command's #define names, if the
// header defines it.
func (h *header) commentedArgument(command string) string {
	m := regexp.MustCompile(`#\s*define\s+` + regexp.QuoteMeta(command) + `\b` + trailingNote).FindStringSubmatch(h.text)
	if m == nil {
		return ""
	}
	if mention := structMention.FindStringSubmatch(m[1] + m[2]); mention != nil && h.structText(mention[1]) != "" {
		return "struct " + mention[1]
	}
	return ""
}

// structText returns the body of the struct with the given tag.
func (h *header) structText(tag string) string {
	at := regexp.MustCompile(`\bstruct\s+` + regexp.QuoteMeta(tag) + `\s*\{`).FindStringIndex(h.text)
	if at == nil {
		return ""
	}
	body, _, _ := cutBracketed(h.text[at[1]-1:], '{', '}')
	return body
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
