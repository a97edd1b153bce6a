package extract

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Tree is where a kernel's headers are. It is only ever read.
type Tree struct {
	// Source is the top of the source tree, and Objects the directory that holds include/generated.
	Source, Objects string
}

// ErrUnprepared is wrapped by the error of OpenTree for a source tree with no generated headers.
var ErrUnprepared = errors.New("a kernel source tree with no generated headers")

// OpenTree opens a directory where a kernel was built, or at least prepared, in the source tree or
// with O=.
func OpenTree(dir string) (Tree, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Tree{}, err
	}
	if _, err := os.Stat(dir); err != nil {
		return Tree{}, userinput.Errorf("no kernel at %s: %w", dir, errors.Unwrap(err))
	}
	tree := Tree{Source: dir, Objects: dir}
	if !kernel.IsSourceTree(dir) {
		tree.Source = filepath.Join(dir, "source")
	}
	switch {
	case !kernel.IsSourceTree(tree.Source):
		return Tree{}, userinput.Errorf("%s is neither a kernel source tree nor a build directory with a link named source", dir)
	case exists(filepath.Join(dir, "arch/x86/include/generated/uapi/asm/unistd_64.h")) &&
		exists(filepath.Join(dir, "include/generated/autoconf.h")):
		return tree, nil
	case tree.Source == dir:
		return Tree{}, userinput.Errorf("%s is %w", dir, ErrUnprepared)
	default:
		return Tree{}, userinput.Errorf("%s has no generated x86 headers; run 'make prepare' there", dir)
	}
}

// Prepare generates the headers of the default configuration of source, in the empty directory objects.
func Prepare(ctx context.Context, source, objects string) (Tree, error) {
	source, err := filepath.Abs(source)
	if err != nil {
		return Tree{}, err
	}
	// prepare0 is the part of prepare that makes headers; the rest builds objtool.
	for _, goal := range []string{"x86_64_defconfig", "prepare0"} {
		cmd := command(ctx, "make", "-s", "-j"+strconv.Itoa(runtime.NumCPU()), "-C", source, "O="+objects, "ARCH=x86_64", goal)
		if output, err := cmd.CombinedOutput(); err != nil {
			return Tree{}, fmt.Errorf("generate the headers of %s: %w\n%s", source, err, lastLines(string(output)))
		}
	}
	return Tree{Source: source, Objects: objects}, nil
}

// CompilerFlags make the compiler read C from its input as the kernel's build would. They search where
// that does, then in the description's incdirs, then at the top of the tree, for private headers.
func (t Tree) CompilerFlags(incdirs []string) []string {
	dirs := []string{
		t.Source + "/arch/x86/include", t.Objects + "/arch/x86/include/generated",
		t.Source + "/include", t.Objects + "/include",
		t.Source + "/arch/x86/include/uapi", t.Objects + "/arch/x86/include/generated/uapi",
		t.Source + "/include/uapi", t.Objects + "/include/generated/uapi",
	}
	for _, dir := range incdirs {
		dirs = append(dirs, filepath.Join(t.Source, dir))
		// A driver's headers may lie outside the tree.
		if filepath.IsAbs(dir) {
			dirs = append(dirs, dir)
		}
	}
	flags := append(slices.Clone(compilerFlags), "-nostdinc")
	for _, dir := range append(dirs, t.Source, t.Source+"/include/linux") {
		flags = append(flags, "-I"+dir)
	}
	return append(flags, "-include", t.Source+"/include/linux/kconfig.h", "-x", "c", "-")
}

// command prepares a tool that ends, with its children, when ctx does. Its messages are in English
// so that they can be read, and it sees no variable that would redirect its output.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return !slices.Contains([]string{"PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"}, name) && !strings.HasPrefix(name, "NIX_")
	}), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

func lastLines(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
