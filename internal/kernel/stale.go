package kernel

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// EditedSince returns a C file of the user's git tree that is newer than the kernel built from it, or "".
// Only git can tell such a file from one that the build wrote.
func (k *Kernel) EditedSince(ctx context.Context) string {
	built, err := os.Stat(k.Vmlinux)
	if _, notOurs := readManifest(k.Dir); err != nil || notOurs == nil || k.Source == "" {
		return ""
	}
	files, _ := exec.CommandContext(ctx, "git", "-C", k.Source, "ls-files", "-z", "*.c", "*.h", ":!tools", ":!samples").Output()
	for name := range strings.SplitSeq(string(files), "\x00") {
		if file, err := os.Stat(filepath.Join(k.Source, name)); name != "" && err == nil && file.ModTime().After(built.ModTime()) {
			return name
		}
	}
	return ""
}
