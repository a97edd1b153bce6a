package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
)

func TestOpenUsersBuild(t *testing.T) {
	tree, objects := kerneltest.Tree(t), t.TempDir()
	kerneltest.BuildInPlace(t, tree, objects, essentials().String())
	k, err := Open(objects)
	must(t, err)
	if k.Source != tree || k.Objects != objects || k.Image != filepath.Join(objects, bootImage) || k.Release != "6.12.0-tiny" {
		t.Errorf("with O=: got %+v", k)
	}
	advice := strings.Join(k.Advice(), "\n")
	if !strings.Contains(advice, "CONFIG_KASAN is off: ") || strings.Contains(advice, "KCOV") || strings.Contains(advice, "FAILSLAB") {
		t.Errorf("advice:\n%s", advice)
	}

	kerneltest.BuildInPlace(t, tree, ".", essentials().String())
	k, err = Open(tree)
	must(t, err)
	if k.Source != tree || k.Objects != tree || k.Image != filepath.Join(tree, bootImage) || len(k.BuildID) != 40 {
		t.Errorf("in the tree: got %+v", k)
	}
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	tree, dir := kerneltest.Tree(t), t.TempDir()
	check := func(dir string, parts ...string) {
		t.Helper()
		_, err := Open(dir)
		wantError(t, err, true, parts...)
		if errors.Is(err, ErrNotBuilt) != (dir == tree) {
			t.Errorf("ErrNotBuilt is wrong for %v", err)
		}
	}
	check(dir+"/nothing", "no kernel at", "no such file")
	check(tree+"/Makefile", "is a file")
	check(tree, "has not been built")
	check(dir, "holds no vmlinux")

	kerneltest.BuildInPlace(t, tree, dir, merge(essentials(), settings{{"KCOV", "n"}, {"TMPFS", "m"}}).String())
	check(dir, "CONFIG_KCOV=y: coverage", "CONFIG_TMPFS=y: ")
	write(t, dir+"/.config", essentials().String())
	must(t, os.Remove(filepath.Join(dir, bootImage)))
	check(dir, "make bzImage")

	const machineOffset, aarch64 = 18, 183
	vmlinux := []byte(read(t, dir, "vmlinux"))
	vmlinux[machineOffset] = aarch64
	write(t, dir+"/vmlinux", string(vmlinux))
	check(dir, "EM_AARCH64", "x86-64")
	write(t, dir+"/vmlinux", "text")
	check(dir, "not a whole ELF file")
	must(t, os.Remove(dir+"/.config"))
	check(dir, "holds no .config")
}

func FuzzNotes(f *testing.F) {
	f.Add([]byte("\x04\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00GNU\x00\xab\xcd"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\x03\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var notes vmlinuxNotes
		if notes.scan(data); notes.buildID != "" && !strings.Contains(string(data), "GNU") {
			t.Errorf("found the build id %s without its note", notes.buildID)
		}
	})
}
