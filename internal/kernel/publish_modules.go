package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// MaxModules is how many options may be =m before modules are built only on request. A
// distribution's thousands take hours and tens of gigabytes.
const MaxModules = 300

// The targets of make that concern modules.
const (
	allModules = "modules"
	onlyTools  = "modules_prepare" // what the build of an out-of-tree module needs
)

// Where Kbuild leaves what it knows of modules. A published kernel has them in the same places.
const (
	moduleList  = "modules.order"
	builtinList = "modules.builtin"
	exportList  = "Module.symvers"
)

// moduleTarget is empty for a kernel that cannot load any.
func (b *build) moduleTarget(c Config) string {
	if !c.Has("MODULES") {
		return ""
	}
	count := 0
	for _, value := range c {
		if value == "m" {
			count++
		}
	}
	if count <= MaxModules || b.spec.AllModules {
		return allModules
	}
	b.progress.Note(fmt.Sprintf("%d options are =m, so the kernel's own modules are not built. "+
		"Set those that you want to =y in a fragment, or give --all-modules", count))
	return onlyTools
}

// copyModules publishes the modules that target made, and what building another needs.
func (w *workspace) copyModules(stage, target string) error {
	if target == "" {
		return nil
	}
	wanted := []string{
		builtinList, "include/config/auto.conf", "tools/objtool/objtool", "tools/bpf/resolve_btfids/resolve_btfids", "scripts",
	}
	exports := "vmlinux.symvers"
	if target == allModules {
		files, err := listModules(w.objects, moduleList)
		if err != nil {
			return err
		}
		wanted, exports = append(append(wanted, moduleList), files...), exportList
	}
	if exists(filepath.Join(w.objects, exports)) {
		if err := copyFile(filepath.Join(w.objects, exports), filepath.Join(stage, exportList)); err != nil {
			return err
		}
	}
	for _, top := range wanted {
		err := fs.WalkDir(os.DirFS(w.objects), top, func(rel string, e fs.DirEntry, err error) error {
			if err != nil || !e.Type().IsRegular() || filepath.Ext(rel) == ".o" || filepath.Ext(rel) == ".cmd" {
				return err
			}
			return copyFile(filepath.Join(w.objects, rel), filepath.Join(stage, rel))
		})
		// Which tools there are depends on the configuration.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// listModules returns the .ko files that one of Kbuild's lists names. Since Linux 6.2 it names their objects.
func listModules(dir, list string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(dir, list))
	files := strings.Fields(string(text))
	for i, file := range files {
		files[i] = strings.TrimSuffix(file, filepath.Ext(file)) + ".ko"
	}
	return files, err
}
