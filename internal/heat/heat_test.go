package heat

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func smallTree(t *testing.T) *Tree {
	dir := t.TempDir()
	must(0, os.MkdirAll(filepath.Join(dir, "linux/fs"), 0o755))
	for _, name := range []string{"linux/fs/a.c", "linux/key.pem", "secret.c", "vmlinux"} {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte("one\ntwo\n"), 0o644))
	}
	return &Tree{Kernel: &kernel.Kernel{Source: filepath.Join(dir, "linux"), Vmlinux: filepath.Join(dir, "vmlinux")}}
}

func TestOnlySourceInsideTheTreeIsRead(t *testing.T) {
	tree := smallTree(t)
	must(0, os.Symlink("../../secret.c", tree.Path("fs/out.c")))
	must(0, os.Symlink("../key.pem", tree.Path("fs/key.c")))
	must(0, syscall.Mkfifo(tree.Path("fs/pipe.c"), 0o644))
	for _, name := range []string{"../secret.c", "fs/out.c", "fs/key.c", "key.pem", "fs/pipe.c", "fs", tree.Path("fs/a.c"), "fs/../fs/a.c", "[other]/a.c"} {
		if text, err := tree.Read(name); !userinput.IsBad(err) {
			t.Errorf("%s: got %v, %v", name, text, err)
		}
	}
	for _, changed := range []bool{false, true} {
		must(0, os.Chtimes(tree.Path("fs/a.c"), time.Time{}, time.Now().Add(map[bool]time.Duration{false: -time.Hour, true: time.Hour}[changed])))
		if got := must(tree.Read("fs/a.c")); !reflect.DeepEqual(got, Text{[]string{"one", "two"}, changed}) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAnotherBuildIsNamed(t *testing.T) {
	db := must(store.Create(t.TempDir()))
	defer db.Close()
	t.Setenv("QUERN_CACHE", t.TempDir())
	built := must(kernel.Build(t.Context(), kernel.Spec{Source: kerneltest.Tree(t)}, nil))
	dir, id := built.Dir, built.BuildID
	if _, err := OpenTree(db, store.Kernel{BuildID: "aa11", Dir: dir}, ""); !userinput.IsBad(err) || !strings.Contains(err.Error(), "aa11, and "+dir+" is another build, with the id "+id) {
		t.Errorf("got %v", err)
	}
	if tree, err := OpenTree(db, store.Kernel{BuildID: id, Dir: t.TempDir()}, dir); err != nil || tree.Kernel.Dir != dir {
		t.Errorf("a moved one gave %v", err)
	}
}

func TestFromClaimsToLCOV(t *testing.T) {
	type blocks = cover.Set[cover.Block]
	db, k := must(store.Create(t.TempDir())), store.Kernel{BuildID: "1"}
	defer db.Close()
	c, index := must(must(db.Lease(store.Fuzz)).Begin(k, 1, time.Now())), NewIndex(store.Fuzz, k.BuildID)
	var hashes []string
	var survey *Survey
	// More claims than one step reads, and surveys between them.
	for i := range 450 {
		claim := store.Claim{Text: []byte("r0 = open()\nread(r0, " + strings.Repeat("1", i) + ")\n"), Blocks: []blocks{{1}, {1, 2}}}
		if i == 444 {
			claim.Blocks[1] = blocks{3}
		}
		if hashes = append(hashes, must(c.AddClaim(claim, time.Now()))); i == 2 || i == 449 {
			must(0, c.Checkpoint(store.Counts{Hits: cover.Hits{1: 900, 2: 40, 3: 1}}, store.Effort{}))
			survey = must(index.Survey(t.Context(), db, 5))
		}
	}
	if got := survey.Reaching(blocks{1, 2}); len(got) != Few || got[0] != (Reach{hashes[0], 0}) || got[Few-1] != (Reach{hashes[Few-1], 0}) {
		t.Errorf("got %v", got)
	}
	if got := survey.Reaching(blocks{3, 4}); !reflect.DeepEqual(got, []Reach{{hashes[444], 1}}) || !reflect.DeepEqual(survey.ByCall, map[string]int{"open": 1, "read": 3}) {
		t.Errorf("got %v and %v", got, survey.ByCall)
	}

	sheet := Sheet{Name: "fs/a.c"}
	for n, l := range []focus.Line{{Sure: blocks{1, 3}}, {Sure: blocks{3}}, {Sure: blocks{4}}, {Maybe: blocks{2}}, {Verdict: focus.NotCompiled}, {Sure: blocks{5}}} {
		l.Place = focus.Place{Line: n + 1, Function: map[bool]string{false: "f", true: "g"}[n == 5]}
		sheet.add(l)
	}
	path, generated := filepath.Join(t.TempDir(), "atlas"), sheet
	generated.Name = "include/generated/a.h"
	must(0, (&Atlas{Files: []Sheet{sheet, generated}}).write(path))
	m := NewMap(survey, smallTree(t), must(readAtlas(path)))
	if got, want := m.Children("")[0], (Entry{"fs", true, Total{focus.Tally{Reached: 2, NotReached: 2, NotCompiled: 1, NotInstrumented: 1}, 1}}); got != want {
		t.Errorf("got %+v", got)
	}
	var lcov strings.Builder
	must(0, m.WriteLCOV(&lcov))
	if want := "TN:\nSF:" + m.Path("fs/a.c") + "\nFN:1,f\nFN:6,g\nFNDA:900,f\nFNDA:0,g\nFNF:2\nFNH:1\nDA:1,900\nDA:2,1\nDA:3,0\nDA:6,0\nLF:4\nLH:2\nend_of_record\n"; lcov.String() != want {
		t.Errorf("got\n%s", &lcov)
	}
}
