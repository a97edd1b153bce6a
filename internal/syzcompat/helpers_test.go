package syzcompat

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/syzlang"
)

// TestMain seeds the property tests, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var loadTarget = sync.OnceValues(func() (*syzlang.Target, error) {
	return syzlang.Load(syzlang.Source{Name: "test", FS: fstest.MapFS{
		"calls.txt": {Data: []byte(`resource fd[int32]: -1
open(file ptr[in, string], flags int32) fd
socket(family int32) fd
read(fd fd, size intptr)
close(fd fd)
getpid()
syz_absent()
`)},
		"calls.txt.const": {Data: []byte("arches = amd64\n__NR_read = 0\n__NR_open = 2\n__NR_close = 3\n__NR_getpid = 39\n__NR_socket = 41\n")},
	}})
})

func target(t testing.TB) *syzlang.Target {
	t.Helper()
	target, err := loadTarget()
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// asSaved returns a text in the forms that editors and mail give it.
func asSaved(text string) map[string]string {
	return map[string]string{
		"plain": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text, "no last newline": strings.TrimSpace(text),
		"quoted": "> " + strings.ReplaceAll(text, "\n", "\n> "),
	}
}

// wantNotes checks that there is one note for each wanted part, in order.
func wantNotes(t *testing.T, notes []string, parts ...string) {
	t.Helper()
	ok := len(notes) == len(parts)
	for i := 0; ok && i < len(parts); i++ {
		ok = strings.Contains(notes[i], parts[i])
	}
	if !ok {
		t.Errorf("got the notes %q, want them to have %q", notes, parts)
	}
}
