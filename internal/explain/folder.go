package explain

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// folder remembers what it made, so that a failure removes that and nothing else. It is written in
// place: renaming over an empty directory would strand a shell that is in it.
type folder struct{ made []string }

func writeFolder(dir string, files []file) ([]string, error) {
	if dir == "" {
		return nil, userinput.Errorf("name a directory to export to")
	}
	dir = filepath.Clean(dir)
	switch present, err := os.ReadDir(dir); {
	case len(present) > 0:
		return nil, userinput.Errorf("%s is not empty; export to a new or empty directory", dir)
	case errors.Is(err, syscall.ENOTDIR):
		return nil, userinput.Errorf("%s is not a directory; export to a new or empty one", dir)
	}
	var f folder
	paths, err := f.fill(dir, files)
	if err == nil {
		return paths, nil
	}
	err = fmt.Errorf("exporting to %s: %w", dir, err)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrExist) {
		err = userinput.Bad(err)
	}
	for _, path := range slices.Backward(f.made) {
		err = errors.Join(err, os.Remove(path))
	}
	return nil, err
}

func (f *folder) fill(dir string, files []file) ([]string, error) {
	if err := f.mkdirAll(dir); err != nil {
		return nil, err
	}
	var paths []string
	for _, file := range files {
		path := filepath.Join(dir, file.name)
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, file.mode)
		if err != nil {
			return nil, err
		}
		f.made, paths = append(f.made, path), append(paths, path)
		_, err = out.Write(file.data)
		if err := errors.Join(err, out.Close()); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (f *folder) mkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := f.mkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	f.made = append(f.made, dir)
	return nil
}
