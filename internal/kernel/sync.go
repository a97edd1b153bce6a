package kernel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// sync makes the workspace's source equal to want, and returns the paths that it changed. It starts
// from what is on the disk, so it also mends whatever a killed build left.
//
// Files are replaced and never rewritten, because published kernels hold hard links to them.
func (w *workspace) sync(ctx context.Context, want *patchedTree) ([]string, error) {
	if err := os.MkdirAll(w.source, 0o755); err != nil {
		return nil, err
	}
	memo := filepath.Join(w.dir, "index")
	have, err := (&scanner{root: w.source}).scan(ctx, memo)
	if err != nil {
		return nil, err
	}
	var changed []string
	for rel := range have {
		if _, wanted := want.files[rel]; !wanted {
			if err := os.Remove(filepath.Join(w.source, rel)); err != nil {
				return nil, err
			}
			delete(have, rel)
			changed = append(changed, rel)
		}
	}
	// A link keeps the file's old time, which would hide the change from make once there are objects.
	link := want.shared && !exists(w.objects)
	for _, rel := range want.files.paths() {
		c := want.files[rel].Content
		if old, ok := have[rel]; ok && old.Content == c {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		name := filepath.Join(w.source, rel)
		if err := want.place(rel, name, link); err != nil {
			return nil, err
		}
		info, err := os.Lstat(name)
		if err != nil {
			return nil, err
		}
		have[rel] = indexed{c, ownStamp(info)}
		changed = append(changed, rel)
	}
	return changed, have.save(memo)
}

// place creates the file rel at name, in place of whatever is there.
func (t *patchedTree) place(rel, name string, link bool) error {
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	c, origin := t.files[rel].Content, filepath.Join(t.root, rel)
	data, patched := t.changed[rel]
	switch {
	case c.Link != "":
		return withParents(name, func() error { return os.Symlink(c.Link, name) })
	case link && !patched:
		return linkFile(origin, name)
	case !patched:
		var err error
		if data, err = os.ReadFile(origin); err != nil {
			return err
		}
		if sha256.Sum256(data) != c.Sum {
			return fmt.Errorf("%s changed while it was being copied; build again", origin)
		}
	}
	mode := fs.FileMode(0o644)
	if c.Executable {
		mode = 0o755
	}
	return withParents(name, func() error { return os.WriteFile(name, data, mode) })
}

// withParents runs create, and again after making the directories if they were missing.
func withParents(name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return create()
}

// linkFile makes a hard link, or a copy on a file system that has none.
func linkFile(from, to string) error {
	if withParents(to, func() error { return os.Link(from, to) }) == nil {
		return nil
	}
	return copyFile(from, to)
}
