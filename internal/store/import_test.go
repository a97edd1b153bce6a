package store

import (
	"testing"
	"time"

	"github.com/quern-fuzz/quern/prog"
)

func TestImportAddsEachProgramOnceAndUnclaimed(t *testing.T) {
	s, err := Create(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	a, b, c := []byte("a()\n"), []byte("b()\n"), []byte("c()\n")
	for _, step := range []struct {
		programs [][]byte
		added    int
	}{{[][]byte{b, a, b}, 2}, {[][]byte{a, c}, 1}, {nil, 0}} {
		if added, err := s.Import(Fuzz, step.programs, time.Now()); added != step.added || err != nil {
			t.Errorf("%q: added %d, %v; want %d", step.programs, added, err, step.added)
		}
	}
	corpus, err := s.Corpus(Fuzz, "any kernel")
	if err != nil || len(corpus.Inputs) != 3 {
		t.Fatalf("got %+v, %v", corpus, err)
	}
	for i, text := range [][]byte{b, a, c} {
		if in := corpus.Inputs[i]; string(in.Text) != string(text) || in.Hash != prog.Hash(text) || in.Claimed || in.Origin != Imported {
			t.Errorf("input %d is %+v", i, in)
		}
	}
}

func TestImportThatFailsAddsNothing(t *testing.T) {
	s, err := Create(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	// The database is full long before the last program is in.
	if _, err := s.db.Exec(`PRAGMA max_page_count = 100`); err != nil {
		t.Fatal(err)
	}
	if added, err := s.Import(Fuzz, [][]byte{[]byte("a()\n"), make([]byte, 1<<20)}, time.Now()); added != 0 || err == nil {
		t.Errorf("added %d, %v", added, err)
	}
	if corpus, err := s.Corpus(Fuzz, ""); err != nil || len(corpus.Inputs) != 0 {
		t.Errorf("got %+v, %v", corpus, err)
	}
}
