// Package syzcompat reads and writes the files of syzkaller's users: corpora, manager
// configurations, execution logs, reproducers, test programs and benchmark series.
package syzcompat

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/flate"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

// CorpusFile is the name of the corpus in a manager's work directory.
const CorpusFile = "corpus.db"

// The limits of a corpus.db. One record may unpack to prog.MaxText.
const (
	maxCorpusFile = 2 << 30
	maxKey        = 64 << 10
	// All records together may unpack to freeUnpacked bytes, and maxExpansion more for each byte of the file.
	freeUnpacked = 64 << 20
	maxExpansion = 50
	maxUnpacked  = 4 << 30
)

const (
	fileMagic   = "\xdb\xad\x0b\x00"
	recordMagic = "\xad\x1b\xee\x0f"
	fileVersion = 2
	hashLength  = 40
	// A manager minimizes the programs of an older corpus again.
	corpusVersion = 5
	// deleted is the sequence number of a record that removes its key.
	deleted = ^uint64(0)
)

var (
	errCut        = errors.New("the record runs past the end of the file")
	errNoRecord   = errors.New("no record starts here")
	errNotItsHash = errors.New("the program does not have the hash that is its key")
	errTooLong    = fmt.Errorf("the record unpacks to more than the limit of %d bytes", prog.MaxText)
)

// Record is one program of a corpus.db.
type Record struct {
	Key  string
	Seq  uint64
	Text []byte
}

// Damage is a place in a corpus.db where something could not be read.
type Damage struct {
	Offset int
	Cause  error
}

// Corpus is what a corpus.db holds.
type Corpus struct {
	// Records are those that are neither deleted nor overwritten, in the file's order.
	Records []Record
	// Lost counts the records that are cut or damaged. Those of which no trace is left cannot be counted.
	Lost int
	// LostBytes is the size of all that could not be read.
	LostBytes int
	// Damage has the places, in order.
	Damage []Damage
}

// ReadCorpus reads a corpus.db, and never changes it. Damage is no error: reading goes on at the next record.
func ReadCorpus(path string) (*Corpus, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	if !info.Mode().IsRegular() {
		return nil, userinput.Errorf("%s is not a regular file", path)
	}
	if info.Size() > maxCorpusFile {
		return nil, userinput.Errorf("%s: larger than the limit of %d bytes", path, maxCorpusFile)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	corpus, err := decodeCorpus(data)
	if err != nil {
		return nil, userinput.Errorf("%s: %w", path, err)
	}
	return corpus, nil
}

const maxDamaged = 1 << 18

// placed is a record, and where in the file it is.
type placed struct {
	Record
	start, end int
}

func decodeCorpus(data []byte) (*Corpus, error) {
	c := &Corpus{}
	at, err := c.readHeader(data)
	if err != nil {
		return nil, err
	}
	limit := min(freeUnpacked+maxExpansion*len(data), maxUnpacked)
	var u unpacker
	var all []placed
	for at < len(data) {
		r, size, err := u.record(data[at:])
		if u.work > limit {
			return nil, fmt.Errorf("byte %d: the records unpack to more than %d bytes, which is the limit for a file of this size", at, limit)
		}
		if err == nil {
			all = append(all, placed{r, at, at + size})
		} else {
			// Its length may be what is damaged, so the next record is looked for rather than stepped to.
			if size = 1 + bytes.Index(data[at+1:], []byte(recordMagic)); size == 0 {
				size = len(data) - at
			}
			c.lose(at, size, err)
		}
		if c.Lost > maxDamaged {
			return nil, fmt.Errorf("byte %d: more than %d records are damaged, which is the limit", at, maxDamaged)
		}
		at += size
	}
	c.keepLive(all)
	slices.SortFunc(c.Damage, func(a, b Damage) int { return a.Offset - b.Offset })
	return c, nil
}

// readHeader returns where the records start.
func (c *Corpus) readHeader(data []byte) (int, error) {
	const oldSize, size = 8, 16
	first := bytes.Index(data, []byte(recordMagic))
	if len(data) < oldSize && bytes.HasPrefix([]byte(fileMagic), data[:min(len(data), len(fileMagic))]) {
		return len(data), nil
	}
	if !bytes.HasPrefix(data, []byte(fileMagic)) {
		if first < 0 {
			return 0, errors.New("not a corpus.db: it has neither the header nor a record of one")
		}
		if first > size {
			c.lose(0, first, errors.New("the start of the file is damaged"))
		}
		return first, nil
	}
	switch version := binary.LittleEndian.Uint32(data[len(fileMagic):]); {
	case version == 1:
		return oldSize, nil
	case version == fileVersion || first == size:
		return size, nil
	default:
		return 0, fmt.Errorf("the format has version %d, and only 1 and %d are known", version, fileVersion)
	}
}

func (c *Corpus) lose(at, size int, cause error) {
	c.Lost++
	c.LostBytes += size
	c.Damage = append(c.Damage, Damage{at, cause})
}

// keepLive applies deletions and overwrites. DEFLATE has no checksum, so keys serve as one where they are hashes.
func (c *Corpus) keepLive(all []placed) {
	hashed := slices.ContainsFunc(all, func(r placed) bool { return r.Key == prog.Hash(r.Text) })
	last := map[string]int{}
	for i, r := range all {
		_, known := last[r.Key]
		if hashed && !known && r.Seq != deleted && len(r.Key) == hashLength && r.Key != prog.Hash(r.Text) {
			c.lose(r.start, r.end-r.start, errNotItsHash)
			all[i].Seq = deleted
			continue
		}
		last[r.Key] = i
	}
	for i, r := range all {
		if r.Seq != deleted && last[r.Key] == i {
			c.Records = append(c.Records, r.Record)
		}
	}
}

// unpacker reads records with one decompressor.
type unpacker struct {
	inflater io.ReadCloser
	text     bytes.Buffer
	// work counts the bytes that were read and made, for damaged records too.
	work int
}

// record reads the record at the start of data, and returns its size.
func (u *unpacker) record(data []byte) (r Record, size int, err error) {
	take := func(n uint32) []byte {
		if err != nil || int(n) > len(data)-size {
			err = errCut
			return make([]byte, 8)
		}
		size += int(n)
		return data[size-int(n) : size]
	}
	if magic := take(4); err == nil && string(magic) != recordMagic {
		return r, 0, errNoRecord
	}
	keySize := binary.LittleEndian.Uint32(take(4))
	if keySize > maxKey {
		return r, 0, fmt.Errorf("the record's key has %d bytes, and the limit is %d", keySize, maxKey)
	}
	r.Key = string(take(keySize))
	u.work += len(r.Key)
	if r.Seq = binary.LittleEndian.Uint64(take(8)); r.Seq == deleted {
		return r, size, nil
	}
	if packed := take(binary.LittleEndian.Uint32(take(4))); err == nil && len(packed) > 0 {
		r.Text, err = u.inflate(packed)
	}
	return r, size, err
}

func (u *unpacker) inflate(packed []byte) ([]byte, error) {
	source := bytes.NewReader(packed)
	if u.inflater == nil {
		u.inflater = flate.NewReader(source)
	} else if err := u.inflater.(flate.Resetter).Reset(source, nil); err != nil {
		return nil, err
	}
	u.text.Reset()
	_, err := u.text.ReadFrom(io.LimitReader(u.inflater, prog.MaxText+1))
	u.work += u.text.Len() + len(packed) - source.Len()
	switch {
	case u.text.Len() > prog.MaxText:
		return nil, errTooLong
	case err != nil || source.Len() > 0:
		return nil, errors.New("the record does not unpack")
	}
	return bytes.Clone(u.text.Bytes()), nil
}

// WriteCorpus writes a corpus.db. What was at the path stays until the new file is whole.
func WriteCorpus(path string, programs [][]byte) error {
	var file bytes.Buffer
	if err := encodeCorpus(&file, programs); err != nil {
		return err
	}
	return renameio.WriteFile(path, file.Bytes(), 0o644)
}

func encodeCorpus(to io.Writer, programs [][]byte) error {
	le := binary.LittleEndian
	// It keeps the first error for Flush.
	w := bufio.NewWriter(to)
	_, _ = w.Write(le.AppendUint64(le.AppendUint32([]byte(fileMagic), fileVersion), corpusVersion))
	var packed bytes.Buffer
	deflater, err := flate.NewWriter(&packed, flate.DefaultCompression)
	if err != nil {
		return err
	}
	for _, text := range programs {
		packed.Reset()
		deflater.Reset(&packed)
		if _, err := deflater.Write(text); err != nil {
			return err
		}
		if err := deflater.Close(); err != nil {
			return err
		}
		key := prog.Hash(text)
		head := append(le.AppendUint32([]byte(recordMagic), uint32(len(key))), key...)
		_, _ = w.Write(le.AppendUint32(le.AppendUint64(head, 0), uint32(packed.Len())))
		_, _ = w.Write(packed.Bytes())
	}
	return w.Flush()
}
