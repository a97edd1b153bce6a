package vm

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

var mkfsPackages = map[string]string{"ext4": "e2fsprogs", "f2fs": "f2fs-tools", "jfs": "jfsutils", "xfs": "xfsprogs", "btrfs": "btrfs-progs"}

// findMkfs also looks where only root's PATH does.
func findMkfs(fsType string) (string, error) {
	name := "mkfs." + fsType
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	if pkg, known := mkfsPackages[fsType]; known {
		return "", fmt.Errorf("%s is needed; on Debian and Ubuntu, install %s", name, pkg)
	}
	return "", fmt.Errorf("%s is needed, and is not installed", name)
}

func (c *Config) checkVolumes() error {
	if len(c.Volumes) > job.MaxVolumes {
		return userinput.Errorf("a VM has at most %d volumes, not %d", job.MaxVolumes, len(c.Volumes))
	}
	for _, v := range c.Volumes {
		if err := v.Check(); err != nil {
			return userinput.Bad(err)
		}
		if _, err := findMkfs(v.Type); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) volumeTypes() (types []string) {
	for _, v := range c.Volumes {
		types = append(types, v.Type)
	}
	return types
}

func (c *Config) withVolumes(ctx context.Context, initramfs []byte) ([]byte, error) {
	var volumes []guest.Volume
	for _, v := range c.Volumes {
		image, err := volumeImage(ctx, v)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, guest.Volume{Type: v.Type, Options: v.Options, Image: image})
	}
	return guest.WithVolumes(initramfs, volumes)
}

// volumeImage keeps what it makes, so that a replay gets the same identifiers and hash seeds.
func volumeImage(ctx context.Context, v job.Volume) (_ []byte, err error) {
	dir, err := cachedir.Path("volumes")
	if err != nil {
		return nil, err
	}
	kept := filepath.Join(dir, fmt.Sprintf("%s-%.8x", v.Type, sha256.Sum256(fmt.Appendf(nil, "%d %q", v.SizeMB, v.Mkfs))))
	if packed, err := os.ReadFile(kept); err == nil {
		return packed, nil
	}
	scratch, err := os.MkdirTemp(dir, "mkfs")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	packed, err := mkfs(ctx, v, scratch)
	if err != nil {
		return nil, err
	}
	partial := filepath.Join(scratch, "packed")
	if err := os.WriteFile(partial, packed, 0o644); err != nil {
		return nil, err
	}
	return packed, os.Rename(partial, kept)
}

func mkfs(ctx context.Context, v job.Volume, dir string) ([]byte, error) {
	tool, err := findMkfs(v.Type)
	if err != nil {
		return nil, err
	}
	image, err := os.Create(filepath.Join(dir, "image"))
	if err != nil {
		return nil, err
	}
	defer image.Close()
	if err := image.Truncate(int64(v.SizeMB) << 20); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, tool, v.Mkfs...)
	cmd.Args, cmd.Dir = append(cmd.Args, "image"), dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, userinput.Errorf("%v failed on %d MB: %w\n%s", cmd.Args, v.SizeMB, err, bytes.TrimSpace(output))
	}
	return guest.PackImage(bufio.NewReaderSize(image, 1<<20))
}
