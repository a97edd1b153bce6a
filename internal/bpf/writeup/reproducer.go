package writeup

import (
	"bytes"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/csource"
	"github.com/quern-fuzz/quern/internal/finding"
)

//go:embed reproducer.c.tmpl
var reproducerText string

var reproducerForm = template.Must(template.New("").Funcs(template.FuncMap{"comment": csource.InComment, "bytes": cBytes}).Parse(reproducerText))

// The statuses of a reproducer.
const (
	StatusFixed = 0
	StatusBuggy = 1
)

// KindOf returns the kind of finding that a source was written for by C, or "" for any other source.
func KindOf(source []byte) finding.Kind { return finding.Kind(csource.Field(source, "Kind")) }

type cMap struct {
	isa.Map
	Name, Type, Flags string
	BTF, First        []byte
}

type reproducer struct {
	Case
	Release, Cmdline, Type string
	Maps                   []cMap
	Insns                  []string
	Context                []byte
	BTFKey, BTFValue       int
	Capabilities           uint64
	// Dropped says which capabilities go, and Buggy is the C that tells whether the bug is there.
	Dropped, Buggy string
}

// C returns a program that loads the case's, and says by its status whether the kernel has the bug.
func (c Case) C(release, cmdline string) []byte {
	p := c.Program
	if c.Reply != nil && c.Outcome != judge.WrongResult {
		c.Scene = nil
	}
	r := reproducer{Case: c, Release: release, Cmdline: strings.TrimSpace(cmdline), BTFKey: trial.BTFKey, BTFValue: trial.BTFValue, Buggy: c.buggy(),
		Type: "BPF_PROG_TYPE_" + [...]string{"SOCKET_FILTER", "SCHED_CLS", "XDP"}[p.Type], Capabilities: trial.Capabilities(p), Dropped: privileges[p.Privilege]}
	if c.Scene != nil {
		r.Context = c.Context()
	}
	for index, m := range p.Maps {
		made := cMap{Map: m, Name: isa.MapName(index), Type: mapType(m), Flags: mapFlags(m), First: c.FirstValue(m)}
		if m.HasLock {
			made.BTF = trial.LockBTF(m)
		}
		r.Maps = append(r.Maps, made)
	}
	starts := p.Starts()
	for pc, i := range p.Insns {
		imm := fmt.Sprint(i.Imm)
		if i.UsesMap() {
			if imm = "-1"; uint(i.Imm) < uint(len(p.Maps)) {
				imm = isa.MapName(int(i.Imm))
			}
		}
		line := fmt.Sprintf("{ %#02x, %d, %d, %d, %s },", i.Op, i.Dst, i.Src, i.Off, imm)
		if slices.Contains(starts, pc) {
			line = fmt.Sprintf("%-32s /* %2d: %s */", line, pc, p.Line(pc))
		}
		r.Insns = append(r.Insns, line)
	}
	var source bytes.Buffer
	if err := reproducerForm.Execute(&source, r); err != nil {
		panic(err) // the form is fixed
	}
	return source.Bytes()
}

var privileges = [...]string{
	isa.None:    "The program is loaded with no capability.",
	isa.BPF:     "The program is loaded with CAP_BPF and CAP_NET_ADMIN alone.",
	isa.Perfmon: "The program is loaded with CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN alone.",
	isa.Admin:   "",
}

func (c Case) buggy() string {
	switch {
	case c.Reply == nil:
		return "0 /* the kernel has survived */"
	case c.Outcome == judge.WrongResult:
		return fmt.Sprintf("attr.test.retval != %#x", c.Result)
	case c.Logged != "":
		return fmt.Sprintf("strstr(verifier_log, %s) != NULL", cString(c.Logged))
	case c.Reply.Accepted():
		return "program >= 0"
	}
	return "program < 0"
}

func mapType(m isa.Map) string { return "BPF_MAP_TYPE_" + strings.ToUpper(m.Kind.String()) }

func mapFlags(m isa.Map) string {
	switch {
	case m.ReadOnly:
		return "BPF_F_RDONLY_PROG"
	case m.WriteOnly:
		return "BPF_F_WRONLY_PROG"
	}
	return ""
}

// cString keeps the guest's text a string, whatever it has.
func cString(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || strings.IndexByte(`"\?`, c) >= 0 {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

func cBytes(content []byte) string {
	var lines []string
	for line := range slices.Chunk(content, 16) {
		lines = append(lines, `"\x`+strings.ReplaceAll(fmt.Sprintf("% x", line), " ", `\x`)+`"`)
	}
	return strings.Join(lines, "\n\t\t")
}
