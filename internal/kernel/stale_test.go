package kernel

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
)

func TestAnEditAfterTheUsersBuildIsNoticed(t *testing.T) {
	tree := kerneltest.Tree(t)
	must(t, os.WriteFile(filepath.Join(tree, "fix.c"), nil, 0o644))
	must(t, exec.Command("git", "-C", tree, "init").Run())
	must(t, exec.Command("git", "-C", tree, "add", "fix.c").Run())
	kerneltest.BuildInPlace(t, tree, ".", essentials().String())
	k, err := Open(tree)
	must(t, err)
	for _, c := range [][2]string{{"generated.c", ""}, {"fix.c", "fix.c"}} {
		path, later := filepath.Join(tree, c[0]), time.Now().Add(time.Minute)
		must(t, os.WriteFile(path, nil, 0o644))
		must(t, os.Chtimes(path, later, later))
		if got := k.EditedSince(t.Context()); got != c[1] {
			t.Errorf("after %s changed: got %q", c[0], got)
		}
	}
}
