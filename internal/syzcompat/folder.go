package syzcompat

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Files returns the files of a folder in order, or the path itself if it is no folder. Hidden files,
// editors' backups and inner folders are left out.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	var files []string
	for _, e := range entries {
		name := filepath.Join(path, e.Name())
		if strings.HasPrefix(e.Name(), ".") || strings.HasSuffix(name, "~") || strings.HasSuffix(name, ".swp") {
			continue
		}
		// Opening a pipe would wait for ever. A broken link stays, so that its reader names it.
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
			files = append(files, name)
		}
	}
	return files, nil
}
