package explain

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// tree is the directory of a kernel's source, or "". Names come from the guest and from debug
// information, so it is only ever read through an os.Root.
type tree string

// maxSourceSize is above that of the kernel's largest file, a header of 24 MB.
const maxSourceSize = 32 << 20

func (t tree) stat(name string) (fs.FileInfo, error) {
	root, err := os.OpenRoot(string(t))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Stat(name)
}

func (t tree) read(name string) (string, error) {
	root, err := os.OpenRoot(string(t))
	if err != nil {
		return "", errors.New("the source tree cannot be opened")
	}
	defer root.Close()
	// Opening a pipe would block.
	if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxSourceSize {
		return "", fmt.Errorf("%s is not a file of the source tree", name)
	}
	text, err := root.ReadFile(name)
	return string(text), err
}

func (t tree) isDir(name string) bool {
	info, err := t.stat(name)
	return err == nil && info.IsDir()
}

func (t tree) newerThan(name, otherPath string) bool {
	info, err := t.stat(name)
	if err != nil {
		return false
	}
	other, err := os.Stat(otherPath)
	return err == nil && info.ModTime().After(other.ModTime())
}

// buildPath matches a source file named from the root or from the compiler's directory.
var buildPath = regexp.MustCompile(`(?m)(^|[ \t(])(\.{0,2}/[^\s:()]+\.(?:[chS]|rs))\b`)

// relativePaths rewrites the names that __FILE__ put in a report.
func (e *Explainer) relativePaths(text string) string {
	return buildPath.ReplaceAllStringFunc(text, func(match string) string {
		file := strings.TrimLeft(match, " \t(")
		for _, m := range e.modules {
			if rel, own := m.Own(file); own {
				return strings.TrimSuffix(match, file) + rel
			}
		}
		return strings.TrimSuffix(match, file) + e.relative(file)
	})
}

func (e *Explainer) relative(file string) string {
	if e.table != nil {
		if placed := e.table.Relative(file); fs.ValidPath(placed) {
			return placed
		}
	}
	// The longest ending that is in the tree. No source file is at its top.
	for rest := file; strings.Contains(rest, "/"); _, rest, _ = strings.Cut(rest, "/") {
		if !fs.ValidPath(rest) {
			continue
		}
		if _, err := e.tree.stat(rest); err == nil {
			return rest
		}
	}
	return file
}

// excerpt returns "" if text has no such line.
func excerpt(text string, line int) string {
	const before, after = 5, 3
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if line < 1 || line > len(lines) {
		return ""
	}
	first, last := max(line-before, 1), min(line+after, len(lines))
	var b strings.Builder
	for n := first; n <= last; n++ {
		// Not ">", which a mail reader shows as a quotation.
		mark := "  "
		if n == line {
			mark = "->"
		}
		// The tab keeps the source's own tabs in their columns.
		numbered := fmt.Sprintf("%s %*d\t%s", mark, len(strconv.Itoa(last)), n, lines[n-1])
		b.WriteString(strings.TrimRight(numbered, " \t\r") + "\n")
	}
	return b.String()
}
