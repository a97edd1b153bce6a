package kernel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const manifestFile = "manifest.json"

// A manifest records what a published kernel was made from.
type manifest struct {
	Source       string    `json:"source"`
	SourceDigest string    `json:"source_digest"`
	Profile      string    `json:"profile"`
	Compiler     string    `json:"compiler"`
	CompilerPath string    `json:"compiler_path,omitempty"`
	Patches      []string  `json:"patches,omitempty"` // in the kernel's directory, in order
	Dropped      []string  `json:"dropped,omitempty"`
	Traced       []string  `json:"traced,omitempty"`
	RaceVersion  int       `json:"race_version,omitempty"`
	Built        time.Time `json:"built"`
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return m, err
	}
	return m, json.Unmarshal(data, &m)
}

// publish assembles the kernel that make left, and moves it to dir in one step.
func (w *workspace) publish(ctx context.Context, dir string, files index, patches []patch, modules string, m manifest) (err error) {
	stage := filepath.Join(w.dir, "stage")
	if err := os.RemoveAll(stage); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	if err := w.copyProducts(stage); err != nil {
		return err
	}
	if err := w.copyModules(stage, modules); err != nil {
		return err
	}
	if err := w.linkSource(ctx, filepath.Join(stage, "source"), files); err != nil {
		return err
	}
	small := map[string][]byte{lockFile: nil}
	for i, p := range patches {
		rel := fmt.Sprintf("patches/%02d-%s", i+1, filepath.Base(p.path))
		m.Patches, small[rel] = append(m.Patches, rel), p.text
	}
	if small[manifestFile], err = json.MarshalIndent(m, "", "  "); err != nil {
		return err
	}
	for rel, data := range small {
		name := filepath.Join(stage, rel)
		if err := withParents(name, func() error { return os.WriteFile(name, data, 0o644) }); err != nil {
			return err
		}
	}
	if _, err := open(stage); err != nil {
		return fmt.Errorf("make succeeded, but its kernel is of no use: %w", err)
	}
	// The directory exists if a build of an equal tree elsewhere was quicker.
	if err := os.Rename(stage, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// copyProducts copies and does not link, because the next make may write over its files.
func (w *workspace) copyProducts(stage string) error {
	for from, to := range map[string]string{
		"vmlinux": "vmlinux", bootImage: bootTarget, ".config": ".config", "System.map": "System.map", releaseFile: releaseFile,
	} {
		if err := copyFile(filepath.Join(w.objects, from), filepath.Join(stage, to)); err != nil {
			return err
		}
	}
	for _, rel := range []string{"include/generated", archGenerated} {
		if err := os.CopyFS(filepath.Join(stage, rel), os.DirFS(filepath.Join(w.objects, rel))); err != nil {
			return err
		}
	}
	return nil
}

func (w *workspace) linkSource(ctx context.Context, root string, files index) error {
	for _, rel := range files.paths() {
		err, name := ctx.Err(), filepath.Join(root, rel)
		if target := files[rel].Content.Link; err == nil && target != "" {
			err = withParents(name, func() error { return os.Symlink(target, name) })
		} else if err == nil {
			err = linkFile(filepath.Join(w.source, rel), name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	return withParents(to, func() error {
		out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
		if err != nil {
			return err
		}
		_, err = io.Copy(out, in)
		return errors.Join(err, out.Close())
	})
}
