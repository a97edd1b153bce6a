package kernel

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Change is what some patches have done to one file. Its numbers are those of the file as it is now.
type Change struct {
	Added []int
	// Gaps has the line after each place where lines were only removed.
	Gaps []int
}

// Patches are some that are applied one after another.
type Patches struct{ all []patch }

// Read adds those of a file.
func (ps *Patches) Read(name string) error {
	p, err := readPatch(name)
	ps.all = append(ps.all, p)
	return err
}

// Parse adds those of a text.
func (ps *Patches) Parse(name string, text []byte) error {
	p, err := parsePatch(name, text)
	ps.all = append(ps.all, p)
	return err
}

// A history is a file on its way back through the patches. Its lines have no spaces, which mail programs change.
type history struct {
	path  string
	lines []string
	// numbers has zero for a line that is no longer there.
	numbers []int
}

// Changes finds the patches in a tree that has them, and returns what they did to each file of source code.
func (ps *Patches) Changes(root string) (map[string]*Change, error) {
	t, changes, files := &patchedTree{tree: tree{root: root}}, map[string]*Change{}, map[string]*history{}
	for _, p := range slices.Backward(ps.all) {
		for _, f := range slices.Backward(p.files) {
			name := cmp.Or(f.NewName, f.OldName)
			if f.IsBinary || !slices.Contains([]string{".c", ".h", ".S", ".rs"}, path.Ext(name)) {
				continue
			}
			rel, err := t.locate(name, f, true)
			if err == nil {
				err = undo(root, rel, f, files, changes)
			}
			if err != nil {
				return nil, userinput.Errorf("patch %s does not fit the source in %s: %w", p.path, root, err)
			}
		}
	}
	return changes, nil
}

func undo(root, rel string, f *gitdiff.File, files map[string]*history, changes map[string]*Change) error {
	h := files[rel]
	if h == nil {
		h = &history{path: rel}
		text, err := os.ReadFile(filepath.Join(root, rel))
		switch {
		case err == nil && f.IsDelete:
			return fmt.Errorf("%s: the patch deletes it, but it exists%s", rel, notApplied)
		case err != nil && f.IsNew:
			return fmt.Errorf("%s: no such file%s", rel, notApplied)
		case err != nil && !f.IsDelete:
			return fmt.Errorf("%s: no such file", rel)
		}
		for line := range strings.Lines(string(text)) {
			h.lines, h.numbers = append(h.lines, line), append(h.numbers, len(h.lines)+1)
		}
		h.lines = squeezed(h.lines)
	}
	if delete(files, rel); f.IsRename {
		files[f.OldName] = h
	} else if !f.IsCopy && !f.IsNew {
		files[rel] = h
	}
	change := cmp.Or(changes[h.path], &Change{})
	if err := h.undo(f.TextFragments, change); err != nil {
		return fmt.Errorf("%s: %w", rel, err)
	}
	if len(change.Added)+len(change.Gaps) > 0 {
		changes[h.path] = change
	}
	return nil
}

const notApplied = ".\nThe patch seems not to be applied. Apply it, or build a kernel that has it: quern kernel build --patch FILE"

func squeezed(lines []string) []string {
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), "")
	}
	return lines
}

func (h *history) undo(hunks []*gitdiff.TextFragment, change *Change) error {
	var lines []string
	var numbers []int
	next, drift := 0, 0
	for i, hunk := range hunks {
		before, after := sides(hunk)
		before, after = squeezed(before), squeezed(after)
		stated := int(hunk.NewPosition) - min(len(after), 1)
		at := findLines(h.lines, after, next, stated+drift)
		// What it makes may also stand elsewhere, while its own place still has what it replaces.
		place := int(hunk.OldPosition) - 1
		if old := findLines(h.lines, before, next, place); old >= 0 && len(before) > 0 && (at < 0 || old == place && at != stated+drift) {
			return fmt.Errorf("hunk %d, at line %d, is not there%s", i+1, hunk.NewPosition, notApplied)
		} else if at < 0 {
			return fmt.Errorf("hunk %d, at line %d, does not match", i+1, hunk.NewPosition)
		}
		lines, numbers = append(append(lines, h.lines[next:at]...), before...), append(numbers, h.numbers[next:at]...)
		numbers, next, drift = append(numbers, h.mark(hunk, at, change)...), at+len(after), at-stated
	}
	h.lines, h.numbers = append(lines, h.lines[next:]...), append(numbers, h.numbers[next:]...)
	return nil
}

// mark notes what a hunk at some line has changed, and returns the numbers of the lines that it had before.
func (h *history) mark(hunk *gitdiff.TextFragment, at int, change *Change) (numbers []int) {
	for i, line := range hunk.Lines {
		switch line.Op {
		case gitdiff.OpContext:
			numbers, at = append(numbers, h.numbers[at]), at+1
		case gitdiff.OpAdd:
			if h.numbers[at] != 0 {
				change.Added = append(change.Added, h.numbers[at])
			}
			at++
		case gitdiff.OpDelete:
			numbers = append(numbers, 0)
			if ends := i+1 == len(hunk.Lines) || hunk.Lines[i+1].Op == gitdiff.OpContext; ends && at < len(h.numbers) && h.numbers[at] != 0 {
				change.Gaps = append(change.Gaps, h.numbers[at])
			}
		}
	}
	return numbers
}
