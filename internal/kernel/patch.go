package kernel

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/quern-fuzz/quern/internal/userinput"
)

const maxPatchSize = 256 << 20

type patch struct {
	path  string
	text  []byte
	files []*gitdiff.File
}

// crlfHeader tells a patch whose line ends were converted from one for a file with such line ends.
var crlfHeader = regexp.MustCompile(`(?m)^(\+\+\+|diff) .*\r$`)

func readPatch(name string) (patch, error) {
	text, err := userinput.ReadText(name, maxPatchSize)
	if err != nil {
		return patch{}, err
	}
	return parsePatch(name, text)
}

func parsePatch(name string, text []byte) (patch, error) {
	text, err := unwrapMail(text)
	if err != nil {
		return patch{}, userinput.Errorf("%s is not a well-formed mail: %w", name, err)
	}
	if crlfHeader.Match(text) {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	}
	// Pasting loses the last newline, and with it the last line would match nothing.
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	files, _, err := gitdiff.Parse(bytes.NewReader(withPrefixes(text)))
	if err != nil {
		return patch{}, userinput.Errorf("%s is not a well-formed patch: %w", name, err)
	}
	if len(files) == 0 {
		return patch{}, userinput.Errorf("%s holds no changes; want the output of git format-patch, git diff or diff -u", name)
	}
	return patch{name, text, files}, nil
}

var gitHeader = regexp.MustCompile(`(?m)^diff --git (\S+) (\S+)\n(?:[a-z].*\n)*--- \S+\n\+\+\+ \S+\n`)

// withPrefixes undoes git's diff.noprefix, since gitdiff drops the first directory of every name.
func withPrefixes(text []byte) []byte {
	return gitHeader.ReplaceAllFunc(text, func(header []byte) []byte {
		if names := gitHeader.FindSubmatch(header); bytes.Equal(names[1], names[2]) {
			return bytes.ReplaceAll(header, append([]byte(" "), names[1]...), append([]byte(" a/"), names[1]...))
		}
		return header
	})
}

// A patchedTree is a tree with patches applied in memory, so that a patch that fails changes nothing.
type patchedTree struct {
	tree
	changed map[string][]byte // the content of the files that differ from those under root
	deleted map[string]bool
}

func applyPatches(base tree, patches []patch) (*patchedTree, error) {
	base.files = maps.Clone(base.files)
	t := &patchedTree{base, map[string][]byte{}, map[string]bool{}}
	for _, p := range patches {
		for _, f := range p.files {
			if err := t.apply(f); err != nil {
				return nil, userinput.Errorf("patch %s does not apply: %w", p.path, err)
			}
		}
	}
	return t, nil
}

func (t *patchedTree) has(rel string) bool {
	_, indexed := t.files[rel]
	if indexed || t.deleted[rel] {
		return indexed
	}
	// Files that the build has no use for are not indexed, but a patch may still change them.
	info, err := os.Stat(filepath.Join(t.root, rel))
	return err == nil && info.Mode().IsRegular()
}

func (t *patchedTree) hasDir(rel string) bool {
	info, err := os.Stat(filepath.Join(t.root, rel))
	return err == nil && info.IsDir()
}

// locate drops the directories that diff -u puts before the top of the tree, such as "a/" or
// "linux.orig/", up to the first name that the top of the tree has. Git's names come without them.
func (t *patchedTree) locate(name string, f *gitdiff.File, isNew bool) (string, error) {
	rel := path.Clean(name)
	if fromGit := f.NewMode != 0 || f.OldMode != 0 || f.IsRename || f.IsCopy; !fromGit {
		rel = t.trimPrefix(rel)
	}
	switch {
	case !filepath.IsLocal(rel):
		return "", fmt.Errorf("%s: outside the source tree", rel)
	case !isNew && !t.has(rel):
		return "", fmt.Errorf("%s: no such file in the source", rel)
	}
	return rel, nil
}

func (t *patchedTree) trimPrefix(name string) string {
	for rel, more := name, true; more; _, rel, more = strings.Cut(rel, "/") {
		top, _, _ := strings.Cut(rel, "/")
		if filepath.IsLocal(rel) && (t.has(rel) || t.hasDir(top)) {
			return rel
		}
	}
	return strings.TrimPrefix(name, "b/")
}

func (t *patchedTree) apply(f *gitdiff.File) error {
	from, err := t.locate(cmp.Or(f.OldName, f.NewName), f, f.IsNew)
	to := from
	if err == nil && (f.IsRename || f.IsCopy) {
		to, err = t.locate(f.NewName, f, true)
	}
	if err != nil {
		return err
	}
	if err := t.checkTarget(to, f); err != nil {
		return err
	}
	old, patched := t.changed[from]
	if !patched && !f.IsNew {
		if old, err = os.ReadFile(filepath.Join(t.root, from)); err != nil {
			return err
		}
	}
	data, err := patchFile(old, f)
	if err != nil {
		return fmt.Errorf("%s: %w", from, err)
	}
	executable := t.files[from].Content.Executable
	if f.NewMode != 0 {
		executable = f.NewMode&0o100 != 0
	}
	if f.IsDelete || f.IsRename {
		delete(t.files, from)
		delete(t.changed, from)
		t.deleted[from] = true
	}
	if !f.IsDelete {
		t.changed[to] = data
		t.files[to] = indexed{Content: content{Sum: sha256.Sum256(data), Executable: executable}}
	}
	return nil
}

// checkTarget refuses to overwrite a file, and to write through a link, which could lead anywhere.
func (t *patchedTree) checkTarget(rel string, f *gitdiff.File) error {
	const gitTypeBits, gitLink = 0o170000, 0o120000
	if (f.IsNew || f.IsRename || f.IsCopy) && (t.has(rel) || t.hasDir(rel)) {
		return fmt.Errorf("%s: the patch creates it, but it exists", rel)
	}
	for p := rel; p != "."; p = path.Dir(p) {
		if t.files[p].Content.Link != "" || f.NewMode&gitTypeBits == gitLink {
			return fmt.Errorf("%s: a symbolic link, which patches cannot change", p)
		}
		if p != rel && t.has(p) {
			return fmt.Errorf("%s: not a directory", p)
		}
	}
	return nil
}

// patchFile applies hunks as git apply does: the context must match exactly, but may have moved.
func patchFile(old []byte, f *gitdiff.File) ([]byte, error) {
	if f.IsBinary {
		if f.BinaryFragment == nil {
			return nil, errors.New("the patch lacks the binary data; make it with git diff --binary")
		}
		var out bytes.Buffer
		err := gitdiff.Apply(&out, bytes.NewReader(old), f)
		return out.Bytes(), err
	}
	lines := slices.Collect(strings.Lines(string(old)))
	var out []string
	next, drift := 0, 0
	for i, hunk := range f.TextFragments {
		before, after := sides(hunk)
		stated := int(hunk.OldPosition)
		if len(before) > 0 {
			stated-- // a hunk that only adds names the line before it
		}
		at := findLines(lines, before, next, stated+drift)
		if at < 0 {
			hint := ""
			if len(after) > 0 && findLines(lines, after, next, stated) >= 0 {
				hint = "; it seems to be applied already"
			}
			return nil, fmt.Errorf("hunk %d, at line %d, does not match the source%s", i+1, hunk.OldPosition, hint)
		}
		out = append(append(out, lines[next:at]...), after...)
		next, drift = at+len(before), at-stated
	}
	out = append(out, lines[next:]...)
	if f.IsDelete && len(f.TextFragments) > 0 && len(out) > 0 {
		return nil, errors.New("hunk 1 deletes the file, but the file holds more")
	}
	return []byte(strings.Join(out, "")), nil
}

func sides(hunk *gitdiff.TextFragment) (before, after []string) {
	for _, line := range hunk.Lines {
		if line.Old() {
			before = append(before, line.Line)
		}
		if line.New() {
			after = append(after, line.Line)
		}
	}
	return before, after
}

// findLines returns the place from first on, and nearest to near, where want stands, or -1.
func findLines(lines, want []string, first, near int) int {
	last := len(lines) - len(want)
	near = min(max(near, first), last)
	for distance := range last - first + 1 {
		for _, at := range [...]int{near + distance, near - distance} {
			if at >= first && at <= last && slices.Equal(lines[at:at+len(want)], want) {
				return at
			}
		}
	}
	return -1
}
