package peer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/syzcompat"
)

// tail reads a file that grows, and may not exist yet.
type tail struct {
	path   string
	offset int64
}

// read returns what is new, as far as the last place where end stands.
func (t *tail) read(end string) ([]byte, error) {
	f, err := os.Open(t.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if _, err := f.Seek(t.offset, io.SeekStart); err != nil {
		return nil, err
	}
	text, err := io.ReadAll(f)
	last := bytes.LastIndex(text, []byte(end))
	if last < 0 {
		return nil, err
	}
	text = text[:last+len(end)]
	t.offset += int64(len(text))
	return text, err
}

// journal notes when the bytes of a corpus.db came. The manager appends to the file, and now and
// then replaces it with one that lacks the deleted programs.
type journal struct {
	path string
	file *os.File
	// versions has the pieces of each file that has stood at the path.
	versions [][]piece
}

type piece struct {
	at    time.Time
	bytes []byte
}

func (j *journal) poll(now time.Time) error {
	// Looking first leaves nothing unread in a file that is replaced meanwhile.
	current, err := os.Stat(j.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if j.file != nil {
		if err := j.drain(now); err != nil {
			return err
		}
		if open, err := j.file.Stat(); err != nil || os.SameFile(open, current) {
			return err
		}
		j.close()
	}
	if j.file, err = os.Open(j.path); err != nil {
		return err
	}
	j.versions = append(j.versions, nil)
	return j.drain(now)
}

func (j *journal) drain(now time.Time) error {
	added, err := io.ReadAll(j.file)
	if last := len(j.versions) - 1; len(added) > 0 {
		j.versions[last] = append(j.versions[last], piece{now, added})
	}
	return err
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close() // it was only read
	}
}

// entries returns each program that was ever seen, with its first time. It writes a file in dir for a while.
func (j *journal) entries(began time.Time, dir string) ([]Entry, error) {
	const headerSize = 16
	scratch := filepath.Join(dir, "piece.db")
	defer func() { _ = os.Remove(scratch) }() // there may be none
	var entries []Entry
	known := map[string]bool{}
	for _, pieces := range j.versions {
		// Each piece is read as a corpus of its own, so that a later one deletes nothing.
		var pending []byte
		for _, p := range pieces {
			if pending = append(pending, p.bytes...); len(pending) <= headerSize {
				continue
			}
			if err := os.WriteFile(scratch, pending, 0o600); err != nil {
				return nil, err
			}
			corpus, err := syzcompat.ReadCorpus(scratch)
			if err != nil {
				return nil, err
			}
			for _, r := range corpus.Records {
				if !known[r.Key] {
					known[r.Key] = true
					entries = append(entries, Entry{max(0, p.at.Sub(began).Seconds()), string(r.Text)})
				}
			}
			// The rest of a cut record is in the next piece.
			if len(corpus.Damage) == 0 {
				pending = slices.Clip(pending[:headerSize])
			}
		}
	}
	return entries, nil
}
