package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrDoesNotCompile is wrapped by the error for a standalone program that the compiler refuses.
var ErrDoesNotCompile = errors.New("it does not compile")

// Standalone compiles a C program, and returns an initramfs in which the Launcher runs it. The
// program is never run here. Without a source, the kernel only boots. dir is as for Initramfs.
func Standalone(ctx context.Context, dir string, source []byte) ([]byte, error) {
	image, err := Launcher.Initramfs(ctx, dir)
	if err != nil {
		return nil, err
	}
	launcher, err := os.ReadFile(image)
	if err != nil || len(source) == 0 {
		return launcher, err
	}
	scratch, err := os.MkdirTemp("", "quern-repro")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // it is only temporary
	if err := os.WriteFile(filepath.Join(scratch, "repro.c"), source, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, Compiler, "-static", "-pthread", "-s", "-o", "repro", "repro.c")
	cmd.Dir = scratch
	if output, err := cmd.CombinedOutput(); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		const shown = 4 << 10
		return nil, fmt.Errorf("%w: %w\n%s", ErrDoesNotCompile, err, bytes.TrimSpace(output[:min(len(output), shown)]))
	}
	// The kernel unpacks one archive after another.
	program, err := pack(filepath.Join(scratch, "repro"))
	return append(launcher, program...), err
}
