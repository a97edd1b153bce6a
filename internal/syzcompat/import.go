package syzcompat

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Import is the programs of some corpora and folders, ready to be stored.
type Import struct {
	// Programs has each text once, in the order of the sources.
	Programs [][]byte
	// Outdated programs did not fit the descriptions. They are repaired, unless OtherDescriptions is set.
	Outdated []error
	// Unknown programs have a call that the descriptions lack. They are kept as they are.
	Unknown []error
	// OtherDescriptions is set if so many are unknown that a repair would only spoil the rest.
	OtherDescriptions bool
	// Skipped files and records are no programs.
	Skipped []error
	// Damage has an error for each lost record of a corpus.db.
	Damage    []error
	LostBytes int
}

// A corpus that has merely aged has fewer programs with unknown calls than one in this many.
const agedUnknown = 4

// candidate is a text on its way in.
type candidate struct {
	name string
	text []byte
	// err is why it does not fit as it is, and repaired what does fit, if anything.
	err      error
	repaired []byte
}

// ReadSources reads corpus.db files, managers' work directories, programs and folders of them. It changes none.
func ReadSources(t *syzlang.Target, paths []string) (*Import, error) {
	im := &Import{}
	var all []candidate
	for _, path := range paths {
		files, err := Files(path)
		if err != nil {
			return nil, err
		}
		// The other files of a work directory are no programs.
		if db := filepath.Join(path, CorpusFile); isFile(db) {
			files = []string{db}
		}
		for _, file := range files {
			some, err := im.readFile(file)
			if err != nil && (file == path || len(files) == 1) {
				return nil, err
			} else if err != nil {
				im.Skipped = append(im.Skipped, err)
			}
			all = append(all, some...)
		}
	}
	var next atomic.Int64
	var parsers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		parsers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(all)); i = next.Add(1) - 1 {
				all[i].parse(t)
			}
		})
	}
	parsers.Wait()
	im.sort(all)
	return im, nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func (im *Import) readFile(path string) ([]candidate, error) {
	if !isCorpusFile(path) {
		text, err := userinput.ReadText(path, prog.MaxText)
		if err != nil {
			return nil, err
		}
		return []candidate{{name: path, text: text}}, nil
	}
	corpus, err := ReadCorpus(path)
	if err != nil {
		return nil, err
	}
	im.LostBytes += corpus.LostBytes
	for _, d := range corpus.Damage {
		im.Damage = append(im.Damage, fmt.Errorf("%s: byte %d: %w", path, d.Offset, d.Cause))
	}
	all := make([]candidate, len(corpus.Records))
	for i, r := range corpus.Records {
		all[i] = candidate{name: fmt.Sprintf("%s[%.64q]", path, r.Key), text: r.Text}
	}
	return all, nil
}

// isCorpusFile goes by a file's name or its start.
func isCorpusFile(path string) bool {
	if named := filepath.Ext(path) == ".db"; named || !isFile(path) {
		return named
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 4096)) // whoever reads it next says what is wrong
	return bytes.HasPrefix(start, []byte(fileMagic)) || bytes.Contains(start, []byte(recordMagic))
}

func (c *candidate) parse(t *syzlang.Target) {
	p, mends, err := prog.Repair(t, c.name, c.text)
	switch {
	case err != nil:
		c.err = err
	case len(p.Calls) == 0:
		c.err = fmt.Errorf("%s: the program has no calls", c.name)
	case len(mends) > 0:
		c.err, c.repaired = mends[0], p.Text()
	}
	if calls := callsOf(c.text); !bytes.Equal(calls, c.text) {
		c.text = calls
	}
}

// callsOf returns the lines of a text that hold calls. What syzkaller wrote stays as it is, and so keeps its key.
func callsOf(text []byte) []byte {
	calls := make([]byte, 0, len(text)+1)
	for line := range lines(text) {
		if line != "" && !strings.HasPrefix(line, "#") {
			calls = append(append(calls, line...), '\n')
		}
	}
	return calls
}

func (im *Import) sort(all []candidate) {
	for _, c := range all {
		switch {
		case c.err == nil:
		case c.repaired != nil:
			im.Outdated = append(im.Outdated, c.err)
		case errors.Is(c.err, prog.ErrUnknownCall):
			im.Unknown = append(im.Unknown, c.err)
		default:
			im.Skipped = append(im.Skipped, c.err)
		}
	}
	im.OtherDescriptions = len(im.Unknown) > 1 && len(im.Unknown)*agedUnknown > len(all)
	seen := map[string]bool{}
	for _, c := range all {
		if c.repaired != nil && !im.OtherDescriptions {
			c.text = c.repaired
		}
		if hash := prog.Hash(c.text); !seen[hash] && (c.err == nil || c.repaired != nil || errors.Is(c.err, prog.ErrUnknownCall)) {
			im.Programs, seen[hash] = append(im.Programs, c.text), true
		}
	}
}

// ManagerCalls is the length of the longest program that a manager keeps.
const ManagerCalls = 40

// ManagerDiscards reports whether a manager would delete a stored program from its corpus, even if it fits its descriptions.
func ManagerDiscards(text []byte) bool {
	return bytes.Count(text, []byte("\n")) > ManagerCalls || bytes.Contains(text, []byte("fail_nth: "))
}
