package kernel

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

var write = kerneltest.Write

// newTree returns a tiny source tree, and gives the test a cache of its own.
func newTree(t *testing.T) string {
	t.Setenv("QUERN_CACHE", t.TempDir())
	return kerneltest.Tree(t)
}

func tarOf(t *testing.T, tree string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "linux.tar.gz")
	if output, err := exec.Command("tar", "-C", filepath.Dir(tree), "-czf", path, filepath.Base(tree)).CombinedOutput(); err != nil {
		t.Fatalf("tar: %v\n%s", err, output)
	}
	return path
}

func tempFile(t *testing.T, name, text string) string {
	return write(t, filepath.Join(t.TempDir(), name), text)
}

func read(t *testing.T, elem ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(elem...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// slabPatch changes the string in mm/slab.c.
func slabPatch(word string) string {
	return "--- a/mm/slab.c\n+++ b/mm/slab.c\n@@ -3,3 +3,3 @@\n int two = 2;\n" +
		"-const char slab[] = \"plain slab\";\n+const char slab[] = \"" + word + " slab\";\n int three = 3;\n"
}

type recorder struct {
	steps, notes    []string
	compiled, total int
}

func (r *recorder) Step(name string)        { r.steps = append(r.steps, name) }
func (r *recorder) Note(text string)        { r.notes = append(r.notes, text) }
func (r *recorder) Advance(done, total int) { r.compiled, r.total = done, total }

func (r *recorder) unpacked() bool {
	return slices.ContainsFunc(r.steps, func(s string) bool { return strings.HasPrefix(s, "Unpacking") })
}

// hit stands for a count of compiled files where no step at all may be taken.
const hit = -1

// mustBuild builds, and checks how many files were compiled and which strings the kernel holds.
func mustBuild(t *testing.T, spec Spec, compiled int, holds ...string) (*Kernel, *recorder) {
	t.Helper()
	r := &recorder{}
	k, err := Build(t.Context(), spec, r)
	must(t, err)
	got := r.compiled
	if r.steps == nil {
		got = hit
	}
	if got != compiled {
		t.Fatalf("compiled %d files, want %d (%d is a cache hit)", got, compiled, hit)
	}
	for _, s := range holds {
		if !strings.Contains(read(t, k.Vmlinux), s) {
			t.Fatalf("vmlinux lacks %q", s)
		}
	}
	return k, r
}

// wantError checks whose fault an error is, and what it says.
func wantError(t *testing.T, err error, usersFault bool, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	if userinput.IsBad(err) != usersFault {
		t.Errorf("the user's fault: %t, want %t: %v", !usersFault, usersFault, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}
