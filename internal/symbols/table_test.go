package symbols_test

import (
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/internal/symbols"
)

// The tests name lines of these files.
var sources = map[string]string{
	"include/linux/poke.h": `extern volatile int cell;
static inline __attribute__((always_inline)) void poke(int v)
{
	asm volatile(".globl mark%=\nmark%=: ud2" : : "r"(v));
}
`,
	"init/main.c": `#include <linux/poke.h>
volatile int cell;
void other(int), both(int);
static inline __attribute__((always_inline)) void middle(int v)
{
	{ volatile int local = v; poke(local); }
}
static __attribute__((noinline)) void twin(void) { cell = 1; }
void start_kernel(int v)
{
	twin();
	middle(v);
	other(v);
}
`,
	"arch/x86/entry/entry_64.S": ".text\nentry:\n\tnop\n\tret\n",
	"fs/other.c": `extern volatile int cell;
static __attribute__((noinline)) void twin(void) { cell = 2; }
void clone(void) asm("twin.isra.0"), cold(void) asm("twin.cold");
void clone(void) { cell = 3; }
void cold(void) { cell = 4; }
inline __attribute__((always_inline)) void both(int v) { cell = v * v; }
extern void both(int);
void other(int v) { twin(); both(v); twin(); }
`,
}

// build compiles the sources in objects, where it names their top as top. Nothing is run.
func build(t *testing.T, compiler, objects, top string, flags ...string) string {
	t.Helper()
	if _, err := exec.LookPath(compiler); err != nil && compiler == "clang" {
		t.Skip("clang is optional, and not installed")
	}
	dir := t.TempDir()
	objects, top = filepath.Join(dir, objects), strings.ReplaceAll(top, "$", dir)
	for name, text := range sources {
		path := filepath.Join(dir, "linux", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644), os.MkdirAll(objects, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	args := []string{"-O2", "-nostdlib", "-static", "-Wl,-e,start_kernel", "-o", "vmlinux", "-I" + top + "include", top + "fs/other.c", top + "init/main.c"}
	for _, flag := range flags {
		args = append(args, strings.ReplaceAll(flag, "$", dir))
	}
	cmd := exec.Command(compiler, args...)
	cmd.Dir = objects
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return filepath.Join(objects, "vmlinux")
}

func open(t testing.TB, vmlinux string) *symbols.Table {
	t.Helper()
	table, err := symbols.Open(vmlinux)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func elfSymbols(t testing.TB, vmlinux string) []elf.Symbol {
	t.Helper()
	f, err := elf.Open(vmlinux)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	all, err := f.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// mark returns the address of the instruction in poke.
func mark(t *testing.T, vmlinux string) uint64 {
	t.Helper()
	all := elfSymbols(t, vmlinux)
	return all[slices.IndexFunc(all, func(s elf.Symbol) bool { return strings.HasPrefix(s.Name, "mark") })].Value
}

var atMark = []symbols.Frame{
	{Function: "poke", File: "include/linux/poke.h", Line: 4, Inlined: true},
	{Function: "middle", File: "init/main.c", Line: 6, Inlined: true},
	{Function: "start_kernel", File: "init/main.c", Line: 12},
}

func TestFramesAreRelativeHoweverTheKernelWasBuilt(t *testing.T) {
	layouts := []struct{ name, objects, top, flag string }{
		{"in the tree", "linux", "", "-g"},
		{"O= beside it", "linux-build", "$/linux/", "-g"},
		{"O= within it, compressed", "linux/out", "../", "-gz"},
		{"O= above it", ".", "$/linux/", "-g"},
		{"mapped", "out", "$/linux/", "-fdebug-prefix-map=$/linux=."},
	}
	for _, compiler := range []string{"gcc", "clang"} {
		for _, version := range []string{"-gdwarf-4", "-gdwarf-5"} {
			for _, l := range layouts {
				t.Run(compiler+version+" "+l.name, func(t *testing.T) {
					if compiler == "clang" && testing.Short() {
						t.Skip("clang is slow to start")
					}
					t.Parallel()
					vmlinux := build(t, compiler, l.objects, l.top, l.flag, version)
					table := open(t, vmlinux)
					if got := table.Frames(mark(t, vmlinux)); !slices.Equal(got, atMark) {
						t.Errorf("got %v, want %v", got, atMark)
					}
					if got := table.Relative("/elsewhere/fs/other.c"); got != "fs/other.c" {
						t.Errorf("the path of a unit became %s", got)
					}
				})
			}
		}
	}
}

// Clang's assembler keeps the real path where the compiler maps it, and gives it in one piece.
func TestAssemblyOfAMappedClangBuild(t *testing.T) {
	table := open(t, build(t, "clang", "out", "$/linux/", "-gdwarf-5", "-fdebug-prefix-map=$/linux=.", "-fdebug-prefix-map=$/out=.", "$/linux/arch/x86/entry/entry_64.S"))
	want := []symbols.Frame{{Function: "entry", File: "arch/x86/entry/entry_64.S", Line: 3}}
	if got := table.Frames(table.Entries("entry")[0]); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEntries(t *testing.T) {
	vmlinux := build(t, "gcc", "linux", "", "-g")
	table := open(t, vmlinux)
	var want []uint64
	for _, s := range elfSymbols(t, vmlinux) {
		if s.Name == "twin" || s.Name == "twin.isra.0" {
			want = append(want, s.Value)
		}
	}
	slices.Sort(want)
	for _, name := range []string{"twin", "twin.isra.0"} {
		if got := table.Entries(name); len(want) != 3 || !slices.Equal(got, want) {
			t.Errorf("%s is entered at %x, want %x", name, got, want)
		}
	}
	if got := table.Lookup("twin"); len(got) != 2 {
		t.Errorf("the symbols named twin are %v", got)
	}
	for name, want := range map[string][]string{"middle": {"start_kernel"}, "both": {"both", "other"}, "absent": nil, "cell": nil, "": nil} {
		var hosts []string
		for _, pc := range table.Entries(name) {
			frames := table.Frames(pc)
			if !slices.ContainsFunc(frames, func(f symbols.Frame) bool { return f.Function == name }) {
				t.Errorf("%s is entered in %v", name, frames)
			}
			hosts = append(hosts, frames[len(frames)-1].Function)
		}
		if slices.Sort(hosts); !slices.Equal(slices.Compact(hosts), want) {
			t.Errorf("%q is entered in %v, want %v", name, hosts, want)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	vmlinux := build(t, "gcc", "linux", "", "-g")
	table, pc := open(t, vmlinux), mark(t, vmlinux)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if got := table.Frames(pc); !slices.Equal(got, atMark) || len(table.Entries("middle")) == 0 {
				t.Errorf("got %v", got)
			}
		})
	}
	group.Wait()
	if err := table.MissingLines(); err != nil {
		t.Error(err)
	}
	for _, pc := range []uint64{0, pc + 1<<20, 1<<64 - 1} {
		if got := table.Frames(pc); got != nil {
			t.Errorf("%#x is in %v", pc, got)
		}
	}
}

func TestNoDebugInfoStillGivesSymbols(t *testing.T) {
	table := open(t, build(t, "gcc", "linux", ""))
	if err := table.MissingLines(); err == nil || !strings.Contains(err.Error(), "CONFIG_DEBUG_INFO") {
		t.Errorf("MissingLines is %v", err)
	}
	entries := table.Entries("other")
	if len(entries) != 1 || !slices.Equal(table.Frames(entries[0]+1), []symbols.Frame{{Function: "other"}}) {
		t.Errorf("other is at %x", entries)
	}
	if got := table.Entries("middle"); got != nil {
		t.Errorf("middle is at %x", got)
	}
}

func TestUnusableFiles(t *testing.T) {
	if _, err := symbols.Open(build(t, "gcc", "linux", "", "-s")); !errors.Is(err, elf.ErrNoSymbols) {
		t.Errorf("a stripped file: %v", err)
	}
	if _, err := symbols.Open("table_test.go"); err == nil || !strings.Contains(err.Error(), "table_test.go") {
		t.Errorf("a text file: %v", err)
	}
}

func TestDamagedDebugInfoStillGivesSymbols(t *testing.T) {
	vmlinux := build(t, "gcc", "linux", "", "-g")
	f, err := elf.Open(vmlinux)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	whole, err := os.ReadFile(vmlinux)
	if err != nil {
		t.Fatal(err)
	}
	pc, damaged := mark(t, vmlinux), vmlinux+".damaged"
	for _, name := range []string{".debug_info", ".debug_abbrev", ".debug_line"} {
		section := f.Section(name)
		for i := uint64(0); i < section.Size; i += 5 {
			data := slices.Clone(whole)
			data[section.Offset+i] ^= 0x55
			if err := os.WriteFile(damaged, data, 0o644); err != nil {
				t.Fatal(err)
			}
			if table := open(t, damaged); len(table.Frames(pc)) == 0 || len(table.Entries("other")) == 0 {
				t.Errorf("no symbols after a change to byte %d of %s", i, name)
			}
		}
	}
}
