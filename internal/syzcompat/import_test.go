package syzcompat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/quern-fuzz/quern/internal/userinput"
)

func importOf(t *testing.T, paths ...string) (im *Import, programs []string) {
	t.Helper()
	im, err := ReadSources(target(t), paths)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range im.Programs {
		programs = append(programs, string(text))
	}
	return im, programs
}

func messages(errs []error) (all []string) {
	for _, err := range errs {
		all = append(all, err.Error())
	}
	return all
}

func TestImportSortsPrograms(t *testing.T) {
	dir := t.TempDir()
	const good = "r0 = socket(0x1)\nclose(r0)\n"
	for name, text := range asSaved("# A comment.\n\n" + good) {
		write(t, dir, "a "+name, text)
	}
	for name, text := range map[string]string{
		"b": "getpid(0x1)\n", "c": "getpid()\nclose(\n", "d": "renamed(0x0)\n", "e": "# Nothing.\n", ".hidden": "(", "b~": "(", "inner/f": "(",
		"g": header + hashed("socket(0x2)\n"),
	} {
		write(t, dir, name, text)
	}
	im, programs := importOf(t, dir)
	if want := []string{good, "getpid()\n", "renamed(0x0)\n", "socket(0x2)\n"}; !slices.Equal(programs, want) || im.OtherDescriptions {
		t.Errorf("got %q, want %q", programs, want)
	}
	wantNotes(t, messages(im.Outdated), "b:1:8: too many arguments")
	wantNotes(t, messages(im.Unknown), "d:1:1: unknown call renamed")
	wantNotes(t, messages(im.Skipped), "c:2:7: ", "e: the program has no calls")
}

func TestImportRepairsNothingWithOtherDescriptions(t *testing.T) {
	want := []string{"getpid(0x1)\n", "one()\n", "two()\n"}
	im, programs := importOf(t, write(t, t.TempDir(), "corpus.db", header+hashed(want[0])+hashed(want[1])+hashed(want[2])))
	if !slices.Equal(programs, want) || !im.OtherDescriptions {
		t.Errorf("got %q, %+v", programs, im)
	}
}

func TestImportOfAWorkDirectory(t *testing.T) {
	dir := t.TempDir()
	data, want, ends := sample(3)
	write(t, dir, CorpusFile, string(data[:len(data)-1]))
	write(t, dir, "manager.log", "no program")
	im, programs := importOf(t, dir)
	if !slices.Equal(programs, want[:2]) || len(im.Skipped) != 0 {
		t.Errorf("got %q, %+v", programs, im)
	}
	wantNotes(t, messages(im.Damage), fmt.Sprintf("corpus.db: byte %d: the record runs past the end", ends[1]))
	if after, err := os.ReadFile(filepath.Join(dir, CorpusFile)); err != nil || !slices.Equal(after, data[:len(data)-1]) {
		t.Errorf("the source has changed: %v", err)
	}
	if _, err := ReadSources(target(t), []string{filepath.Join(dir, "missing")}); !userinput.IsBad(err) {
		t.Errorf("a missing source gives %v", err)
	}
}

// BenchmarkReadSources reads a corpus.db of 10,000 short programs.
func BenchmarkReadSources(b *testing.B) {
	programs := make([][]byte, 10000)
	for i := range programs {
		programs[i] = fmt.Appendf(nil, "%ssocket(%#x)\n", opener, i)
	}
	path := filepath.Join(b.TempDir(), CorpusFile)
	if err := WriteCorpus(path, programs); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if im, err := ReadSources(target(b), []string{path}); err != nil || len(im.Programs) != len(programs) {
			b.Fatal(err)
		}
	}
}
