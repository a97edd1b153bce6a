package explain

import (
	"bytes"
	"fmt"
	"mime"
	"mime/quotedprintable"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/internal/finding"
	"unicode"
)

// BeforeSending is for the user who exported a folder. It is no part of the mail, which may go unedited.
const BeforeSending = `Nothing was sent. The draft, report.eml, is addressed to public lists. If the bug may be a
security problem, read Documentation/process/security-bugs.rst first, and do not post it.
Otherwise see Documentation/admin-guide/reporting-issues.rst: check that the latest mainline
kernel has the bug and that nobody has reported it, and link to the other files or offer them.
`

const (
	maxInlineLines = 150 // of a C reproducer; a longer one would bury the report
	maxMailLine    = 998 // RFC 5322
	paragraphWidth = 72
)

// mail returns a draft. It has no From or Date, which are for the sender's program to add.
func (d Dossier) mail(others []file) []byte {
	body, encoding := plainText(d.body(others)), "8bit"
	for line := range strings.Lines(body) {
		if len(line) > maxMailLine {
			body, encoding = quotedPrintable(body), "quoted-printable"
			break
		}
	}
	to, cc := addressList(d.Maintainers), addressList(d.Lists)
	if to == "" {
		to, cc = cc, ""
	}
	var b bytes.Buffer
	for _, header := range [][2]string{
		{"To", to}, {"Cc", cc}, {"Subject", subject(d.Finding.Title)},
		{"MIME-Version", "1.0"}, {"Content-Type", "text/plain; charset=UTF-8"}, {"Content-Transfer-Encoding", encoding},
	} {
		if header[1] != "" {
			fmt.Fprintf(&b, "%s: %s\n", header[0], header[1])
		}
	}
	b.WriteString("\n" + body)
	return b.Bytes()
}

func addressList(recipients []string) string {
	var encoded []string
	for _, r := range recipients {
		if m, ok := parseMailbox(r); ok {
			encoded = append(encoded, m.encoded())
		}
	}
	return strings.Join(encoded, ",\n ")
}

func subject(title string) string {
	text := headerText("[BUG] " + title)
	text = strings.ToValidUTF8(text[:min(len(text), maxHeaderText)], "")
	return strings.ReplaceAll(mime.QEncoding.Encode("UTF-8", text), "?= =?", "?=\n =?")
}

var compilerOption = regexp.MustCompile(`(?m)^CONFIG_CC_VERSION_TEXT="(.*)"`)

func (d Dossier) body(others []file) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Hello,\n\nFuzzing with Quern found this problem:\n\n  %s\n\n", headerText(d.Finding.Title))
	var compiler string
	if m := compilerOption.FindSubmatch(d.Config); m != nil {
		compiler = string(m[1])
	}
	for _, fact := range [][2]string{
		{"Kernel", d.Release}, {"Build id", d.BuildID}, {"Compiler", compiler}, {"Machine", "x86-64, in QEMU"},
		{"Cmdline", strings.TrimSpace(d.Cmdline)}, {"Modules", strings.Join(d.Modules, "; ")}, {"Devices", strings.Join(d.Devices, "; ")},
		{"Disk", d.Disk}, {"Sandbox", d.Sandbox}, {"Subsystem", d.Subsystem}, {"Reproduces", d.Rate},
	} {
		if fact[1] != "" {
			fmt.Fprintf(&b, "%-11s %s\n", fact[0]+":", headerText(fact[1]))
		}
	}
	paragraph := func(text string) { b.WriteString("\n" + wrap(text)) }
	block := func(intro, text string) {
		paragraph(intro)
		b.WriteString("\n" + strings.TrimRight(text, "\n") + "\n")
	}
	if place := location(d.File, d.Line); d.Source != "" {
		block("The report points to "+place+":", d.Source)
	} else if d.File != "" {
		paragraph("The report points to " + place + ".")
	}
	if d.Garbled != "" {
		paragraph("The report is damaged, so its title may be wrong: " + strings.TrimSuffix(d.Garbled, ".") + ".")
	}
	switch {
	case d.ofVerifier():
		block("Checking the verifier against a specification gave:", d.Report)
	case d.Finding.Kind == finding.Race:
		block("One access was held, in KCSAN's hook, until the other came to the same memory:", d.Report)
	case d.Report != "":
		block("The kernel printed:", d.Report)
	}
	for _, note := range d.Notes {
		paragraph(note)
	}
	switch {
	case len(d.C) > 0 && bytes.Count(d.C, []byte("\n")) <= maxInlineLines:
		block("This program, repro.c, reproduces it. Run it only in a VM.", string(d.C))
	case len(d.C) > 0:
		paragraph("There is a C reproducer, repro.c, which is too long to include.")
	case len(d.Program) > 0 && d.Finding.Kind == finding.Race:
		block("These calls, repro.prog, make the accesses meet. 'quern verify repro.prog' tests a tree with them.", string(d.Program))
	case len(d.Program) > 0:
		paragraph("There is no C reproducer, but 'quern run repro.prog' reproduces it.")
	default:
		paragraph("There is no reproducer.")
	}
	var list strings.Builder
	for _, f := range others {
		list.WriteString(strings.TrimRight(fmt.Sprintf("  %-15s %s", f.name, f.about), " ") + "\n")
	}
	if len(others) > 0 {
		block("These files are available on request:", list.String())
	}
	return b.String()
}

func wrap(text string) string {
	var b strings.Builder
	column := 0
	for word := range strings.FieldsSeq(text) {
		if column > 0 && column+1+len(word) > paragraphWidth {
			b.WriteByte('\n')
			column = 0
		} else if column > 0 {
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += len(word)
	}
	return b.String() + "\n"
}

// plainText drops the control characters that a guest can print, and mends broken UTF-8.
func plainText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func quotedPrintable(text string) string {
	var b strings.Builder
	w := quotedprintable.NewWriter(&b)
	_, _ = w.Write([]byte(text)) // a Builder does not fail
	_ = w.Close()
	return strings.ReplaceAll(b.String(), "\r\n", "\n")
}
