package explain

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/symbols"
)

func TestBlame(t *testing.T) {
	e := fakeExplainer(t)
	for _, c := range []struct{ name, header, frames, want string }{
		{"past a header", "", "helper ring_put+0x21/0x40 ring_write+0x1/0x40", "drivers/ring/ring.c:132"},
		{"past helpers", "", "list_check+0x1/0x40 kfree+0x1/0x40 ring_put+0x2/0x40", "drivers/ring/ring.c:101"},
		{"at RIP", "RIP: 0010:ring_put+0x2/0x40", "ring_put+0x2/0x40", "drivers/ring/ring.c:102"},
		{"mm's own bug", "", "kfree+0x1/0x40 move_vma+0x1/0x40 ring_put+0x2/0x40", "mm/mremap.c:100"},
		{"only plumbing", "", "kfree+0x21/0x40 do_syscall_64+0x1/0x40", "mm/slub.c:132"},
		{"another size has no line", "", "ring_put+0x2/0x50 ring_write+0x1/0x40", "drivers/ring/ring.c"},
		{"not the caller of an unknown function", "", "absent+0x2/0x50 ring_write+0x1/0x40", ""},
		{"not the caller of a namesake", "", "show+0x2/0x20 ring_write+0x1/0x40", ""},
		{"not a module's namesake", " ring_put+0x2/0x40 [ring]", "ring_put+0x2/0x40 ring_write+0x1/0x40", ""},
		{"what the kernel says", "kernel BUG at /b/drivers/ring/ring.c:9!", "", "drivers/ring/ring.c:9"},
		{"what another build says", "kernel BUG at drivers/ring/ring.c:9!", "absent+0x1/0x2", "drivers/ring/ring.c"},
		{"not outside the tree", "kernel BUG at ../secret.c:9!", "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			frames := strings.Fields(c.frames)
			x := explainText(t, e, c.header+"\n "+strings.Join(frames, "\n "), frames...)
			if got := location(x.File, x.Line); got != c.want {
				t.Errorf("blamed %q, want %q", got, c.want)
			}
		})
	}
	x, err := e.Explain(finding.Report{Text: "BUG: KCSAN: data-race in ring_put\n", Function: "ring_put"})
	if err != nil || x.File != "drivers/ring/ring.c" || x.Line != 0 || len(x.Maintainers) == 0 {
		t.Errorf("with only a function: %+v, %v", x, err)
	}
}

func explainFrame(t *testing.T, e *Explainer, frame string) Explanation {
	t.Helper()
	return explainText(t, e, " "+frame+"\n", frame)
}

func TestWholeExplanation(t *testing.T) {
	x := explainFrame(t, fakeExplainer(t), "ring_put+0x2/0x40")
	const source = "    96\tline 96\n    97\tline 97\n    98\tline 98\n    99\tline 99\n   100\tline 100\n" +
		"-> 101\tline 101\n   102\tline 102\n   103\tline 103\n   104\tline 104\n"
	if x.Source != source || x.Subsystem != "RING CORE" || len(x.Notes) != 0 || x.Lists[0] != "core@example.org" {
		t.Errorf("got %+v", x)
	}
}

func TestWhatIsMissingIsNoted(t *testing.T) {
	e := fakeExplainer(t)
	for frame, note := range map[string]string{
		"escapes+0x1/0x10":    "not a file of the source tree",
		"linked+0x1/0x10":     "not a file of the source tree",
		"move_vma+0x1/0x40":   "names nobody",
		"ring_write+0x1/0x40": "has no line 100",
	} {
		x := explainFrame(t, e, frame)
		if wantNote(t, x, note); x.Source != "" {
			t.Errorf("%s has the source\n%s", frame, x.Source)
		}
	}
	wantNote(t, explainFrame(t, newExplainer(&kernel.Kernel{Source: t.TempDir()}, functions), "kfree+0x1/0x40"), "MAINTAINERS is not a file")

	x := explainFrame(t, newExplainer(&kernel.Kernel{}, functions), "ring_put+0x2/0x40")
	wantNote(t, x, "source tree was not found")
	if encoded, err := json.Marshal(x); err != nil || x.Line != 101 || strings.Contains(string(encoded), "null") {
		t.Errorf("got %s, %v", encoded, err)
	}
	if _, err := e.Explain(finding.Report{}); err == nil {
		t.Error("an empty report was explained")
	}
}

// compile builds a tree of one function, which is never run, and returns a return address in it.
func compile(t *testing.T, flags ...string) (k *kernel.Kernel, frame string) {
	t.Helper()
	source := t.TempDir()
	kerneltest.Write(t, filepath.Join(source, "init/main.c"), "void start_kernel(void)\n{\n\tasm(\"ud2\");\n}\n")
	cmd := exec.Command("gcc", append(flags, "-O2", "-fcf-protection=none", "-nostdlib", "-static", "-Wl,-e,start_kernel", "-o", "vmlinux", "init/main.c")...)
	cmd.Dir = source
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	k = &kernel.Kernel{Source: source, Vmlinux: filepath.Join(source, "vmlinux")}
	size := uint64(3)
	if table, err := symbols.Open(k.Vmlinux); err == nil {
		size = table.Lookup("start_kernel")[0].Size
	}
	return k, fmt.Sprintf("start_kernel+0x2/%#x", size)
}

func openExplainer(t testing.TB, k *kernel.Kernel) *Explainer {
	t.Helper()
	e, err := Open(k)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestCompiledCode(t *testing.T) {
	k, frame := compile(t, "-g")
	x := explainFrame(t, openExplainer(t, k), frame)
	if x.Report != " "+frame+" init/main.c:3\n" || !strings.Contains(x.Source, "-> 3\t\tasm") || strings.Contains(strings.Join(x.Notes, ""), "newer") {
		t.Errorf("got %+v", x)
	}
	if err := os.Chtimes(filepath.Join(k.Source, "init/main.c"), time.Time{}, time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	wantNote(t, explainFrame(t, openExplainer(t, k), frame), "newer than the kernel")

	for flag, note := range map[string]string{"-g0": "without debug information", "-s": "stripped"} {
		k, frame := compile(t, flag)
		text := "kernel BUG at init/main.c:3!\n " + frame + "\n"
		x := explainText(t, openExplainer(t, k), text, frame)
		if wantNote(t, x, note); x.Report != text || x.Line != 3 || slices.ContainsFunc(x.Notes, func(n string) bool { return strings.Contains(n, "another build") }) {
			t.Errorf("with %s: %+v", flag, x)
		}
	}
	if _, err := Open(&kernel.Kernel{Vmlinux: filepath.Join(t.TempDir(), "absent")}); err == nil {
		t.Error("a kernel with no vmlinux was opened")
	}
}
