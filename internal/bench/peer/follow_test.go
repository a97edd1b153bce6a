package peer

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/syzcompat"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}

func appendTo(path string, text []byte) {
	f := got(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644))
	got(f.Write(text))
	must(f.Close())
}

func TestJournalKeepsWhatThePeerDeletes(t *testing.T) {
	dir := t.TempDir()
	j := journal{path: filepath.Join(dir, "corpus.db")}
	defer j.close()
	record := func(text string) []byte {
		path := filepath.Join(dir, "one.db")
		must(syzcompat.WriteCorpus(path, [][]byte{[]byte(text)}))
		return got(os.ReadFile(path))[16:]
	}
	a, c := record("a()\n"), record("c()\n")
	const magicAndKey = 4 + 4 + 40
	deleteA := binary.LittleEndian.AppendUint64(a[:magicAndKey:magicAndKey], ^uint64(0))
	began := time.Now()
	for i, step := range []func(){
		func() {},
		func() { must(syzcompat.WriteCorpus(j.path, [][]byte{[]byte("seed()\n")})) },
		func() { appendTo(j.path, a) },
		func() { appendTo(j.path, append(record("b()\n"), c[:50]...)) },
		func() { appendTo(j.path, append(c[50:], deleteA...)) },
		func() {
			appendTo(j.path, record("d()\n"))
			must(syzcompat.WriteCorpus(j.path, [][]byte{[]byte("b()\n"), []byte("e()\n")}))
		},
		func() { appendTo(j.path, append(record("f()\n"), a...)) },
	} {
		step()
		must(j.poll(began.Add(time.Duration(i-1) * time.Second)))
	}
	want := []Entry{{0, "seed()\n"}, {1, "a()\n"}, {2, "b()\n"}, {3, "c()\n"}, {4, "d()\n"}, {4, "e()\n"}, {5, "f()\n"}}
	if entries := got(j.entries(began, dir)); !reflect.DeepEqual(entries, want) {
		t.Errorf("%+v", entries)
	}
}

func TestTailWaitsForTheRestOfAnObject(t *testing.T) {
	file := tail{path: filepath.Join(t.TempDir(), "bench")}
	for _, step := range [][2]string{{"{\n1", ""}, {"\n}\n{\n2", "{\n1\n}\n"}, {"", ""}, {"}\n", "{\n2}\n"}} {
		appendTo(file.path, []byte(step[0]))
		if text := got(file.read("}\n")); string(text) != step[1] {
			t.Errorf("after %q: %q", step[0], text)
		}
	}
}

func TestSetupIsNotCountedWithASampleAMinute(t *testing.T) {
	launched := time.Now()
	w := &watch{began: launched}
	at := func(seconds float64, log string, samples ...map[string]uint64) {
		w.observe(launched.Add(clock(seconds)), []byte(log), samples)
	}
	at(60, "", map[string]uint64{"exec total": 30})
	at(85, "12:00:00 machine check:\nsyscalls: 5/9\n")
	at(90, "corpus=0 exec total=215 (115/min)\n")
	at(100, "corpus=0 exec total=215 (105/min)\n")
	at(110, "corpus=1 exec total=255 (115/min)\n")
	at(119, "corpus=1 exec total=255 (115/min)\n") // a stall, which counts
	at(120, "", map[string]uint64{"exec total": 265, "exec gen": 10, "exec triage": 40, "exec retries": 7, "coverage": 99})
	if want := []Sample{{Seconds: 20, Programs: 50, Coverage: 99}}; !reflect.DeepEqual(w.series, want) {
		t.Errorf("%+v", w.series)
	}
}
