package syzcompat

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

// The tests spell the format out by themselves, and pack with another library than the reader's.
const header = "\xdb\xad\x0b\x00\x02\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00"

func record(key string, seq uint64, text string) string {
	le := binary.LittleEndian
	b := le.AppendUint64(append(le.AppendUint32(le.AppendUint32(nil, 0xfee1bad), uint32(len(key))), key...), seq)
	if seq == ^uint64(0) {
		return string(b)
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return string(le.AppendUint32(b, uint32(packed.Len()))) + packed.String()
}

func hashed(text string) string { return record(prog.Hash([]byte(text)), 0, text) }

func texts(c *Corpus) []string {
	var all []string
	for _, r := range c.Records {
		all = append(all, string(r.Text))
	}
	return all
}

func TestCorpusHonoursDeletionsAndOverwrites(t *testing.T) {
	key := func(text string) string { return prog.Hash([]byte(text)) }
	c, err := decodeCorpus([]byte(header + hashed("a") + hashed("b") + hashed("c") + record("short", 1, "d") + record(key("a"), deleted, "") +
		record(key("b"), 7, "B") + record(key("c"), deleted, "") + hashed("c") + record(key("never there"), deleted, "")))
	if err != nil || !slices.Equal(texts(c), []string{"d", "B", "c"}) || c.Lost != 0 || c.Records[1].Seq != 7 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestCorpusHeaders(t *testing.T) {
	for name, test := range map[string]struct {
		data    string
		records int
		err     string
	}{
		"empty":          {data: ""},
		"cut header":     {data: header[:11]},
		"version 1":      {data: header[:4] + "\x01\x00\x00\x00" + hashed("a"), records: 1},
		"damaged header": {data: strings.Repeat("\x00", 16) + hashed("a"), records: 1},
		"version 3":      {data: header[:4] + "\x03" + header[5:] + "something new", err: "version 3"},
		"text":           {data: "getpid()\n", err: "not a corpus.db"},
	} {
		c, err := ReadCorpus(write(t, t.TempDir(), "corpus.db", test.data))
		if test.err != "" && (!userinput.IsBad(err) || !strings.Contains(err.Error(), test.err)) ||
			test.err == "" && (err != nil || len(c.Records) != test.records || c.Lost != 0) {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}
}

// sample returns a corpus of n programs, and where each record ends.
func sample(n int) (data []byte, programs []string, ends []int) {
	data = []byte(header)
	for i := range n {
		programs = append(programs, fmt.Sprintf("r0 = socket(%#x)\nclose(r0)\n", i))
		data = append(data, hashed(programs[i])...)
		ends = append(ends, len(data))
	}
	return data, programs, ends
}

func TestCorpusCutAnywhereKeepsTheRest(t *testing.T) {
	data, programs, ends := sample(4)
	for size := len(header) + 1; size <= len(data); size++ {
		whole, exact := slices.BinarySearch(ends, size)
		lost := 1
		if exact {
			whole, lost = whole+1, 0
		}
		if c, err := decodeCorpus(data[:size]); err != nil || !slices.Equal(texts(c), programs[:whole]) || c.Lost != lost {
			t.Fatalf("cut at %d: got %+v, %v; want %d records", size, c, err, whole)
		}
	}
}

func TestCorpusDamageCostsOnlyWhatItTouches(t *testing.T) {
	intact, programs, ends := sample(8)
	rapid.Check(t, func(t *rapid.T) {
		junk := rapid.SliceOfN(rapid.Byte(), 1, 150).Draw(t, "junk")
		at := rapid.IntRange(len(header), len(intact)-len(junk)).Draw(t, "at")
		data := slices.Clone(intact)
		copy(data[at:], junk)
		c, err := decodeCorpus(data)
		if err != nil {
			t.Fatal(err)
		}
		got, start := texts(c), len(header)
		for i, end := range ends {
			if untouched := end <= at || start >= at+len(junk); untouched && !slices.Contains(got, programs[i]) {
				t.Fatalf("record %d is lost", i)
			}
			start = end
		}
		for _, text := range got {
			if !slices.Contains(programs, text) {
				t.Fatalf("made up %q", text)
			}
		}
		if len(got) < len(programs) && (c.Lost == 0 || c.LostBytes == 0) {
			t.Fatalf("%d records are left, and none is counted as lost", len(got))
		}
	})
}

func TestCorpusLimits(t *testing.T) {
	bomb := hashed(strings.Repeat("0", prog.MaxText+1))
	c, err := decodeCorpus([]byte(header + bomb + hashed("a")))
	if err != nil || !slices.Equal(texts(c), []string{"a"}) || c.Lost != 1 || !strings.Contains(c.Damage[0].Cause.Error(), "limit") {
		t.Errorf("one large record: got %+v, %v", c, err)
	}
	if _, err := decodeCorpus([]byte(header + strings.Repeat(bomb, 100))); err == nil || !strings.Contains(err.Error(), "the limit for a file of this size") {
		t.Errorf("many large records: got %v", err)
	}
}

func TestCorpusRoundTrip(t *testing.T) {
	path := filepath.Join(t.TempDir(), CorpusFile)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfDistinct(rapid.String(), rapid.ID).Draw(t, "programs")
		var programs [][]byte
		for _, text := range want {
			programs = append(programs, []byte(text))
		}
		var file bytes.Buffer
		if err := encodeCorpus(&file, programs); err != nil || !bytes.HasPrefix(file.Bytes(), []byte(header)) {
			t.Fatalf("got %q, %v", file.Bytes(), err)
		}
		if c, err := decodeCorpus(file.Bytes()); err != nil || !slices.Equal(texts(c), want) || c.Lost != 0 {
			t.Fatalf("got %+v, %v", c, err)
		}
	})
	if err := WriteCorpus(path, [][]byte{[]byte("a")}); err != nil {
		t.Fatal(err)
	}
	if files, err := Files(filepath.Dir(path)); err != nil || !slices.Equal(files, []string{path}) {
		t.Errorf("the folder has %q, %v", files, err)
	}
}

func FuzzCorpus(f *testing.F) {
	data, _, _ := sample(3)
	f.Add(data)
	f.Add([]byte(header + record("k", 1, "a") + record("k", deleted, "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := decodeCorpus(data); err == nil && (c.LostBytes > len(data) || c.Lost != len(c.Damage)) {
			t.Errorf("got %+v", c)
		}
	})
}
