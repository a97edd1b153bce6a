package focus

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// The tests name lines of it.
const door = `#include "../include/knob.h"
volatile int cell;
void note(int, int);

/* Called by name. } */
__attribute__((noinline)) static void open_door(int code)
{
	note(1, 1);
	if (code == 42) {
		note(2,
		     2);
		turn();
	}
#ifdef CONFIG_ALARM
	note(3, 3);
#endif
	if (0) {
		note(4, 4);
	}
	note(5, 5);
}

int knock(int code)
{
	int unused;

	if (cell) {
		note(6, 6);
		open_door(code);
	}
	return cell;
}

#ifdef CONFIG_ALARM
void alarm(void)
{
	cell = 7;
}
#endif

void by_pointer(void)
{
	note(8, 8);
}

__attribute__((section(".init.text"))) void at_boot(void)
{
	note(9, 9);
}

__attribute__((section(".exit.text"))) void at_last(void)
{
	note(10, 10);
}
`

func run(t *testing.T, dir string, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}

func compile(t *testing.T, dir string, args ...string) {
	t.Helper()
	run(t, dir, append([]string{"gcc", "-O2", "-mcmodel=kernel", "-fno-pie", "-no-pie", "-fcf-protection", "-nostdlib"}, args...)...)
}

// build compiles a tree as a kernel is compiled. Nothing is run.
func build(t *testing.T, debug string) *kernel.Kernel {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"Makefile": "", "Kconfig": "", "fs/door.c": door, "drivers/unbuilt.c": "int probe(void)\n{\n\treturn 1;\n}\n",
		"include/knob.h": "extern volatile int cell;\nstatic inline __attribute__((always_inline)) void turn(void)\n{\n\tcell = 9;\n}\n",
		"init/main.c":    "extern volatile int cell;\nvoid __sanitizer_cov_trace_pc(void) {}\nvoid note(int a, int b)\n{\n\tcell = a + b;\n}\n",
	} {
		kerneltest.Write(t, filepath.Join(dir, name), text)
	}
	compile(t, dir, debug, "-c", "-fsanitize-coverage=trace-pc", "fs/door.c")
	compile(t, dir, debug, "-static", "-Wl,-e,knock,-Ttext-segment=0xffffffff81000000", "-o", "vmlinux", "door.o", "init/main.c")
	return &kernel.Kernel{Dir: dir, Source: dir, Vmlinux: filepath.Join(dir, "vmlinux")}
}

type fixture struct {
	*testing.T
	*Source
}

func newFixture(t *testing.T, k *kernel.Kernel, modules ...kernel.Module) fixture {
	s, err := Open(k, modules)
	if err != nil {
		t.Fatal(err)
	}
	return fixture{t, s}
}

func (f fixture) try(names ...string) (*Map, error) {
	r, err := Parse(f.Context(), names, f.kernel.Source)
	if err != nil {
		return nil, err
	}
	return f.Resolve(r)
}

func (f fixture) resolve(names ...string) *Map {
	f.Helper()
	m, err := f.try(names...)
	if err != nil {
		f.Fatal(err)
	}
	return m
}

func (f fixture) block(line int) cover.Block {
	return f.resolve(fmt.Sprint("fs/door.c:", line)).blocks[0]
}

// verdicts spells the lines that have each, when some blocks have run.
func verdicts(m *Map, ran ...cover.Block) string {
	hits, lines := cover.Hits{}, map[Verdict][]int{}
	for _, b := range ran {
		hits[b]++
	}
	for _, l := range m.Judge(cover.NewCensus(hits, nil)).Lines {
		lines[l.Verdict] = append(lines[l.Verdict], l.Line)
	}
	return strings.TrimSuffix(strings.TrimPrefix(fmt.Sprint(lines), "map["), "]")
}

func TestEachLineGetsItsVerdict(t *testing.T) {
	f := newFixture(t, build(t, "-g"))
	for _, c := range []struct {
		names []string
		ran   []cover.Block
		want  string
	}{
		{[]string{"fs/door.c:5-21"}, []cover.Block{f.block(8), f.block(20)},
			"no code:[5 7 13 14 16 17 19 21] not compiled in:[15 18] not reached:[10 11 12] reached:[6 8 9 20]"},
		{[]string{"fs/door.c:10-11"}, []cover.Block{f.block(10)}, "reached:[10 11]"},
		{[]string{"fs/door.c:25-43"}, nil, "no code:[25 26 30 32 33 34 36 38 39 40 42] not compiled in:[35 37] not reached:[27 28 29 31 41 43]"},
		{[]string{"by_pointer"}, nil, "not reached:[41 43]"},
		{[]string{"fs/door.c:43-53"}, nil, "no code:[44 45 47 49 50 52] not instrumented:[46 48 51 53] not reached:[43]"},
		{[]string{"turn()"}, []cover.Block{f.block(10)}, "reached:[2 4]"},
		{[]string{"include", filepath.Join(f.kernel.Source, "include/knob.h")}, nil, "not reached:[2 4]"},
	} {
		if got := verdicts(f.resolve(c.names...), c.ran...); got != c.want {
			t.Errorf("%v: got %s\nwant %s", c.names, got, c.want)
		}
	}
	if got := f.Place(f.block(10)); got != (Place{"fs/door.c", 10, "open_door"}) {
		t.Errorf("its block is at %+v", got)
	}
}

func TestABranchWithNoBlockIsNeverCalledReached(t *testing.T) {
	k := build(t, "-g")
	kerneltest.Write(t, filepath.Join(k.Source, "fs/door.c"), `void note(int, int); volatile int cell;
int knock(int code)
{
	int err = 0;

	note(1, 1);
	asm goto("test %0, %0; jz %l1" : : "r"(code) : : fail);
	note(2, 2);
out:
	note(3, 3);
	return err;
fail:
	err = -22;
	goto out;
}
`)
	compile(t, k.Source, "-g", "-S", "-fsanitize-coverage=trace-pc", "fs/door.c")
	// Where the compiler has given the branch a block, it is taken away.
	run(t, k.Source, "sed", "-i", `/\.loc 1 1[34] /,/jmp/{/__sanitizer_cov_trace_pc/d}`, "door.s")
	compile(t, k.Source, "-g", "-static", "-Wl,-e,knock,-Ttext-segment=0xffffffff81000000", "-o", "vmlinux", "door.s", "init/main.c")
	f := newFixture(t, k)
	m := f.resolve("fs/door.c:13")
	if none, all := verdicts(m), verdicts(m, f.resolve("knock").blocks...); none != "not reached:[13]" || all != "not instrumented:[13]" {
		t.Errorf("got %s if nothing ran, and %s if every block did", none, all)
	}
}

func TestAFocusOnNothingSaysWhy(t *testing.T) {
	f := newFixture(t, build(t, "-g"))
	for name, want := range map[string]string{
		"alarm": "no function, file or directory", "fs/window.c": "no such file", "gone.patch": "no such file", " ": "is empty",
		"drivers": "no code of it is compiled in", "drivers/unbuilt.c": "drivers/unbuilt.c:1 is not compiled in", "note": "init/main.c:3 is built without KCOV",
		"fs/door.c:5": "have no code", "fs/door.c:0": "count from 1", "fs/door.c:900": "matches nothing", "fs:1": "a directory has no lines",
		"HEAD~2..HEAD": "not a git repository", "at_boot": "marked __init",
	} {
		if _, err := f.try("knock", name); !userinput.IsBad(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if _, err := Open(build(t, "-g0"), nil); !userinput.IsBad(err) || !strings.Contains(err.Error(), "CONFIG_DEBUG_INFO") {
		t.Errorf("without debug information: %v", err)
	}
}

func TestPatchesAndRangesGiveTheSameLines(t *testing.T) {
	f := newFixture(t, build(t, "-g"))
	root, series := f.kernel.Source, t.TempDir()
	git := func(args ...string) {
		run(t, root, append([]string{"git", "-c", "user.name=test", "-c", "user.email=test@example.org"}, args...)...)
	}
	git("init")
	git("config", "diff.noprefix", "true")
	second := strings.Replace(door, "\t\topen_door(code);\n", "\t\topen_door(code);\n\t\tnote(0, 0);\n", 1)
	for _, text := range []string{strings.NewReplacer("\tnote(3, 3);\n", "", "note(5, 5)", "note(0, 5)").Replace(second), second, door} {
		kerneltest.Write(t, filepath.Join(root, "fs/door.c"), text)
		git("add", "fs")
		git("commit", "-m", "change")
	}
	git("format-patch", "--cover-letter", "-o", series, "HEAD~2")
	first, _ := filepath.Glob(series + "/0001*")
	for name, want := range map[string]string{
		"HEAD~2..HEAD": "not compiled in:[15] not reached:[20 29]", "HEAD~2..": "not compiled in:[15] not reached:[20 29]",
		series: "not compiled in:[15] not reached:[20 29]", first[0]: "not compiled in:[15] not reached:[20]", "HEAD": "not reached:[29]",
	} {
		if got := verdicts(f.resolve(name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	for _, name := range []string{"HEAD..HEAD", "nowhere..HEAD", "--output=x..y", "HEAD..HEAD~1"} {
		if _, err := f.try(name); !userinput.IsBad(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAimIsAtTheLastCoveredBlockOnTheWay(t *testing.T) {
	f := newFixture(t, build(t, "-g"))
	m, knocks, calls, opens, turns := f.resolve("fs/door.c:10"), f.block(27), f.block(28), f.block(8), f.block(10)
	for _, way := range [][]cover.Block{{knocks}, {knocks, calls}, {knocks, calls, opens}, {knocks, calls, opens, turns}} {
		if got := m.Aim(cover.NewSet(append(slices.Clone(way), f.block(43)))); !slices.Equal(got, way[len(way)-1:]) {
			t.Errorf("with %x covered, it aims at %x", way, got)
		}
	}
	if got := f.resolve("by_pointer").Aim(cover.Set[cover.Block]{1, knocks}); !slices.Equal(got, []cover.Block{knocks}) {
		t.Errorf("with no way known, it aims at %x", got)
	}

	var recorder cover.Recorder
	census := cover.NewCensus(nil, nil)
	for i, trace := range [][]cover.Block{{knocks}, {knocks, calls, opens}, {knocks, calls, opens}} {
		recorder.Begin()
		recorder.Record(trace, func(cover.Signal, cover.Block) bool { return false })
		recorder.Credit(census, cover.Input(i<<20))
	}
	for line, want := range map[int]string{27: "3 false", 10: "2 true", 43: "0 false"} {
		if count, before := f.Blame("fs/door.c", line).Count(census); fmt.Sprint(count.Inputs, before) != want {
			t.Errorf("line %d: got %v, %v; want %s", line, count, before, want)
		}
	}
}

func TestAModuleHasItsOwnFiles(t *testing.T) {
	k, dir := build(t, "-g"), t.TempDir()
	const lamp = "void note(int, int);\nint light(int on)\n{\n\tif (on)\n\t\tnote(1, 1);\n\tnote(2, 2);\n\treturn 0;\n}\n"
	path := kerneltest.Write(t, filepath.Join(dir, "lamp.c"), lamp)
	compile(t, dir, "-g", "-c", "-fsanitize-coverage=trace-pc", "-o", "lamp.ko", path)
	f := newFixture(t, k, kernel.Module{File: filepath.Join(dir, "lamp.ko"), Source: dir, Base: cover.FirstModule.PC(), Size: 4096})
	patch := kerneltest.Write(t, filepath.Join(t.TempDir(), "p"), "--- a/lamp.c\n+++ b/lamp.c\n@@ -4,3 +4,3 @@\n \tif (on)\n-\t\t;\n+\t\tnote(1, 1);\n \tnote(2, 2);\n")
	lit := f.resolve(patch).blocks
	if len(lit) != 1 || f.Place(lit[0]) != (Place{path, 5, "light"}) {
		t.Fatalf("the patch has the blocks %x", lit)
	}
	for _, name := range []string{dir, path, "light"} {
		if got := verdicts(f.resolve(name), lit...); !strings.HasSuffix(got, " reached:[2 5]") {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func checkOutline(t *testing.T, text string) {
	f, all := parseFile("any.c", text, map[int]*compiled{3: {sure: []cover.Block{1}}}), &kernel.Change{}
	for n := 1; n < len(f.lines); n++ {
		all.Added, all.Gaps = append(all.Added, n), append(all.Gaps, n)
	}
	if got, want := len(f.changed(all)), 2*len(slices.Collect(strings.Lines(text))); got != want {
		t.Errorf("%d verdicts for %d changes of %q", got, want, text)
	}
}

func TestAnyTextHasAnOutline(t *testing.T) {
	r, tokens := rand.New(rand.NewPCG(1, 1)), []string{"{", "}", "(", ")", "\n", "\n", "\n", "#if", "#else", "#endif", "\\", "/*", "*/", "\"", "f(", ";", "\t", "\r"}
	for range 3000 {
		var text strings.Builder
		for range r.IntN(40) {
			text.WriteString(tokens[r.IntN(len(tokens))])
		}
		checkOutline(t, text.String())
	}
}

func FuzzOutline(f *testing.F) {
	f.Add(door)
	f.Fuzz(checkOutline)
}
