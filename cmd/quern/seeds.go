package main

import (
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// loadSeeds reads the programs that come with descriptions, in their folder seeds or test. Those are
// also for other architectures and kernels, so what does not fit is left out.
func loadSeeds(target *syzlang.Target, dirs []string, withBuiltin bool) (seeds []*prog.Prog, err error) {
	if len(dirs) == 0 || withBuiltin {
		dirs = append(slices.Clone(dirs), descriptions.Name)
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		files := os.DirFS(dir)
		if dir == descriptions.Name {
			files = descriptions.Source().FS
		}
		for _, folder := range []string{"seeds", "test"} {
			entries, _ := fs.ReadDir(files, folder) // there need be none
			for _, entry := range entries {
				name := path.Join(folder, entry.Name())
				if info, err := fs.Stat(files, name); err != nil || !info.Mode().IsRegular() || info.Size() > prog.MaxText {
					continue
				}
				text, err := fs.ReadFile(files, name)
				if err != nil {
					return nil, userinput.Errorf("%s: %w", dir, err)
				}
				if p, _, err := prog.Repair(target, name, text); err == nil && len(p.Calls) > 0 {
					seeds = append(seeds, p)
				}
			}
		}
	}
	return seeds, nil
}
