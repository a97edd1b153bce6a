package web

import (
	"fmt"
	"html"
	"html/template"
	"strings"
	"text/scanner"

	"github.com/quern-fuzz/quern/prog"
)

// The only HTML that no template writes is made here and in listing.go, since a template takes too long over 20,000 lines.

var keywords = func() map[string]string {
	classes := map[string]string{}
	for class, words := range map[string]string{
		"k": "break case const continue default do else enum extern for goto if inline return sizeof static struct switch typedef typeof union volatile while",
		"t": "bool char int long short signed unsigned void size_t ssize_t u8 u16 u32 u64 s8 s16 s32 s64 true false NULL",
	} {
		for word := range strings.FieldsSeq(words) {
			classes[word] = class
		}
	}
	return classes
}()

// highlight returns lines of C as HTML. Whatever it does not understand is plain text.
func highlight(lines []string) []string {
	text := strings.ToValidUTF8(strings.Join(lines, "\n"), "\uFFFD")
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Mode, s.Error = scanner.ScanIdents|scanner.ScanInts|scanner.ScanChars|scanner.ScanStrings|scanner.ScanComments, func(*scanner.Scanner, string) {}
	var b strings.Builder
	done, last := 0, rune(0)
	for token := s.Scan(); token != scanner.EOF; token, last = s.Scan(), token {
		start, end := s.Offset, s.Pos().Offset
		class := ""
		switch token {
		case scanner.Comment:
			class = "c"
		case scanner.String, scanner.Char:
			class = "s"
		case scanner.Int:
			class = "n"
		case scanner.Ident:
			if class = keywords[text[start:end]]; last == '#' && (start == 1 || text[start-2] == '\n') {
				class, start = "k", start-1
			}
		}
		if class == "" {
			continue
		}
		// No element may span two lines.
		open := `<i class="` + class + `">`
		b.WriteString(html.EscapeString(text[done:start]))
		b.WriteString(open + strings.ReplaceAll(html.EscapeString(text[start:end]), "\n", "</i>\n"+open) + "</i>")
		done = end
	}
	b.WriteString(html.EscapeString(text[done:]))
	return strings.Split(b.String(), "\n")
}

// programListing has the name of each call in bold, and marks one call unless that is negative.
func programListing(text string, marked int) template.HTML {
	var b strings.Builder
	call := 0
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		names := prog.CallNames([]byte(line))
		switch {
		case strings.HasPrefix(line, "#"):
			fmt.Fprintf(&b, `<span><i class="c">%s</i></span>`, html.EscapeString(line))
		case len(names) == 0:
			fmt.Fprintf(&b, `<span>%s</span>`, html.EscapeString(line))
		default:
			before, after, _ := strings.Cut(line, names[0]+"(")
			tag := map[bool]string{false: "span", true: "mark"}[call == marked]
			fmt.Fprintf(&b, `<%s>%s<b>%s</b>(%s</%[1]s>`, tag, html.EscapeString(before), html.EscapeString(names[0]), html.EscapeString(after))
			call++
		}
	}
	return template.HTML(`<pre class="program" tabindex="0">` + b.String() + `</pre>`)
}
