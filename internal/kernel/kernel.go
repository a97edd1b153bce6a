// Package kernel builds Linux kernels for fuzzing, and opens them and the kernels that users build.
package kernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Kernel is a built kernel that Quern can run. Its paths are absolute.
type Kernel struct {
	Dir     string // what Open takes
	Source  string // the source tree, or "" if it is unknown
	Objects string // the directory that holds include/generated, or "" if there is none
	Vmlinux string
	Image   string // the bzImage, for QEMU's -kernel
	Release string // as uname -r prints it, or "" if it is unknown
	BuildID string // the GNU build id of Vmlinux, in hex
	Config  Config

	pinned *flock.Flock // keeps the cache from pruning Dir while the Kernel is in use
}

const releaseFile = "include/config/kernel.release"

// ErrNotBuilt is wrapped by the error of Open for a source tree that holds no kernel.
var ErrNotBuilt = errors.New("a kernel source tree that has not been built")

// Open opens a directory that Build made, or one where the user built a kernel, in the source tree
// or with O=. It checks that the kernel has the options that Quern needs.
func Open(dir string) (*Kernel, error) {
	k, err := openPinned(dir)
	return k, userinput.Bad(err)
}

// openPinned pins first, so that what it opens cannot be pruned in between.
func openPinned(dir string) (*Kernel, error) {
	pinned := pin(dir)
	k, err := open(dir)
	if err == nil {
		k.pinned = pinned
	} else if pinned != nil {
		_ = pinned.Close() // nothing was written
	}
	return k, err
}

func open(dir string) (*Kernel, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	k := &Kernel{Dir: dir, Vmlinux: filepath.Join(dir, "vmlinux"), Source: findSource(dir)}
	configPath := filepath.Join(dir, ".config")
	switch info, err := os.Stat(dir); {
	case err != nil:
		return nil, fmt.Errorf("no kernel at %s: %w", dir, errors.Unwrap(err))
	case !info.IsDir():
		return nil, fmt.Errorf("%s is a file; name the directory that holds vmlinux and .config", dir)
	case !exists(k.Vmlinux) && IsSourceTree(dir):
		return nil, fmt.Errorf("%s is %w; run 'quern kernel build --source %[1]s'", dir, ErrNotBuilt)
	case !exists(k.Vmlinux):
		return nil, fmt.Errorf("%s holds no vmlinux; name the directory where a kernel was built", dir)
	case !exists(configPath):
		return nil, fmt.Errorf("%s holds no .config; Quern needs the one that vmlinux was built with", dir)
	}
	notes, err := readVmlinux(k.Vmlinux)
	if err != nil {
		return nil, err
	}
	all, err := readSettings(configPath)
	if err != nil {
		return nil, err
	}
	k.BuildID, k.Config = notes.buildID, all.config()
	if lacking := k.Config.lacking(); lacking != "" {
		return nil, fmt.Errorf("the kernel in %s lacks options that Quern needs:%s\n"+
			"Turn them on and build it again, or let 'quern kernel build --kconfig %s' do so", dir, lacking, configPath)
	}
	if k.Image = findImage(dir); k.Image == "" {
		return nil, fmt.Errorf("%s holds no %s; run 'make %s'", dir, bootImage, bootTarget)
	}
	if exists(filepath.Join(dir, "include/generated")) {
		k.Objects = dir
	}
	k.Release = findRelease(dir)
	return k, nil
}

// IsSourceTree reports whether dir is the top of a Linux source tree.
func IsSourceTree(dir string) bool {
	for _, name := range []string{"Makefile", "Kconfig", "init/main.c"} {
		if !exists(filepath.Join(dir, name)) {
			return false
		}
	}
	return true
}

// HasGit reports whether dir is the top of a git repository.
func HasGit(dir string) bool { return dir != "" && exists(filepath.Join(dir, ".git")) }

// findSource follows the link named "source" that make leaves in an O= directory.
func findSource(dir string) string {
	if IsSourceTree(dir) {
		return dir
	}
	if source, err := filepath.EvalSymlinks(filepath.Join(dir, "source")); err == nil && IsSourceTree(source) {
		return source
	}
	return ""
}

func findImage(dir string) string {
	for _, name := range []string{bootImage, bootTarget} {
		if path := filepath.Join(dir, name); exists(path) {
			return path
		}
	}
	return ""
}

func findRelease(dir string) string {
	release, err := os.ReadFile(filepath.Join(dir, releaseFile))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(release))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
