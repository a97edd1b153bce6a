package target

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

const mine = "extends = \"tmpfs\"\ntrace = [\"fs/namei.c\"]\ncalls = [\"getcwd\"]\nsetups = ['''\ngetpid()\n''']\n"

func file(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestListsAndExtension(t *testing.T) {
	set, err := Load(" xfs, tty,,xfs", file(t, "mine.toml", mine))
	if err != nil || set.String() != "xfs,tty,mine" || len(set.Volumes()) != 1 {
		t.Fatalf("got %v, %v", set, err)
	}
	if m := set.Named("mine"); !slices.Contains(m.Trace, "mm/shmem.c") || !slices.Contains(m.Trace, "fs/stat.c") || !slices.Equal(m.Own, []string{"fs/namei.c"}) {
		t.Errorf("got %+v", m)
	}
	if spec := set.Spec(kernel.Spec{}); spec.Profile != kernel.RaceProfile || !slices.Contains(spec.Options, "CONFIG_XFS_FS=y") || !slices.Contains(spec.Traced, "fs/xfs/") {
		t.Errorf("got %+v", spec)
	}
	if set, err := Load(); err != nil || set.String() != Default {
		t.Errorf("got %v, %v", set, err)
	}
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	clean, _ := Load(file(t, "mine.toml", mine))
	saved, err := Load(file(t, "mine.toml", "\ufeff\r\n"+strings.ReplaceAll(mine, "\n", "\r\n")))
	if err != nil || !reflect.DeepEqual(saved[0].Trace, clean[0].Trace) || len(saved[0].Setups) != len(clean[0].Setups) {
		t.Errorf("got %+v, %v", saved, err)
	}
}

func TestBadTargetsAreNamed(t *testing.T) {
	const good = "trace = [\"fs/\"]\ncalls = [\"read\"]\n"
	for want, item := range map[string]string{
		`no target "ttty"; give a FILE.toml of your own, or one of: bluetooth, btrfs`: "ttty",
		"the list of targets is empty":       ",",
		"missing.toml":                       "missing.toml",
		`a.toml:3:1: unknown key "traces"`:   file(t, "a.toml", good+"traces = []"),
		"b.toml: it traces nothing":          file(t, "b.toml", ""),
		`c.toml: trace: "fs/$(shell id)/"`:   file(t, "c.toml", strings.Replace(good, "fs/", "fs/$(shell id)/", 1)),
		`d.toml: trace: "../fs/"`:            file(t, "d.toml", strings.Replace(good, "fs/", "../fs/", 1)),
		`e.toml: options: "XFS_FS"`:          file(t, "e.toml", good+`options = ["XFS_FS"]`),
		`f.toml: extends: "f.toml" is not`:   file(t, "f.toml", good+`extends = "f.toml"`),
		"g.toml: volume: a volume has 1 to":  file(t, "g.toml", good+"[volume]\ntype = \"xfs\""),
		"takes up to 32 letters":             file(t, "a b.toml", good),
		"are both named tty":                 "tty," + file(t, "tty.toml", good),
		"want different volumes at /mnt/xfs": "xfs," + file(t, "h.toml", good+"[volume]\ntype = \"xfs\"\nsize_mb = 400"),
	} {
		if _, err := Load(item); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// parseAny fails if a target that is accepted has a path that make could read as more than a name.
func parseAny(t rapid.TB, text string) {
	parsed, err := Parse("any.toml", []byte(text))
	if err == nil && slices.ContainsFunc(parsed.Trace, func(path string) bool { return !filepath.IsLocal(path) || strings.ContainsAny(path, "$(), %\n") }) {
		t.Fatalf("got %q", parsed.Trace)
	}
}

func TestNoPathReachesMakeAsCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parseAny(t, "calls = ['read']\ntrace = ['"+rapid.StringMatching(`([a-c.$(),% ]{0,3}/){1,3}(a\.c)?`).Draw(t, "path")+"']")
	})
}

func FuzzParse(f *testing.F) {
	f.Add(mine)
	f.Fuzz(func(t *testing.T, text string) { parseAny(t, text) })
}
