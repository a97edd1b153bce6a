package explain

import (
	"net/mail"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const maintainersText = `List of maintainers
===================

	M: *Mail* patches to: FullName <address@domain>
	F: *Files* and directories wildcard patterns.

ALL DRIVERS
M:	Drivers Role <drivers@example.org>
M:	Ring Role <ring-at-work@example.org>
L:	drivers@lists.example.org (moderated for non-subscribers)
L:	closed@example.org (subscribers-only)
F:	drivers/
X:	drivers/staging/

RING
M:	Ring Role <ring@example.org>
# A comment does not end a section.
R:	"Review, Rôle" <review@example.org> (reads only)
M:	not an address
L:	ring@lists.example.org
F:	drivers/ring
F:	include/linux/ring?.[ch]
N:	(^|/) ringbuf

RING CORE
M:	core-role@example.org
L:	core@example.org
L:	RING@lists.example.org
F:	drivers/ring/ring*

WIDE
F:	net/
F:	net/narrow/

NARROW
F:	net/narrow/

TOP OF FS
M:	Files Role <files@example.org>
F:	fs/*
F:	tools/**/fs.c

THE REST
M:	Last Role <last@example.org>
L:	all@example.org
S:	Buried alive in reporters
F:	*
F:	*/
`

func isRingDir(name string) bool { return name == "drivers/ring" }

func TestSectionsFor(t *testing.T) {
	for _, text := range []string{maintainersText, strings.ReplaceAll(maintainersText, "\n", "\r\n")} {
		all := parseMaintainers(text)
		for file, want := range map[string]string{
			"drivers/ring/ring.c":       "RING CORE, RING, ALL DRIVERS, THE REST",
			"drivers/ring/ring/deep.c":  "RING, ALL DRIVERS, THE REST",
			"drivers/ring.c":            "ALL DRIVERS, THE REST",
			"drivers/staging/a.c":       "THE REST",
			"include/linux/ring2.h":     "RING, THE REST",
			"include/linux/ring22.h":    "THE REST",
			"kernel/bpf/ringbuf.c":      "RING, THE REST",
			"drivers/other/ringbuf.c":   "ALL DRIVERS, RING, THE REST",
			"fs/open.c":                 "TOP OF FS, THE REST",
			"fs/ext4/inode.c":           "THE REST",
			"tools/testing/a/b/fs.c":    "TOP OF FS, THE REST",
			"net/narrow/a.c":            "NARROW, WIDE, THE REST",
			"Makefile":                  "THE REST",
			"include/linux/ring2xh/a.c": "THE REST",
		} {
			var names []string
			for _, s := range sectionsFor(all, file, isRingDir) {
				names = append(names, s.name)
			}
			if got := strings.Join(names, ", "); got != want {
				t.Errorf("%s is in %s, want %s", file, got, want)
			}
		}
	}
}

func TestRecipients(t *testing.T) {
	people, lists := recipients(sectionsFor(parseMaintainers(maintainersText), "drivers/ring/ring.c", isRingDir))
	wantPeople := []string{"core-role@example.org", "Ring Role <ring@example.org>", `"Review, Rôle" <review@example.org>`, "Drivers Role <drivers@example.org>"}
	wantLists := []string{"core@example.org", "RING@lists.example.org", "drivers@lists.example.org", "all@example.org"}
	if !slices.Equal(people, wantPeople) || !slices.Equal(lists, wantLists) {
		t.Errorf("got %q and %q", people, lists)
	}
}

// checkRecipients checks that whatever MAINTAINERS holds gives distinct addresses that a mail can carry.
func checkRecipients(t rapid.TB, text, file string) {
	people, lists := recipients(sectionsFor(parseMaintainers(text), file, isRingDir))
	all := slices.Concat(people, lists)
	if len(all) == 0 {
		return
	}
	message, err := mail.ReadMessage(strings.NewReader("To: " + addressList(all) + "\n\n"))
	if err != nil {
		t.Fatalf("%q: %v", all, err)
	}
	parsed, err := message.Header.AddressList("To")
	if err != nil || len(parsed) != len(all) || len(message.Header) != 1 {
		t.Fatalf("%q became %q: %v", all, message.Header, err)
	}
	seen := map[string]bool{}
	for _, a := range parsed {
		if seen[a.Address] || !strings.Contains(text, a.Address) {
			t.Fatalf("%s is repeated or made up", a.Address)
		}
		seen[a.Address] = true
	}
}

func TestMaintainersProperties(t *testing.T) {
	line := rapid.OneOf(
		rapid.SampledFrom(strings.Split(maintainersText, "\n")),
		rapid.StringMatching(`[MRL]:\t[a-zé",.()\\=?\r ]{0,12}<[a-c.]{1,3}@example\.org>`),
		rapid.StringMatching(`[FXN]:\t[a-z*?\[\]()/\\]{0,8}`),
	)
	rapid.Check(t, func(t *rapid.T) {
		text := "ANY\nF:\t*/\n" + strings.Join(rapid.SliceOfN(line, 0, 40).Draw(t, "lines"), "\n")
		checkRecipients(t, text, "drivers/ring/ring.c")
	})
}

func TestExclusionAlwaysWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.StringMatching(`([a-c]{1,2}/){1,3}[a-c]{1,2}\.c`).Draw(t, "file")
		dir, _, _ := strings.Cut(file, "/")
		patterns := rapid.SampledFrom([]string{file, dir + "/", strings.TrimSuffix(file, "c") + "?", strings.TrimSuffix(file, ".c") + "*"})
		text := "ONE\nF:\t" + patterns.Draw(t, "included") + "\n"
		excluding := text + "X:\t" + patterns.Draw(t, "excluded") + "\n"
		if len(sectionsFor(parseMaintainers(text), file, isRingDir)) != 1 || len(sectionsFor(parseMaintainers(excluding), file, isRingDir)) != 0 {
			t.Fatalf("%s in\n%s", file, excluding)
		}
	})
}

func FuzzMaintainers(f *testing.F) {
	f.Add(maintainersText, "drivers/ring/ring.c")
	f.Add("A\nM: é (b) <a@example.org>\nN: a\n", "a")
	f.Fuzz(func(t *testing.T, text, file string) { checkRecipients(t, text, file) })
}
