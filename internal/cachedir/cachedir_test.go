package cachedir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPath(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	t.Setenv("XDG_CACHE_HOME", filepath.Join(root, "xdg"))
	for env, want := range map[string]string{
		"":                         "xdg/quern/a/b",
		"relative":                 "relative/a/b",
		filepath.Join(root, "own"): "own/a/b",
	} {
		t.Setenv("QUERN_CACHE", env)
		got, err := Path("a", "b")
		if err != nil || got != filepath.Join(root, want) {
			t.Fatalf("QUERN_CACHE=%q: got %q, %v; want %s", env, got, err, want)
		}
		if info, err := os.Stat(got); err != nil || !info.IsDir() {
			t.Errorf("%s was not created: %v", got, err)
		}
	}
}

func TestPathThatCannotBeMade(t *testing.T) {
	t.Setenv("QUERN_CACHE", os.DevNull)
	if _, err := Path("a"); err == nil || !strings.Contains(err.Error(), "QUERN_CACHE") {
		t.Errorf("got %v, want an error that names QUERN_CACHE", err)
	}
}
