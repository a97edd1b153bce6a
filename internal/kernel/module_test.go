package kernel

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestModulesArePublishedUnlessThereAreTooMany(t *testing.T) {
	tree := newTree(t)
	var many strings.Builder
	for i := range MaxModules + 1 {
		fmt.Fprintf(&many, "CONFIG_DRIVER_%d=m\n", i)
	}
	spec := Spec{Source: tree, Kconfigs: []string{tempFile(t, "many.config", many.String())}}
	lean, r := mustBuild(t, spec, 3)
	spec.AllModules = true
	full, _ := mustBuild(t, spec, 0)
	if !strings.Contains(strings.Join(r.notes, "\n"), "--all-modules") || exists(filepath.Join(lean.Dir, "mm/extra.ko")) || read(t, lean.Dir, exportList) != "vmlinux\n" {
		t.Errorf("too many were published, or without a note: %q", r.notes)
	}
	if full.listed(moduleList, "extra") == "" || read(t, full.Dir, "mm/extra.ko")+read(t, full.Dir, "scripts/mod/modpost")+read(t, full.Dir, exportList) != "all\n" {
		t.Error("the modules were not published")
	}
	_, err := lean.Modules(t.Context(), []string{"extra"}, nil)
	wantError(t, err, true, "built without its modules", "--all-modules")
}

func realKernel(t *testing.T) *Kernel {
	if testing.Short() {
		t.Skip("needs a kernel")
	}
	k, err := Build(t.Context(), Spec{}, nil)
	must(t, err)
	return k
}

func driver(t *testing.T, kbuild, name, code string) string {
	dir := filepath.Join(t.TempDir(), "my, driver")
	write(t, filepath.Join(dir, "Makefile"), "obj-m := "+name+".o\n"+kbuild)
	write(t, filepath.Join(dir, name+".c"), "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\n"+code)
	return dir
}

func TestOutOfTreeModules(t *testing.T) {
	k := realKernel(t)
	t.Setenv("QUERN_CACHE", t.TempDir())
	const twice = "int twice(int n);\n"
	lower := driver(t, "", "low-er", twice+"int twice(int n) { return 2 * n; }\nEXPORT_SYMBOL(twice);\n")
	upper := driver(t, "KCOV_INSTRUMENT := n\n", "upper", twice+"int four(void);\nint four(void) { return twice(2); }\n")
	write(t, filepath.Join(lower, "low-er.o"), "left by the user's own build")
	resolve := func(requests ...string) ([]Module, *recorder) {
		t.Helper()
		r := &recorder{}
		modules, err := k.Modules(t.Context(), requests, r)
		must(t, err)
		return modules, r
	}
	built, r := resolve(lower, upper+` a=1 b="x y"`)
	if len(built) != 2 || built[0].Name != "low_er" || built[1].Parameters != `a=1 b="x y"` || built[1].Base != built[0].Base+built[0].Size {
		t.Fatalf("got %+v", built)
	}
	if len(r.notes) != 1 || !strings.Contains(r.notes[0], "module upper has no KCOV") {
		t.Errorf("the notes are %q", r.notes)
	}
	if entries, _ := os.ReadDir(lower); len(entries) != 3 {
		t.Errorf("the source has been written to: %v", entries)
	}
	write(t, filepath.Join(lower, "work/quern.db"), "a campaign")
	if again, r := resolve(Requests(built)...); !slices.Equal(again, built) || r.steps != nil {
		t.Errorf("again, got %+v after %q", again, r.steps)
	}
	if files, _ := resolve(built[1].File, built[0].File); files[0].Name != "low_er" || files[1].BuildID != built[1].BuildID {
		t.Errorf("as files, got %+v", files)
	}
	// Otherwise an edit of a description beside the code would lose a campaign its coverage.
	write(t, filepath.Join(lower, "README"), "words")
	if again, _ := resolve(lower); again[0].File == built[0].File || again[0].BuildID != built[0].BuildID {
		t.Errorf("with another file, got %+v", again)
	}

	whole := read(t, built[0].File)
	older := strings.Replace(whole, "vermagic="+k.Release, "vermagic=5"+k.Release[1:], 1)
	for request, want := range map[string]string{
		built[1].File:                       "module upper needs low-er",
		tempFile(t, "older.ko", older):      "was built for Linux \"5",
		tempFile(t, "cut.ko", whole[:2000]): "is not a whole",
		k.Vmlinux:                           "is not a kernel module",
		"nonesuch":                          "has no module nonesuch",
		"./nonesuch.ko":                     "no module at",
		OwnPrefix + lower:                   "has no module",
		t.TempDir():                         "has no Kbuild or Makefile",
		k.Source:                            "is a whole kernel tree",
		driver(t, "", "bad", "int n = absent;\n"): "my, driver/bad.c:3:9: error",
	} {
		_, err := k.Modules(t.Context(), []string{request}, nil)
		wantError(t, err, true, want)
	}
	if modules, r := resolve("ext4"); len(modules) != 0 || len(r.notes) != 1 || !strings.Contains(r.notes[0], "built into") {
		t.Errorf("for one that is built in, got %v and %q", modules, r.notes)
	}
}

func TestDamagedModulesAreRefusedOrRead(t *testing.T) {
	own, found := realKernel(t).OwnModule("cmac")
	if !found {
		t.Fatal("the kernel has no module cmac")
	}
	whole, path := []byte(read(t, own.File)), filepath.Join(t.TempDir(), "damaged.ko")
	rapid.Check(t, func(t *rapid.T) {
		// The section headers are at the end.
		damaged := bytes.Clone(whole)
		for at, value := range rapid.MapOf(rapid.IntRange(1, 4096), rapid.Byte()).Draw(t, "damage") {
			damaged[len(damaged)-at] = value
		}
		if err := os.WriteFile(path, damaged, 0o644); err != nil {
			t.Fatal(err)
		}
		if m, err := readModule(path); err == nil && (m.Name == "" || m.Size > maxModuleCode) || err != nil && !strings.Contains(err.Error(), path) {
			t.Fatalf("got %+v, %v", m, err)
		}
	})
}
