package extract

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// makefile generates headers as the kernel's does, under O.
const makefile = `
x86_64_defconfig:
	mkdir -p $(O)/include/generated $(O)/arch/x86/include/generated/uapi/asm
	ln -s $(CURDIR) $(O)/source
prepare0:
	echo '#define CONFIG_SLOTS 12' >$(O)/include/generated/autoconf.h
	echo '#define __NR_write 1' >$(O)/arch/x86/include/generated/uapi/asm/unistd_64.h
`

func writeDir(t *testing.T, files map[string]string) string {
	t.Helper()
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, fsys); err != nil {
		t.Fatal(err)
	}
	return dir
}

// smallSource writes as much of a kernel tree as extraction looks at.
func smallSource(t *testing.T) string {
	return writeDir(t, map[string]string{
		"Makefile": makefile, "Kconfig": "", "init/main.c": "",
		"include/linux/kconfig.h":            "#include <generated/autoconf.h>\n",
		"arch/x86/include/uapi/asm/unistd.h": "#include <asm/unistd_64.h>\n",
		"drivers/toy/private.h":              "#define PRIVATE 7\n",
		"include/uapi/linux/broken.h":        "struct { nonsense x; };\n",
		"include/uapi/linux/toy.h": `
#define NEGATIVE (-2)
#define ZERO 0
#define USES_ZERO (ZERO + 1)
#define HANDLER ((void *)1)
#define ON_MISSING (MISSING + 1)
enum { FIRST = 3, SECOND };
struct toy { char c; long l; };
int function(void);
`,
	})
}

func smallTree(t *testing.T) Tree {
	t.Helper()
	tree, err := Prepare(t.Context(), smallSource(t), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func run(ctx context.Context, tree Tree, dir string) ([]Result, error) {
	wants, err := Select(dir, nil)
	if err != nil {
		return nil, err
	}
	return Run(ctx, tree, dir, wants)
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, dir+"/")] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestValues(t *testing.T) {
	tree := smallTree(t)
	source, objects := contents(t, tree.Source), contents(t, tree.Objects)
	dir := writeDir(t, map[string]string{"toy.txt": `
include <linux/toy.h>
incdir <drivers/toy>
include <private.h>
define TOY_SIZE	sizeof(struct toy)
define BAD_SYNTAX	{ (1 +
define INCOMPLETE	sizeof(struct nothing)
define ALSO_ON_MISSING	MISSING * 2
all = NEGATIVE, ZERO, HANDLER, SECOND, PRIVATE, CONFIG_SLOTS, ON_MISSING, UNKNOWN, function
write(a flags[all])
newer()
`})
	results, err := run(t.Context(), tree, dir)
	if err != nil || len(results) != 1 {
		t.Fatalf("got %v, %v", results, err)
	}
	files := contents(t, dir)
	const want = `arches = amd64
ALSO_ON_MISSING = ???
BAD_SYNTAX = ???
CONFIG_SLOTS = 12
HANDLER = 1
INCOMPLETE = ???
NEGATIVE = 18446744073709551614
ON_MISSING = ???
PRIVATE = 7
SECOND = 4
TOY_SIZE = 16
UNKNOWN = ???
ZERO = 0
__NR_newer = ???
__NR_write = 1
function = ???
`
	if _, got, _ := strings.Cut(files["toy.txt.const"], "\n"); got != want || len(files) != 2 {
		t.Errorf("%d files; got\n%s\nwant\n%s", len(files), got, want)
	}
	explained := map[string]bool{}
	for _, u := range results[0].Undefined {
		explained[u.Name] = u.Reason != ""
	}
	if want := map[string]bool{
		"ALSO_ON_MISSING": true, "BAD_SYNTAX": true, "INCOMPLETE": true, "ON_MISSING": true, "function": true,
		"UNKNOWN": false, "__NR_newer": false,
	}; !reflect.DeepEqual(explained, want) {
		t.Errorf("undefined: %+v", results[0].Undefined)
	}
	if !reflect.DeepEqual(contents(t, tree.Source), source) || !reflect.DeepEqual(contents(t, tree.Objects), objects) {
		t.Error("the kernel tree was written to")
	}
}

func TestDefines(t *testing.T) {
	dir := writeDir(t, map[string]string{
		"a.txt": `
include <linux/toy.h>
define ZERO	99
define NEGATIVE	NEGATIVE * 2
define SIZE	sizeof(struct toy)
define FROM_B	OF_B + 1
define CIRCLE_A	CIRCLE_B
define toy	5
define c	6
define MEMBER	sizeof(((struct toy *)0)->c) + 'c' + toy
_ = USES_ZERO`,
		// It lacks the header that SIZE needs.
		"b.txt": `
define OF_B	7
define TWICE	2 * SIZE
define HALF	NEGATIVE / 2
define CIRCLE_B	CIRCLE_A
define FROM_OUTSIDE	LENT + 1
syz_b(a const[SIZE], b const[TWICE], c const[LENT])`,
		"c.txt": "include <linux/toy.h>\ndefine MISSING 2\n_ = HANDLER, ON_MISSING",
	})
	outside := syzlang.Source{FS: fstest.MapFS{"o.txt": {Data: []byte("define LENT 40\ndefine HANDLER 8")}}}
	wants, err := Select(dir, nil, outside)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Run(t.Context(), smallTree(t), dir, wants); err != nil {
		t.Fatal(err)
	}
	files := contents(t, dir)
	for name, want := range map[string]string{
		"a.txt.const": "CIRCLE_A = ???;FROM_B = 8;MEMBER = 105;NEGATIVE = 18446744073709551612;SIZE = 16;USES_ZERO = 1;ZERO = 99;c = 6;toy = 5;",
		"b.txt.const": "CIRCLE_B = ???;FROM_OUTSIDE = 41;HALF = 18446744073709551614;LENT = 40;OF_B = 7;TWICE = 32;",
		"c.txt.const": "HANDLER = 1;MISSING = 2;ON_MISSING = 3;",
	} {
		if _, got, _ := strings.Cut(strings.ReplaceAll(files[name], "\n", ";"), "arches = amd64;"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
	target, err := syzlang.Load(syzlang.Source{FS: os.DirFS(dir)})
	if err != nil || target.Call("syz_b") == nil {
		t.Errorf("syz_b does not load: %v", err)
	}
}

func TestAFailedFileKeepsItsConstants(t *testing.T) {
	dir := writeDir(t, map[string]string{
		"absent.txt": "include <linux/absent.h>\n_ = A", "absent.txt.const": "A = 1",
		"broken.txt": "include <linux/broken.h>\n_ = A",
		"empty.txt":  "",
	})
	results, err := run(t.Context(), smallTree(t), dir)
	if !userinput.IsBad(err) || !strings.Contains(err.Error(), "linux/absent.h") || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("got %v, want both headers named", err)
	}
	if files := contents(t, dir); len(results) != 1 || len(files) != 5 || files["absent.txt.const"] != "A = 1" {
		t.Errorf("results %v, files %q", results, files)
	}
}

func TestFaultsOfTheMachine(t *testing.T) {
	tree, dir := smallTree(t), writeDir(t, map[string]string{"a.txt": "write()"})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := run(cancelled, tree, dir); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: got %v", err)
	}
	t.Setenv("PATH", "")
	if _, err := run(t.Context(), tree, dir); err == nil || userinput.IsBad(err) || !strings.Contains(err.Error(), "install the package gcc") {
		t.Errorf("no compiler: got %v", err)
	}
	if files := contents(t, dir); len(files) != 1 {
		t.Errorf("left %q", files)
	}
}

func TestSelect(t *testing.T) {
	dir := writeDir(t, map[string]string{"a.txt": "", "manual.txt": "meta noextract", "arm.txt": `meta arches["arm"]`})
	broken := writeDir(t, map[string]string{"a.txt": "", "b.txt": "write(a nope)"})
	for _, c := range []struct{ dir, names, want string }{
		{dir, "", "a.txt"},
		{dir, "manual.txt " + filepath.Join(dir, "a.txt"), "a.txt manual.txt"},
		{dir, "arm.txt", "is for other architectures only"},
		{dir, "z.txt", "holds no description named z.txt"},
		{broken, "", "b.txt:1:9: unknown type nope"},
		{broken, "a.txt", "a.txt"},
	} {
		wants, err := Select(c.dir, strings.Fields(c.names))
		var files []string
		for _, w := range wants {
			files = append(files, w.File)
		}
		if got := strings.Join(files, " "); got != c.want && (!userinput.IsBad(err) || !strings.HasSuffix(err.Error(), c.want)) {
			t.Errorf("%q: got %q, %v; want %s", c.names, got, err, c.want)
		}
	}
}

func TestOpenTree(t *testing.T) {
	tree := smallTree(t)
	if got, err := OpenTree(tree.Objects); err != nil || got != (Tree{filepath.Join(tree.Objects, "source"), tree.Objects}) {
		t.Errorf("a build directory: got %v, %v", got, err)
	}
	if _, err := OpenTree(tree.Source); !errors.Is(err, ErrUnprepared) {
		t.Errorf("a source tree: got %v", err)
	}
	if err := os.RemoveAll(filepath.Join(tree.Objects, "include")); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{tree.Objects, t.TempDir(), filepath.Join(tree.Source, "none")} {
		if _, err := OpenTree(dir); !userinput.IsBad(err) || errors.Is(err, ErrUnprepared) {
			t.Errorf("%s: got %v", dir, err)
		}
	}
	if _, err := Prepare(t.Context(), tree.Source, tree.Source); err != nil {
		t.Fatal(err)
	}
	if got, err := OpenTree(tree.Source); err != nil || got != (Tree{tree.Source, tree.Source}) {
		t.Errorf("a tree built in place: got %v, %v", got, err)
	}
}
