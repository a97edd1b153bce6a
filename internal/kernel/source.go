package kernel

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// A source is a tree or a tarball of the user's, as it was at one moment.
type source struct {
	path   string
	digest string
	files  index // nil for a tarball
}

// A tree is a source that can be read file by file.
type tree struct {
	root  string
	files index
	// shared is set if the files are the cache's own, and so may be hard-linked.
	shared bool
}

// identity is what stays the same while a tree is edited.
func (s *source) identity() string {
	if s.files == nil {
		return s.digest
	}
	return s.path
}

func identifySource(ctx context.Context, name string) (*source, error) {
	path, err := filepath.Abs(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, userinput.Errorf("no kernel source at %s: %w", name, errors.Unwrap(err))
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	if !info.Mode().IsRegular() && !IsSourceTree(path) {
		return nil, userinput.Errorf("%s is not a tarball or the top of a kernel source tree, "+
			"which holds Makefile, Kconfig and init/main.c", name)
	}
	entry, err := digestShelf.hold(ctx, keyOf(path), func() {})
	if err != nil {
		return nil, err
	}
	defer entry.release()
	s, memo := &source{path: path}, filepath.Join(entry.dir, "index")
	if info.IsDir() {
		s.files, err = (&scanner{root: path, sourceOnly: true, users: true}).scan(ctx, memo)
		s.digest = s.files.digest(everyFile)
	} else {
		s.digest, err = digestTarball(path, info, memo)
	}
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) && within(path, pathErr.Path) && errors.Is(err, fs.ErrPermission) {
		err = userinput.Bad(err)
	}
	return s, err
}

func digestTarball(path string, info fs.FileInfo, memo string) (string, error) {
	old := loadIndex(memo)[path]
	file, err := indexFile(path, info, userStamp(info), old)
	if err == nil && file != old {
		err = index{path: file}.save(memo)
	}
	return hex.EncodeToString(file.Content.Sum[:]), err
}

// withTree calls use with the source's files, which for a tarball are unpacked once.
func (s *source) withTree(ctx context.Context, progress Progress, use func(tree) error) error {
	if s.files != nil {
		return use(tree{root: s.path, files: s.files})
	}
	entry, err := tarballShelf.hold(ctx, keyOf(s.digest), func() { progress.Step("Waiting for another build of this tarball") })
	if err != nil {
		return err
	}
	defer entry.release()
	root, seal := filepath.Join(entry.dir, "source"), filepath.Join(entry.dir, "digest")
	scan := func() (index, error) {
		return (&scanner{root: root, sourceOnly: true}).scan(ctx, filepath.Join(entry.dir, "index"))
	}
	// Published kernels link to these files, so an edit made there shows here and breaks the seal.
	files, err := scan()
	if err != nil || !holds(seal, files.digest(everyFile)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		progress.Step("Unpacking " + s.path)
		if err := unpack(ctx, s.path, root); err != nil {
			return err
		}
		if files, err = scan(); err != nil {
			return err
		}
		if err := renameio.WriteFile(seal, []byte(files.digest(everyFile)), 0o644); err != nil {
			return err
		}
	}
	return use(tree{root: root, files: files, shared: true})
}

// unpack puts the source tree that a tarball holds at root.
func unpack(ctx context.Context, tarball, root string) (err error) {
	scratch := root + ".new"
	if err := errors.Join(discard(root), discard(scratch), os.Mkdir(scratch, 0o755)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	var output bytes.Buffer
	// Times from the archive may lie in the future, which makes make rebuild for ever.
	cmd := exec.Command("tar", "--extract", "--touch", "--no-same-owner", "--force-local", "--file", tarball)
	cmd.Dir, cmd.Stdout, cmd.Stderr = scratch, &output, &output
	cmd.Env = append(toolEnvironment(), "XZ_DEFAULTS=--threads=0")
	if err := runGuarded(ctx, cmd, filepath.Join(filepath.Dir(root), "running")); err != nil {
		return explainFailure(ctx, "cannot unpack "+tarball, err, output.String())
	}
	entries, err := os.ReadDir(scratch)
	if err != nil {
		return err
	}
	candidates := []string{scratch}
	for _, e := range entries {
		candidates = append(candidates, filepath.Join(scratch, e.Name()))
	}
	if i := slices.IndexFunc(candidates, IsSourceTree); i >= 0 {
		return os.Rename(candidates[i], root)
	}
	return userinput.Errorf("%s holds no kernel source tree", tarball)
}

// distroVersion is the release that the profiles and descriptions are tested with.
const distroVersion = "6.12"

// DistroPackage has the default kernel's source, on Debian and Ubuntu.
const DistroPackage = "linux-source-" + distroVersion

// DistroSource returns the tarball of the distribution's kernel source: that of Linux 6.12 if it
// is installed, or else the newest.
func DistroSource() (string, error) { return distroSourceIn("/usr/src") }

func distroSourceIn(dir string) (string, error) {
	tarballs, err := filepath.Glob(filepath.Join(dir, "linux-source-*.tar.*"))
	if err != nil || len(tarballs) == 0 {
		return "", fmt.Errorf("no kernel source in %s; install the package %s (or linux-source), "+
			"or name a kernel tree or tarball", dir, DistroPackage)
	}
	rank := func(path string) []int {
		version := strings.TrimPrefix(filepath.Base(path), "linux-source-")
		r := make([]int, 4)
		if strings.HasPrefix(version, distroVersion+".") {
			r[0] = 1
		}
		_, _ = fmt.Sscanf(version, "%d.%d.%d", &r[1], &r[2], &r[3]) // numbers that are missing stay zero
		return r
	}
	return slices.MaxFunc(tarballs, func(a, b string) int { return slices.Compare(rank(a), rank(b)) }), nil
}
