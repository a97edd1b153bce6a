package kernel

import (
	"encoding/base64"
	"io"
	"maps"
	"mime/quotedprintable"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
)

func scanTree(t *testing.T, root string) tree {
	files, err := (&scanner{root: root, sourceOnly: true, users: true}).scan(t.Context(), filepath.Join(t.TempDir(), "index"))
	must(t, err)
	return tree{root: root, files: files}
}

func applyText(t *testing.T, base tree, text string) (*patchedTree, error) {
	t.Helper()
	p, err := readPatch(tempFile(t, "fix.patch", text))
	must(t, err)
	return applyPatches(base, []patch{p})
}

// mailsOf returns a patch as mail programs and archives hand it over.
func mailsOf(patch string) map[string]string {
	var quoted strings.Builder
	w := quotedprintable.NewWriter(&quoted)
	if _, err := io.WriteString(w, patch); err != nil || w.Close() != nil {
		panic(err)
	}
	const head = "From mboxrd@z Thu Jan  1 00:00:00 1970\nSubject: [PATCH] mm: paint\n"
	inBase64 := "Content-Transfer-Encoding: BASE64\n\n" + base64.StdEncoding.EncodeToString([]byte(patch)) + "\n"
	inQuotes := "Content-Transfer-Encoding: quoted-printable\n\n" + quoted.String()
	return map[string]string{
		"base64":           head + inBase64,
		"quoted-printable": "Subject: paint\n" + inQuotes,
		"after its cover":  head + "\nOne patch.\n\n" + head + inQuotes,
		"attached": head + "Content-Type: multipart/mixed; boundary=cut\n\n--cut\nContent-Type: text/html\n\n" + patch +
			"\n--cut\nContent-Type: text/x-patch\n" + inBase64 + "\n--cut--\n",
	}
}

func TestPatchFormats(t *testing.T) {
	base := scanTree(t, kerneltest.Tree(t))
	_, hunk, _ := strings.Cut(slabPatch("red"), "b/mm/slab.c\n")
	git := "diff --git a/mm/slab.c b/mm/slab.c\nindex 1111111..2222222 100644\n" + slabPatch("red")
	mail := func(diff string) string {
		return "From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] mm: paint\n\n" +
			"Why.\n---\n mm/slab.c | 2 +-\n 1 file changed\n\n" + diff + "-- \n2.39.5\n\n"
	}
	const when = "\t2024-01-01 10:00:00.000000000 +0000\n"
	formats := map[string]string{
		"git diff":        git,
		"no prefix":       strings.NewReplacer("a/mm", "mm", "b/mm", "mm").Replace(git),
		"format-patch":    mail(git),
		"mailbox":         mail(strings.ReplaceAll(git, "red", "tan")) + mail(strings.ReplaceAll(git, "plain", "tan")),
		"CRLF":            strings.ReplaceAll(mail(git), "\n", "\r\n"),
		"byte-order mark": "\ufeff" + git,
		"no last newline": strings.TrimSuffix(git, "\n"),
		"diff -u":         "--- mm/slab.c.orig" + when + "+++ mm/slab.c" + when + hunk,
		"diff -ru":        "diff -ru old/mm/slab.c new/mm/slab.c\n--- old/mm/slab.c" + when + "+++ new/mm/slab.c" + when + hunk,
		"absolute paths":  "--- /src/old/mm/slab.c\n+++ /src/new/mm/slab.c\n" + hunk,
		"moved up":        strings.ReplaceAll(git, "-3,3 +3,3", "-900,3 +900,3"),
		"moved down":      strings.ReplaceAll(git, "-3,3 +3,3", "-1,3 +1,3"),
	}
	maps.Copy(formats, mailsOf(git))
	for name, text := range formats {
		got, err := applyText(t, base, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if text := string(got.changed["mm/slab.c"]); text != strings.Replace(kerneltest.Slab, "plain", "red", 1) {
			t.Errorf("%s: got\n%s", name, text)
		}
	}
}

func TestPatchMovesFiles(t *testing.T) {
	got, err := applyText(t, scanTree(t, kerneltest.Tree(t)), `diff --git a/mm/slab.c b/mm/slub.c
similarity index 100%
rename from mm/slab.c
rename to mm/slub.c
diff --git a/include/mm.h b/include/mm.h
deleted file mode 100644
--- a/include/mm.h
+++ /dev/null
@@ -1 +0,0 @@
-extern int one;
diff --git a/extra/mm/run b/extra/mm/run
new file mode 100755
--- /dev/null
+++ b/extra/mm/run
@@ -0,0 +1 @@
+true
\ No newline at end of file
diff --git a/README b/README
--- a/README
+++ b/README
@@ -1,0 +2 @@
+More.
`)
	must(t, err)
	if got.has("mm/slab.c") || got.has("include/mm.h") || !got.files["extra/mm/run"].Content.Executable {
		t.Errorf("files: %q", got.files.paths())
	}
	for rel, want := range map[string]string{"mm/slub.c": kerneltest.Slab, "extra/mm/run": "true", "README": "A tiny tree.\nMore.\n"} {
		if string(got.changed[rel]) != want {
			t.Errorf("%s: got %q, want %q", rel, got.changed[rel], want)
		}
	}
}

func TestPatchErrors(t *testing.T) {
	base := scanTree(t, kerneltest.Tree(t))
	create := func(name string) string { return "--- /dev/null\n+++ " + name + "\n@@ -0,0 +1 @@\n+x\n" }
	for want, text := range map[string]string{
		"mm/slab.c: hunk 2, at line 6, does not match": slabPatch("red") + "@@ -6 +6 @@\n-int five;\n+int six;\n",
		"applied already":          slabPatch("red") + slabPatch("red"),
		"mm/slob.c: no such file":  strings.ReplaceAll(slabPatch("red"), "slab.c", "slob.c"),
		"mm/slab.c: the patch cre": create("b/mm/slab.c"),
		"outside the source tree":  create("../../escape"),
		"a symbolic link":          create("b/scripts/include/x.h"),
		"not a directory":          create("b/mm/slab.c/x"),
		"the file holds more":      "--- a/mm/slab.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-/* slab */\n",
	} {
		_, err := applyText(t, base, text)
		wantError(t, err, true, "fix.patch does not apply", want)
	}
}

func TestIgnoreRules(t *testing.T) {
	rules := append(parseIgnoreRules("", "# comment\n*.s\n*.tab.[ch]\n/vmlinux\n/*\n!/debian/\npatches/\n"),
		parseIgnoreRules("lib", "/table.h\ngen/*.c\n!keep.s\n")...)
	for rel, want := range map[string]bool{
		"lib/a.s": true, "lib/a.S": false, "lib/keep.s": false, "lib/x/p.tab.h": true, "lib/vmlinux": false,
		"lib/table.h": true, "lib/x/table.h": false, "lib/gen/a.c": true, "lib/patches": false, "lib/patches/": true,
	} {
		if name, isDir := strings.CutSuffix(rel, "/"); rules.ignores(name, isDir) != want {
			t.Errorf("%s ignored: want %t", rel, want)
		}
	}
	if parseIgnoreRules("", "/*\n!/debian/\n").ignores("mm", true) {
		t.Error("Debian's rule hides the kernel")
	}
}
