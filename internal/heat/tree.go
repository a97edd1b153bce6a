// Package heat lays a work directory's counts over the kernel's source: how often each line has run, which are rare,
// and which programs reach them.
package heat

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Tree is the build that a campaign ran, with its source. It names a file from the top of the kernel's tree, and one of
// a module from elsewhere as "[module]/file".
type Tree struct {
	Kernel  *kernel.Kernel
	Modules []kernel.Module
	// BuildID covers the modules.
	BuildID string
}

// OpenTree fails if the kernel or a module has been removed or built over. The kernel is also looked for in movedTo,
// unless that is empty.
func OpenTree(db *store.Store, past store.Kernel, movedTo string) (*Tree, error) {
	k, err := kernel.Open(past.Dir)
	if (err != nil || k.BuildID != past.Vmlinux()) && movedTo != "" {
		k, err = kernel.Open(movedTo)
	}
	if err == nil && k.BuildID != past.Vmlinux() {
		err = fmt.Errorf("%s is another build, with the id %s", k.Dir, k.BuildID)
	}
	if err != nil {
		return nil, userinput.Errorf("the counts are of Linux %s with the build id %s, and %w; name it with --kernel, or fuzz to count afresh", past.Release, past.Vmlinux(), err)
	}
	modules, err := db.Loaded(past.BuildID)
	if err != nil {
		return nil, err
	}
	for _, m := range modules {
		if err := m.Check(); err != nil {
			return nil, userinput.Bad(err)
		}
	}
	return &Tree{k, modules, past.BuildID}, nil
}

// InModule names a file of a module's own.
func InModule(module, file string) string { return "[" + module + "]/" + file }

// Name takes one of package focus, and returns "" for a file that is in no tree.
func (t *Tree) Name(file string) string {
	for _, m := range t.Modules {
		if rel, own := strings.CutPrefix(file, m.Source+"/"); own && m.Source != "" {
			return InModule(m.Name, rel)
		}
	}
	if !fs.ValidPath(file) {
		return ""
	}
	return file
}

// locate returns the top of a file's tree, its name from there, and what was built from it.
func (t *Tree) locate(name string) (top, rel, built string) {
	for _, m := range t.Modules {
		if rel, own := strings.CutPrefix(name, InModule(m.Name, "")); own {
			return m.Source, rel, m.File
		}
	}
	return t.Kernel.Source, name, t.Kernel.Vmlinux
}

// Path returns where a file should be.
func (t *Tree) Path(name string) string {
	top, rel, _ := t.locate(name)
	return filepath.Join(top, rel)
}

// A tree also has keys, and perhaps a .git with credentials.
var sourceName = regexp.MustCompile(`\.([chS]|rs)$`)

// IsSource reports whether a file may be shown.
func IsSource(name string) bool { return sourceName.MatchString(name) && fs.ValidPath(name) }

// Larger files are tables of registers.
const maxSourceSize = 4 << 20

// Text is a file's content.
type Text struct {
	Lines []string
	// Changed is set if it is newer than the build, so that its lines may have moved.
	Changed bool
}

func (t *Tree) isChanged(name string) bool {
	top, rel, built := t.locate(name)
	source, err := os.Stat(filepath.Join(top, rel))
	product, gone := os.Stat(built)
	return top != "" && err == nil && gone == nil && source.ModTime().After(product.ModTime())
}

// Read refuses whatever is no source file inside the tree, links that lead out of it too.
func (t *Tree) Read(name string) (Text, error) {
	top, rel, _ := t.locate(name)
	if top == "" {
		return Text{}, userinput.Errorf("%s has no link named source to the kernel's tree", t.Kernel.Dir)
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return Text{}, userinput.Bad(err)
	}
	defer root.Close()
	// Opening a pipe would block.
	info, err := root.Stat(rel)
	target, broken := filepath.EvalSymlinks(filepath.Join(top, rel))
	if err != nil || broken != nil || !IsSource(rel) || !sourceName.MatchString(target) || !info.Mode().IsRegular() {
		return Text{}, userinput.Errorf("%.200q is no source file of the kernel's tree", name)
	} else if info.Size() > maxSourceSize {
		return Text{}, userinput.Errorf("%s is larger than %d MB", name, maxSourceSize>>20)
	}
	content, err := root.ReadFile(rel)
	return Text{strings.Split(strings.TrimSuffix(string(content), "\n"), "\n"), t.isChanged(name)}, err
}
