// Package guest holds the C programs that run as a VM's init, and packs them into an initramfs.
package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
)

//go:embed executor floor launcher
var sources embed.FS

// Program names a directory of C source.
type Program string

// The programs.
const (
	// Executor runs the jobs that the host queues.
	Executor Program = "executor"
	// Floor runs fixed calls in a bare loop, as a yardstick for the executor.
	Floor Program = "floor"
	// Launcher runs a standalone program, such as a C reproducer; see Standalone.
	Launcher Program = "launcher"
)

// Compiler is the host's C compiler.
const Compiler = "cc"

// Position-independent, because the executor's guard relies on all its memory being high.
var flags = []string{"-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-static-pie", "-pthread", "-s"}

// Source returns the program's files.
func (p Program) Source() (fs.FS, error) { return fs.Sub(sources, string(p)) }

// Initramfs returns the path of an initramfs that has p as /init, building it in dir unless it is
// there already.
func (p Program) Initramfs(ctx context.Context, dir string) (string, error) {
	digest, err := digestSources()
	if err != nil {
		return "", err
	}
	image := filepath.Join(dir, fmt.Sprintf("%s-%x.cpio", p, digest[:8]))
	if _, err := os.Stat(image); err == nil {
		return image, nil
	}
	scratch, err := os.MkdirTemp(dir, "build")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // what is left is only cache
	binary, err := p.Compile(ctx, scratch)
	if err != nil {
		return "", err
	}
	if err := packFile(binary, binary+".cpio"); err != nil {
		return "", fmt.Errorf("packing the %s: %w", p, err)
	}
	return image, os.Rename(binary+".cpio", image)
}

// Compile builds p in the empty directory dir, and returns the binary's path.
func (p Program) Compile(ctx context.Context, dir string) (string, error) {
	// All of them, since the launcher includes a header of the executor's.
	if err := os.CopyFS(dir, sources); err != nil {
		return "", err
	}
	files, err := fs.Glob(sources, string(p)+"/*.c")
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, Compiler, append(append([]string{"-o", "init"}, flags...), files...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the %s needs a C compiler and a static C library (gcc and libc6-dev): %w\n%s",
			p, err, bytes.TrimSpace(output))
	}
	return filepath.Join(dir, "init"), nil
}

func digestSources() ([]byte, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, flags)
	err := fs.WalkDir(sources, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		fmt.Fprintf(hash, "%s %d %s", name, len(text), text)
		return err
	})
	return hash.Sum(nil), err
}

func packFile(binary, image string) error {
	archive, err := pack(binary)
	if err != nil {
		return err
	}
	return os.WriteFile(image, archive, 0o644)
}

// pack returns an archive that has a binary at its root.
func pack(binary string) ([]byte, error) {
	content, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	if err := w.WriteHeader(&cpio.Header{Name: filepath.Base(binary), Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	if _, err := w.Write(content); err != nil {
		return nil, err
	}
	err = w.Close()
	return archive.Bytes(), err
}
