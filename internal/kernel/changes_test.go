package kernel

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func changesOf(root string, texts ...string) (map[string]*Change, error) {
	var ps Patches
	for _, text := range texts {
		if err := ps.Parse("fix.patch", []byte(text)); err != nil {
			return nil, err
		}
	}
	return ps.Changes(root)
}

func TestChangesAreFoundWhereTheyAreNow(t *testing.T) {
	root := kerneltest.Tree(t)
	const head = "--- a/mm/slab.c\n+++ b/mm/slab.c\n"
	adds := head + "@@ -1,2 +1,3 @@\n int one = 1;\n+int two = 2;\n const char slab[] = \"plain slab\";\n"
	for name, c := range map[string]struct {
		patch string
		want  Change
	}{
		"moved":          {adds, Change{Added: []int{3}}},
		"spaces mangled": {strings.ReplaceAll(adds, " = ", "\t=\u00a0"), Change{Added: []int{3}}},
		"with a manual":  {adds + "--- a/Documentation/mm.rst\n+++ b/Documentation/mm.rst\n@@ -1 +1 @@\n-a\n+b\n", Change{Added: []int{3}}},
		"a removal":      {head + "@@ -5,3 +5,2 @@\n int three = 3;\n-int pi;\n int four = 4;\n", Change{Gaps: []int{6}}},
		"renamed later": {strings.ReplaceAll(adds, "slab.c", "slob.c") + "diff --git a/mm/slob.c b/mm/slab.c\nsimilarity index 100%\nrename from mm/slob.c\nrename to mm/slab.c\n",
			Change{Added: []int{3}}},
	} {
		if got, err := changesOf(root, c.patch); err != nil || !reflect.DeepEqual(got, map[string]*Change{"mm/slab.c": &c.want}) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	for patch, want := range map[string]string{
		slabPatch("red"):                                          "mm/slab.c: hunk 1, at line 3, is not there.\nThe patch seems not to be applied",
		strings.ReplaceAll(adds, "one", "uno"):                    "mm/slab.c: hunk 1, at line 1, does not match",
		strings.ReplaceAll(adds, "slab.c", "slub.c"):              "mm/slub.c: no such file",
		strings.ReplaceAll(adds, "mm/", "../../"):                 "outside the source tree",
		"--- /dev/null\n+++ b/mm/new.c\n@@ -0,0 +1 @@\n+int x;\n": "seems not to be applied",
	} {
		if _, err := changesOf(root, patch); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "fix.patch") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASeriesChangesTheLinesThatItLeaves(t *testing.T) {
	root := kerneltest.Tree(t)
	rapid.Check(t, func(rt *rapid.T) {
		lines, serial := []string{"old 1\n", "old 2\n", "old 3\n", "old 4\n", "old 5\n"}, 0
		var series []string
		for range rapid.IntRange(1, 6).Draw(rt, "patches") {
			at := rapid.IntRange(1, len(lines)-1).Draw(rt, "at")
			removed := lines[at:rapid.IntRange(at, len(lines)-1).Draw(rt, "end")]
			hunk, added := " "+lines[at-1], make([]string, rapid.IntRange(1-min(len(removed), 1), 3).Draw(rt, "added"))
			for _, line := range removed {
				hunk += "-" + line
			}
			for i := range added {
				serial++
				added[i] = fmt.Sprintln("new", serial)
				hunk += "+" + added[i]
			}
			series = append(series, fmt.Sprintf("--- a/mm/slab.c\n+++ b/mm/slab.c\n@@ -%d,%d +%[1]d,%[3]d @@\n%s %s", at, len(removed)+2, len(added)+2, hunk, lines[at+len(removed)]))
			lines = slices.Concat(lines[:at], added, lines[at+len(removed):])
		}
		kerneltest.Write(t, filepath.Join(root, "mm/slab.c"), strings.Join(lines, ""))
		var got, want []int
		for i, line := range lines {
			if strings.HasPrefix(line, "new") {
				want = append(want, i+1)
			}
		}
		changes, err := changesOf(root, series...)
		if c := changes["mm/slab.c"]; c != nil {
			got = slices.Sorted(slices.Values(c.Added))
		}
		if err != nil || !slices.Equal(got, want) {
			rt.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func FuzzPatches(f *testing.F) {
	root := kerneltest.Tree(f)
	f.Add(slabPatch("plain"))
	for _, mail := range mailsOf(slabPatch("red")) {
		f.Add(mail)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := changesOf(root, text); err != nil && !userinput.IsBad(err) {
			t.Error(err)
		}
	})
}
