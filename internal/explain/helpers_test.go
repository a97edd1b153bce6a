package explain

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// TestMain seeds the property tests, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// fakeFunction has a line for each byte: its offset plus 100. Offsets from 0x20 are inlined from a header.
type fakeFunction struct {
	name, file string
	size       uint64
}

// fakeTable puts function i at i<<16.
type fakeTable []fakeFunction

var functions = fakeTable{
	{"ring_put", "drivers/ring/ring.c", 0x40},
	{"ring_write", "drivers/ring/file.c", 0x40},
	{"show", "fs/a.c", 0x10},
	{"show", "fs/b.c", 0x20},
	{"show", "fs/c.c", 0x20},
	{"list_check", "lib/list_debug.c", 0x40},
	{"kfree", "mm/slub.c", 0x40},
	{"move_vma", "mm/mremap.c", 0x40},
	{"do_syscall_64", "arch/x86/entry/common.c", 0x40},
	{"escapes", "../secret.c", 0x10},
	{"linked", "drivers/ring/link.c", 0x10},
}

func (t fakeTable) Lookup(name string) []symbols.Symbol {
	var found []symbols.Symbol
	for i, f := range t {
		if f.name == name {
			found = append(found, symbols.Symbol{Name: name, Address: uint64(i) << 16, Size: f.size})
		}
	}
	return found
}

func (t fakeTable) Frames(pc uint64) []symbols.Frame {
	f, offset := t[pc>>16], pc&0xffff
	outer := symbols.Frame{Function: f.name, File: f.file, Line: 100 + int(offset)}
	switch {
	case offset >= f.size:
		return nil
	case offset >= 0x20:
		return []symbols.Frame{{Function: "helper", File: "include/linux/helper.h", Line: 7, Inlined: true}, outer}
	}
	return []symbols.Frame{outer}
}

func (fakeTable) Relative(file string) string { return path.Clean(file) }
func (fakeTable) MissingLines() error         { return nil }

func numberedLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "line %d\n", i+1)
	}
	return b.String()
}

func fakeExplainer(t testing.TB) *Explainer {
	t.Helper()
	source := filepath.Join(t.TempDir(), "linux")
	kerneltest.Write(t, filepath.Join(source, "MAINTAINERS"), maintainersText)
	kerneltest.Write(t, filepath.Join(source, "drivers/ring/ring.c"), numberedLines(200))
	kerneltest.Write(t, filepath.Join(source, "drivers/ring/file.c"), numberedLines(20))
	secret := kerneltest.Write(t, filepath.Join(source, "../secret.c"), numberedLines(200))
	if err := os.Symlink(secret, filepath.Join(source, "drivers/ring/link.c")); err != nil {
		t.Fatal(err)
	}
	return newExplainer(&kernel.Kernel{Source: source, Release: "6.12.1", BuildID: strings.Repeat("a", 40)}, functions)
}

func explainText(t testing.TB, e *Explainer, text string, frames ...string) Explanation {
	t.Helper()
	x, err := e.Explain(finding.Report{Text: text, Frames: frames})
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func wantNote(t testing.TB, x Explanation, part string) {
	t.Helper()
	if !slices.ContainsFunc(x.Notes, func(note string) bool { return strings.Contains(note, part) }) {
		t.Errorf("no note has %q: %q", part, x.Notes)
	}
}

func sortedKeys(m map[string]string) []string { return slices.Sorted(maps.Keys(m)) }
