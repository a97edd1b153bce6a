package kernel

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
)

func TestBuildPublishes(t *testing.T) {
	spec := Spec{Source: newTree(t), Lockdep: true}
	t.Setenv("MAKEFLAGS", "-n") // as under an outer make; it must not reach ours
	k, r := mustBuild(t, spec, 3)
	if r.total != 3+linkObjects {
		t.Errorf("estimated %d files, want %d", r.total, 3+linkObjects)
	}
	if k.Release != "6.12.0-tiny" || len(k.BuildID) != 40 || k.Image != filepath.Join(k.Dir, "bzImage") {
		t.Errorf("got %q, %q, %q", k.Release, k.BuildID, k.Image)
	}
	for option, want := range map[string]bool{"TINY": true, "KCOV": true, "KASAN": true, "PROVE_LOCKING": true, "DEBUG_KMEMLEAK": false} {
		if k.Config.Has(option) != want {
			t.Errorf("CONFIG_%s: want %t", option, want)
		}
	}
	if len(k.Advice()) > 1 { // DEBUG_INFO is selected by a Kconfig that this tree lacks
		t.Errorf("advice for the profile itself: %q", k.Advice())
	}
	read(t, k.Objects, "include/generated/autoconf.h")
	read(t, k.Source, "scripts/include/mm.h")
	if strings.Contains(read(t, k.Vmlinux), os.Getenv("QUERN_CACHE")) {
		t.Error("the debug information names the cache")
	}
	if again, _ := mustBuild(t, spec, hit); again.Dir != k.Dir {
		t.Errorf("found %s, want %s", again.Dir, k.Dir)
	}
	must(t, os.Truncate(k.Vmlinux, 10))
	mustBuild(t, spec, 0, "plain slab")
}

func TestPatchesRebuildWhatTheyTouch(t *testing.T) {
	for _, kind := range []string{"tree", "tarball"} {
		t.Run(kind, func(t *testing.T) {
			source := newTree(t)
			if kind == "tarball" {
				source = tarOf(t, source)
			}
			with := func(patches ...string) Spec {
				spec := Spec{Source: source}
				for _, p := range patches {
					spec.Patches = append(spec.Patches, tempFile(t, "fix.patch", p))
				}
				return spec
			}
			added := "--- /dev/null\n+++ b/mm/new.c\n@@ -0,0 +1 @@\n+const char added[] = \"added file\";\n"
			plain, _ := mustBuild(t, with(), 3, "plain slab")
			red, r := mustBuild(t, with(slabPatch("red")), 1, "red slab")
			if r.unpacked() || r.total != 1+linkObjects {
				t.Errorf("steps %q, estimate %d", r.steps, r.total)
			}
			mustBuild(t, with(slabPatch("tan")), 1, "tan slab")
			mustBuild(t, with(slabPatch("tan"), added), 1, "tan slab", "added file")
			mustBuild(t, with(added), 1, "plain slab", "added file")
			blue, _ := mustBuild(t, with(slabPatch("blue")), 1, "blue slab")
			mustBuild(t, with(), hit, "plain slab")
			mustBuild(t, with(slabPatch("red")), hit, "red slab")

			if read(t, plain.Source, "mm/slab.c") != kerneltest.Slab || !strings.Contains(read(t, red.Source, "mm/slab.c"), "red slab") {
				t.Error("a later build changed a published source")
			}
			if exists(filepath.Join(blue.Source, "mm/new.c")) {
				t.Error("a file outlived the patch that added it")
			}
			if read(t, red.Dir, "patches/01-fix.patch") != slabPatch("red") || red.BuildID == plain.BuildID {
				t.Error("the patched kernel lacks its patch or its own build id")
			}
		})
	}
}

func TestEditsRebuildWhatTheyTouch(t *testing.T) {
	spec := Spec{Source: newTree(t)}
	page := filepath.Join(spec.Source, "mm/page.c")
	mustBuild(t, spec, 3)

	// The same size and an older time, as a restored backup has.
	write(t, page, "const char page[] = \"other page\";\n")
	must(t, os.Chtimes(page, time.Time{}, time.Now().Add(-time.Hour)))
	mustBuild(t, spec, 1, "other page")

	must(t, os.Chtimes(page, time.Time{}, time.Now()))
	for _, clutter := range []string{"workdir/quern.db", "crash.log", "mm/.page.c.swp", ".git/index"} {
		write(t, filepath.Join(spec.Source, clutter), "clutter")
	}
	mustBuild(t, spec, hit)

	outside := tempFile(t, "driver.c", "const char driver[] = \"linked driver\";\n")
	must(t, os.Symlink(outside, filepath.Join(spec.Source, "mm/driver.c")))
	mustBuild(t, spec, 1, "linked driver")
	write(t, outside, "const char driver[] = \"edited driver\";\n")
	mustBuild(t, spec, 1, "edited driver")

	write(t, filepath.Join(spec.Source, "Kconfig"), "CONFIG_LKDTM\n")
	if k, _ := mustBuild(t, spec, 0); k.Config.Has("LKDTM") {
		t.Error("an edited Kconfig did not configure the kernel again")
	}
}

func TestEditOfPublishedSourceDoesNotSpread(t *testing.T) {
	spec := Spec{Source: tarOf(t, newTree(t))}
	k, _ := mustBuild(t, spec, 3)
	write(t, filepath.Join(k.Source, "mm/page.c"), "const char page[] = \"scribbled page\";\n")
	spec.Patches = []string{tempFile(t, "fix.patch", slabPatch("red"))}
	mustBuild(t, spec, 2, "red slab", "plain page")
}

func TestTreeIsNotWritten(t *testing.T) {
	tree := newTree(t)
	kerneltest.BuildInPlace(t, tree, ".", "CONFIG_64BIT=y\n")
	write(t, filepath.Join(tree, ".git/HEAD"), "ref: refs/heads/master\n")
	snapshot := func() (all []string) {
		must(t, filepath.Walk(tree, func(path string, info fs.FileInfo, err error) error {
			stat := info.Sys().(*syscall.Stat_t)
			all = append(all, fmt.Sprint(path, stat.Size, stat.Nlink, stat.Mtim, stat.Ctim))
			return err
		}))
		return all
	}
	before := snapshot()
	mustBuild(t, Spec{Source: tree, Patches: []string{tempFile(t, "fix.patch", slabPatch("red"))}}, 3, "red slab")
	if after := snapshot(); !slices.Equal(before, after) {
		t.Errorf("the tree changed from\n%q to\n%q", before, after)
	}
}

func TestKconfig(t *testing.T) {
	tree := newTree(t)
	fragment := tempFile(t, "a.config", "\ufeffCONFIG_IP_SCTP=y\r\nCONFIG_UNKNOWN=y\r\n# CONFIG_KASAN is not set\r\n")
	for _, compiled := range []int{3, hit} {
		k, r := mustBuild(t, Spec{Source: tree, Kconfigs: []string{fragment}}, compiled)
		if !k.Config.Has("IP_SCTP") || !k.Config.Has("EXT4_FS") || k.Config.Has("KASAN") {
			t.Errorf("the fragment was not merged over the profile: %v", k.Config)
		}
		if len(r.notes) != 1 || !strings.Contains(r.notes[0], "CONFIG_UNKNOWN=y") {
			t.Errorf("notes %q, want one on CONFIG_UNKNOWN", r.notes)
		}
	}
	whole := tempFile(t, ".config", "CONFIG_GCC_VERSION=120200\nCONFIG_X86=y\nCONFIG_XFS_FS=y\n# CONFIG_KCOV is not set\n")
	k, _ := mustBuild(t, Spec{Source: tree, Kconfigs: []string{whole}, Kmemleak: true}, 3)
	for option, want := range map[string]bool{"XFS_FS": true, "KCOV": true, "KASAN": true, "DEBUG_KMEMLEAK": true, "EXT4_FS": false, "TINY": false} {
		if k.Config.Has(option) != want {
			t.Errorf("CONFIG_%s: want %t", option, want)
		}
	}
}

func TestBuildRejectsBadInput(t *testing.T) {
	tree := newTree(t)
	file := func(text string) []string { return []string{tempFile(t, "input", text)} }
	whole := file("CONFIG_GCC_VERSION=1\nCONFIG_X86=y\n")
	for want, spec := range map[string]Spec{
		"no kernel source at":        {Source: tree + "/nothing"},
		"not a tarball or the top":   {Source: tree + "/mm"},
		"not look like a tar":        {Source: tree + "/Makefile"},
		"holds no kernel source":     {Source: tarOf(t, tree+"/mm")},
		`unknown profile "fast"`:     {Source: tree, Profile: "fast"},
		"-1 jobs":                    {Source: tree, Jobs: -1},
		`no compiler "tcc9"`:         {Source: tree, Compiler: "tcc9"},
		"not a gcc or clang":         {Source: tree, Compiler: "true"},
		"input:2: want CONFIG_":      {Source: tree, Kconfigs: file("CONFIG_A=y\nKASAN=y\n")},
		"sets no option":             {Source: tree, Kconfigs: file("")},
		"another architecture":       {Source: tree, Kconfigs: file("CONFIG_GCC_VERSION=1\nCONFIG_ARM64=y\n")},
		"second whole":               {Source: tree, Kconfigs: slices.Concat(whole, whole)},
		"CONFIG_KCOV=y: coverage":    {Source: tree, Kconfigs: file("CONFIG_KCOV=n\n")},
		"no such file":               {Source: tree, Patches: []string{tree + "/nothing"}},
		"holds no changes":           {Source: tree, Patches: file("hello\n")},
		"not a well-formed patch":    {Source: tree, Patches: file("--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n x\n")},
		"input does not apply: mm/s": {Source: tree, Patches: file(slabPatch("red") + slabPatch("tan"))},
	} {
		_, err := Build(t.Context(), spec, nil)
		wantError(t, err, true, want)
	}
}

func TestCompileErrorIsShownAndForgotten(t *testing.T) {
	spec := Spec{Source: newTree(t)}
	mustBuild(t, spec, 3)
	spec.Patches = []string{tempFile(t, "bad.patch", slabPatch(`" oops "`))}
	_, err := Build(t.Context(), spec, nil)
	wantError(t, err, true, "\n  mm/slab.c:4:", "error: ", "oops")
	if _, log, _ := strings.Cut(err.Error(), "The whole log is "); !strings.Contains(read(t, log), "oops") {
		t.Errorf("%s lacks the error", log)
	}
	spec.Patches = []string{tempFile(t, "good.patch", slabPatch("red"))}
	mustBuild(t, spec, 1, "red slab")
}

func TestFaultsOfTheMachine(t *testing.T) {
	spec := Spec{Source: newTree(t)}
	for hook, want := range map[string]string{
		"echo x | cat > /dev/full": "The disk is full",
		"no-such-tool":             "install the package no-such-tool",
		"kill -KILL $$":            "killed",
	} {
		write(t, filepath.Join(spec.Source, "scripts/hook"), hook)
		_, err := Build(t.Context(), spec, nil)
		wantError(t, err, false, want)
	}

	bin := t.TempDir()
	for _, name := range []string{"make", "ld", "bc", "tar", "gzip", "lz4"} {
		path, err := exec.LookPath(name)
		must(t, err)
		must(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	t.Setenv("PATH", bin)
	_, err := Build(t.Context(), spec, nil)
	wantError(t, err, false, "packages: gcc flex bison xz-utils")
}

func TestConcurrentBuildsCompileOnce(t *testing.T) {
	spec := Spec{Source: tarOf(t, newTree(t))}
	var group errgroup.Group
	var records [3]recorder
	for i := range records {
		group.Go(func() error {
			_, err := Build(t.Context(), spec, &records[i])
			return err
		})
	}
	must(t, group.Wait())
	if sum := records[0].compiled + records[1].compiled + records[2].compiled; sum != 3 {
		t.Errorf("compiled %d files, want 3", sum)
	}
}

func TestPruneKeepsRecentAndOpenKernels(t *testing.T) {
	spec := Spec{Source: newTree(t)}
	defer func(s shelf) { kernelShelf = s }(kernelShelf)
	kernelShelf.keep = 1
	inUse, _ := mustBuild(t, spec, 3)
	spec.Patches = []string{tempFile(t, "fix.patch", slabPatch("red"))}
	closed, _ := mustBuild(t, spec, 1)
	must(t, closed.pinned.Close())
	spec.Patches = []string{tempFile(t, "fix.patch", slabPatch("tan"))}
	newest, _ := mustBuild(t, spec, 1)
	if !exists(inUse.Vmlinux) || exists(closed.Dir) || !exists(newest.Vmlinux) {
		t.Errorf("kept: in use %t, closed %t, newest %t", exists(inUse.Vmlinux), exists(closed.Dir), exists(newest.Vmlinux))
	}
	must(t, inUse.pinned.Close())
}

func TestDistroSource(t *testing.T) {
	dir := t.TempDir()
	_, err := distroSourceIn(dir)
	wantError(t, err, false, "linux-source-6.12")
	for _, c := range []struct{ add, want string }{
		{"6.8.0.tar.bz2", "6.8.0.tar.bz2"},
		{"6.16.tar.xz", "6.16.tar.xz"},
		{"6.1.tar.xz", "6.16.tar.xz"},
		{"6.12.tar.xz", "6.12.tar.xz"},
	} {
		write(t, filepath.Join(dir, "linux-source-"+c.add), "")
		if got, err := distroSourceIn(dir); err != nil || filepath.Base(got) != "linux-source-"+c.want {
			t.Errorf("after adding %s: got %s, %v; want %s", c.add, got, err, c.want)
		}
	}
}
