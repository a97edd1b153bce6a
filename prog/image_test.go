package prog_test

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/prog"
)

func TestImagesComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		image := bytes.Repeat(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"), rapid.IntRange(1, 1000).Draw(t, "times"))
		packed := prog.Deflate(image)
		if got, err := prog.Inflate(packed); err != nil || !bytes.Equal(got, image) {
			t.Fatalf("%d bytes of %d: %v", len(got), len(image), err)
		}
		r, err := zlib.NewReader(bytes.NewReader(packed))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, image) {
			t.Fatalf("another reader got %d bytes of %d: %v", len(got), len(image), err)
		}
	})
}

func TestBadImages(t *testing.T) {
	good := prog.Deflate([]byte("a small image"))
	wrongSum := bytes.Clone(good)
	wrongSum[len(good)-1]++
	for name, packed := range map[string][]byte{"not zlib": []byte("plain"), "cut": good[:len(good)/2], "wrong sum": wrongSum} {
		if image, err := prog.Inflate(packed); err == nil || image != nil {
			t.Errorf("%s: got %q, %v", name, image, err)
		}
	}
	if image, err := prog.Inflate(nil); err != nil || len(image) != 0 {
		t.Errorf("no bytes: got %q, %v", image, err)
	}
}

func TestImageLimit(t *testing.T) {
	const beyond = 1 << 20
	zeros := make([]byte, prog.MaxImage+beyond)
	if image, err := prog.Inflate(prog.Deflate(zeros[:prog.MaxImage])); err != nil || len(image) != prog.MaxImage {
		t.Errorf("at the limit: %d bytes, %v", len(image), err)
	}
	// Its end is cut off, which only a reader that went on past the limit would see.
	packed := prog.Deflate(zeros)
	if _, err := prog.Inflate(packed[:len(packed)-8]); !errors.Is(err, prog.ErrLargeImage) {
		t.Errorf("past the limit: got %v", err)
	}
}

func FuzzInflate(f *testing.F) {
	f.Add(prog.Deflate([]byte("a small image")))
	f.Fuzz(func(t *testing.T, packed []byte) {
		image, err := prog.Inflate(packed)
		if err != nil {
			return
		}
		if again, err := prog.Inflate(prog.Deflate(image)); err != nil || !bytes.Equal(again, image) {
			t.Errorf("%d bytes do not come back: %v", len(image), err)
		}
	})
}
