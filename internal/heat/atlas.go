package heat

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
)

// Atlas has the blocks of every line of one build.
type Atlas struct {
	// Files are sorted by name.
	Files []Sheet
	// Changed counts those that were newer than the build when they were read.
	Changed int
}

// Sheet is the lines of one file that get a verdict.
type Sheet struct {
	Name      string
	Functions []string
	Rows      []Row
	Blocks    []cover.Block
}

// Row is a focus.Line without pointers, since a kernel has a million.
type Row struct {
	Line int32
	// Function is an index, or -1 for a line that is not compiled in.
	Function int32
	// Its blocks are from Sure up to Maybe, and from there up to End.
	Sure, Maybe, End uint32
}

func (s *Sheet) add(l focus.Line) {
	row := Row{Line: int32(l.Line), Function: -1, Sure: uint32(len(s.Blocks))}
	if l.Verdict != focus.NotCompiled {
		if row.Function = int32(slices.Index(s.Functions, l.Function)); row.Function < 0 {
			row.Function, s.Functions = int32(len(s.Functions)), append(s.Functions, l.Function)
		}
	}
	s.Blocks = append(append(s.Blocks, l.Sure...), l.Maybe...)
	row.Maybe, row.End = row.Sure+uint32(len(l.Sure)), uint32(len(s.Blocks))
	s.Rows = append(s.Rows, row)
}

// line has the verdict that it keeps if nothing reaches it.
func (s *Sheet) line(r Row) focus.Line {
	l := focus.Line{Place: focus.Place{File: s.Name, Line: int(r.Line)}, Verdict: focus.NotReached, Sure: s.Blocks[r.Sure:r.Maybe], Maybe: s.Blocks[r.Maybe:r.End]}
	if r.Function < 0 {
		l.Verdict = focus.NotCompiled
	} else if l.Function = s.Functions[r.Function]; r.Sure == r.End {
		l.Verdict = focus.NotInstrumented
	}
	return l
}

// Sheet returns nil for a file without code.
func (a *Atlas) Sheet(name string) *Sheet {
	if i, found := slices.BinarySearchFunc(a.Files, name, func(s Sheet, name string) int { return strings.Compare(s.Name, name) }); found {
		return &a.Files[i]
	}
	return nil
}

const (
	// The number changes with the meaning of a Row.
	atlasSuffix   = ".atlas1"
	atlasLifetime = 30 * 24 * time.Hour
)

// Atlas takes some tens of seconds the first time, and is then cached.
func (t *Tree) Atlas() (*Atlas, error) {
	// Without a cache it only takes longer.
	dir, noCache := cachedir.Path("lines")
	path := filepath.Join(dir, filepath.Base(t.BuildID)+atlasSuffix)
	if noCache == nil {
		if a, err := readAtlas(path); err == nil {
			return a, nil
		}
	}
	// The debug information is larger than all the rest of a campaign.
	defer debug.FreeOSMemory()
	source, err := focus.Open(t.Kernel, t.Modules)
	if err != nil {
		return nil, err
	}
	a := &Atlas{}
	for file, lines := range source.Files {
		sheet := Sheet{Name: t.Name(file)}
		for _, l := range lines {
			sheet.add(l)
		}
		if sheet.Name != "" && len(sheet.Blocks) > 0 {
			if a.Files = append(a.Files, sheet); t.isChanged(sheet.Name) {
				a.Changed++
			}
		}
	}
	slices.SortFunc(a.Files, func(a, b Sheet) int { return strings.Compare(a.Name, b.Name) })
	// It takes the right source to tell braces and comments from code.
	if noCache == nil && t.Kernel.Source != "" && a.Changed == 0 {
		_ = a.write(path)
	}
	return a, nil
}

func readAtlas(path string) (*Atlas, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unpacked, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer unpacked.Close()
	a := &Atlas{}
	return a, gob.NewDecoder(unpacked).Decode(a)
}

func (a *Atlas) write(path string) error {
	dir := filepath.Dir(path)
	old, _ := os.ReadDir(dir) // what cannot be pruned does no harm
	for _, entry := range old {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > atlasLifetime {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	var file bytes.Buffer
	packed, err := zstd.NewWriter(&file, zstd.WithEncoderConcurrency(1))
	if err == nil {
		err = cmp.Or(gob.NewEncoder(packed).Encode(a), packed.Close())
	}
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, file.Bytes(), 0o644)
}
