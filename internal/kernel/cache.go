package kernel

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/quern-fuzz/quern/internal/cachedir"
)

// A shelf is a directory of the cache whose entries are directories of one kind. Each entry holds
// a lock file, whose time says when the entry was last used.
type shelf struct {
	name string
	keep int // how many entries prune leaves
}

var (
	kernelShelf    = shelf{"kernels", 12}          // published kernels, which never change
	workspaceShelf = shelf{"kernel-workspaces", 6} // where make runs
	tarballShelf   = shelf{"kernel-tarballs", 2}   // unpacked tarballs
	digestShelf    = shelf{"kernel-digests", 16}   // what the user's files hashed to
	moduleShelf    = shelf{"kernel-modules", 64}   // copies of out-of-tree source, built
)

const (
	lockFile    = "lock"
	trashSuffix = ".trash"
	lockPoll    = 100 * time.Millisecond
)

// keyOf names an entry after all that it depends on.
func keyOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:10])
}

func (s shelf) path(key string) (string, error) {
	dir, err := cachedir.Path(s.name)
	return filepath.Join(dir, key), err
}

// A held entry is locked against every other use.
type held struct {
	dir    string
	lock   *flock.Flock
	waited bool
}

// hold creates the entry if need be and locks it. It calls onWait if another holds it.
func (s shelf) hold(ctx context.Context, key string, onWait func()) (*held, error) {
	h := &held{}
	for {
		var err error
		if h.dir, err = cachedir.Path(s.name, key); err != nil {
			return nil, err
		}
		h.lock = flock.New(filepath.Join(h.dir, lockFile))
		locked, err := h.lock.TryLock()
		if err == nil && !locked {
			h.waited = true
			onWait()
			_, err = h.lock.TryLockContext(ctx, lockPoll)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err == nil && stillThere(h.lock) {
			touch(h.dir)
			return h, nil
		}
		h.release() // pruned meanwhile
	}
}

func (h *held) release() { _ = h.lock.Close() } // closing the file unlocks it in any case

func stillThere(lock *flock.Flock) bool {
	locked, err1 := lock.Stat()
	named, err2 := os.Stat(lock.Path())
	return err1 == nil && err2 == nil && os.SameFile(locked, named)
}

// pin keeps a published kernel from being pruned for as long as the result is reachable.
func pin(dir string) *flock.Flock {
	if !exists(filepath.Join(dir, manifestFile)) {
		return nil
	}
	// A kernel on a read-only or lockless file system still runs.
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryRLock()
	touch(dir)
	return lock
}

// touch marks an entry as used. If it cannot, the entry is only pruned sooner.
func touch(dir string) {
	now := time.Now()
	_ = os.Chtimes(filepath.Join(dir, lockFile), now, now)
}

// prune removes the entries that were used longest ago, except those in use.
func (s shelf) prune() error {
	dir, err := cachedir.Path(s.name)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var live []string
	var errs []error
	used := map[string]time.Time{}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if strings.HasSuffix(path, trashSuffix) {
			errs = append(errs, os.RemoveAll(path))
		} else if info, err := os.Stat(filepath.Join(path, lockFile)); err == nil {
			live, used[path] = append(live, path), info.ModTime()
		}
	}
	slices.SortFunc(live, func(a, b string) int { return used[b].Compare(used[a]) })
	for _, path := range live[min(s.keep, len(live)):] {
		lock := flock.New(filepath.Join(path, lockFile))
		if locked, _ := lock.TryLock(); locked && stillThere(lock) {
			errs = append(errs, discard(path))
		}
		errs = append(errs, lock.Close())
	}
	return errors.Join(errs...)
}

// discard removes a directory so that nobody sees half of it under its name.
func discard(dir string) error {
	trash := dir + trashSuffix
	if err := os.RemoveAll(trash); err != nil {
		return err
	}
	if err := os.Rename(dir, trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(trash)
}

// holds reports whether a file exists and has this content.
func holds(path, content string) bool {
	data, err := os.ReadFile(path)
	return err == nil && string(data) == content
}
