package kernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"
)

// An index lists the files of a tree by relative path. The fields of its parts are exported for gob.
type index map[string]indexed

type indexed struct {
	Content content
	Stamp   stamp
}

// content is all that a build can tell about a file.
type content struct {
	Sum        [sha256.Size]byte
	Executable bool
	Link       string // the target, if this is a symbolic link
}

// A stamp changes when its file does, so an equal stamp saves reading the file.
type stamp struct {
	Size, Modified, Changed int64
	Inode                   uint64
}

// settleTime is the coarsest tick of file times. A file that young may change again and keep its stamp.
const settleTime = 2 * time.Second

// ownStamp is for files in the cache. It leaves out the change time, which a new hard link moves.
func ownStamp(info fs.FileInfo) stamp {
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano(), Inode: info.Sys().(*syscall.Stat_t).Ino}
}

// userStamp is for the user's files. It is zero, and so matches nothing, for one that just changed.
func userStamp(info fs.FileInfo) stamp {
	s := ownStamp(info)
	s.Changed = info.Sys().(*syscall.Stat_t).Ctim.Nano()
	if time.Since(time.Unix(0, s.Changed)) < settleTime {
		return stamp{}
	}
	return s
}

// indexFile describes a file, reading it only if its stamp differs from that of old.
func indexFile(name string, info fs.FileInfo, now stamp, old indexed) (indexed, error) {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(name)
		return indexed{Content: content{Link: target}}, err
	}
	file := indexed{content{Sum: old.Content.Sum, Executable: info.Mode()&0o100 != 0}, now}
	if now == old.Stamp && now != (stamp{}) {
		return file, nil
	}
	f, err := os.Open(name)
	if err != nil {
		return file, err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	hash.Sum(file.Content.Sum[:0])
	return file, err
}

// A scanner indexes a tree.
type scanner struct {
	root string
	// sourceOnly leaves out build products and whatever else is not kernel source.
	sourceOnly bool
	// users is set for a tree outside the cache.
	users bool

	old   index
	mu    sync.Mutex
	found index
	group errgroup.Group
}

// scan indexes the tree with the help of, and for the benefit of, the index saved at memo.
func (s *scanner) scan(ctx context.Context, memo string) (index, error) {
	s.old = loadIndex(memo)
	s.found = make(index, len(s.old))
	s.group.SetLimit(runtime.GOMAXPROCS(0))
	s.group.Go(func() error { return s.scanDir(ctx, "", productRules, s.users) })
	if err := s.group.Wait(); err != nil {
		return nil, err
	}
	if maps.Equal(s.old, s.found) {
		return s.found, nil
	}
	return s.found, s.found.save(memo)
}

// scanDir indexes one directory. With follow, links that leave the tree stand for what they point
// to, since they would dangle in a copy.
func (s *scanner) scanDir(ctx context.Context, dir string, rules ignoreRules, follow bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Join(s.root, dir))
	if err != nil {
		return err
	}
	if s.sourceOnly && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ignoreFile }) {
		if rules, err = rules.with(s.root, dir); err != nil {
			return err
		}
	}
	for _, e := range entries {
		rel := path.Join(dir, e.Name())
		if s.sourceOnly && (rules.ignores(rel, e.IsDir()) || dir == "" && !belongsAtTop(s.root, rel)) {
			continue
		}
		if err := s.scanEntry(ctx, rel, rules, follow); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) scanEntry(ctx context.Context, rel string, rules ignoreRules, follow bool) error {
	name := filepath.Join(s.root, rel)
	info, err := os.Lstat(name)
	if err == nil && follow && info.Mode()&fs.ModeSymlink != 0 && s.leavesTree(name) {
		info, err = os.Stat(name)
		follow = false
	}
	switch {
	case err != nil:
		return err
	case info.IsDir():
		scan := func() error { return s.scanDir(ctx, rel, rules, follow) }
		if s.group.TryGo(scan) {
			return nil
		}
		return scan()
	case info.Mode().Type()&^fs.ModeSymlink != 0:
		return nil // a socket, a pipe or a device
	}
	now := ownStamp(info)
	if s.users {
		now = userStamp(info)
	}
	file, err := indexFile(name, info, now, s.old[rel])
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[rel] = file
	return err
}

func (s *scanner) leavesTree(link string) bool {
	target, err := filepath.EvalSymlinks(link)
	return err == nil && !within(s.root, target) && !within(target, s.root)
}

func within(dir, name string) bool {
	rel, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(rel)
}

func (x index) paths() []string { return slices.Sorted(maps.Keys(x)) }

// digest sums up the content of the files that keep accepts.
func (x index) digest(keep func(rel string) bool) string {
	hash := sha256.New()
	for _, rel := range x.paths() {
		if c := x[rel].Content; keep(rel) {
			fmt.Fprintf(hash, "%s\x00%s%t%s\x00", rel, c.Sum[:], c.Executable, c.Link)
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
}

func everyFile(string) bool { return true }

// loadIndex returns an empty index if the file is missing or damaged, which only costs time.
func loadIndex(name string) index {
	var x index
	data, err := os.ReadFile(name)
	if err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&x) != nil {
		return index{}
	}
	return x
}

func (x index) save(name string) error {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(x); err != nil {
		return err
	}
	return renameio.WriteFile(name, buf.Bytes(), 0o644)
}
