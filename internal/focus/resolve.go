package focus

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A selection is what one word, or all the patches, stand for.
type selection struct {
	name string
	// has is true of its files, of which listed are those that are known beforehand.
	has    func(file string) bool
	listed []string
	lines  func(*file) []Line
}

// Resolve fails if any part of the request has no code that a campaign could reach.
func (s *Source) Resolve(r *Request) (*Map, error) {
	var selections []selection
	for _, w := range r.words {
		sel, err := s.selectWord(w)
		if err != nil {
			return nil, err
		}
		selections = append(selections, sel)
	}
	if len(r.patchNames) > 0 {
		sel, err := s.selectPatches(r)
		if err != nil {
			return nil, err
		}
		selections = append(selections, sel)
	}
	code := s.compile(func(file string) bool {
		return slices.ContainsFunc(selections, func(sel selection) bool { return sel.has(file) })
	})
	var all []Line
	for _, sel := range selections {
		var lines []Line
		for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(sel.listed, maps.Keys(code))))) {
			if sel.has(name) {
				lines = append(lines, sel.lines(readFile(name, s.path(name), code[name]))...)
			}
		}
		if !slices.ContainsFunc(lines, func(l Line) bool { return len(l.blocks()) > 0 }) {
			return nil, userinput.Errorf("--focus %s matches nothing that this kernel can run: %s", sel.name, whyNone(lines))
		}
		all = append(all, lines...)
	}
	slices.SortStableFunc(all, func(a, b Line) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return s.mapOf(slices.CompactFunc(all, func(a, b Line) bool { return a.File == b.File && a.Line == b.Line })), nil
}

// Files yields each that has code, with all its lines that get a verdict.
func (s *Source) Files(yield func(name string, lines []Line) bool) {
	for name, code := range s.compile(func(file string) bool { return file != "" }) {
		if !yield(name, readFile(name, s.path(name), code).all()) {
			return
		}
	}
}

func whyNone(lines []Line) string {
	has := func(v Verdict) int { return slices.IndexFunc(lines, func(l Line) bool { return l.Verdict == v }) }
	if i := has(NotInstrumented); i >= 0 {
		return fmt.Sprintf("%v is built without KCOV, or is marked __init or __exit", lines[i].Place)
	}
	const advice = "; switch its option on with 'quern kernel build --kconfig', or load its module with --module"
	if i := has(NotCompiled); i >= 0 {
		return fmt.Sprintf("%v is not compiled in%s", lines[i].Place, advice)
	} else if len(lines) == 0 {
		return "no code of it is compiled in" + advice
	}
	return "its lines have no code of their own"
}

func (s *Source) selectWord(w word) (selection, error) {
	sel := selection{name: w.text}
	name, info := s.locate(w.text)
	switch {
	case info != nil && info.IsDir() && w.first == 0:
		sel.has, sel.lines = func(file string) bool { return name == "." || strings.HasPrefix(file, name+"/") }, (*file).all
	case info != nil && info.IsDir():
		return sel, userinput.Errorf("--focus %s: a directory has no lines", w.text)
	case info != nil || s.kernel.Source == "" && sourceFile.MatchString(name):
		sel.has, sel.listed, sel.lines = func(file string) bool { return file == name }, []string{name}, (*file).all
		if w.first > 0 {
			sel.name, sel.lines = fmt.Sprintf("%s:%d", w.text, w.first), func(f *file) []Line { return f.between(w.first, w.last) }
		}
	default:
		return s.selectFunction(w)
	}
	return sel, nil
}

// locate takes a path from here, into this kernel's tree or another copy of it or a module's source, or else from the top of the tree.
func (s *Source) locate(path string) (name string, info os.FileInfo) {
	name = filepath.Clean(path)
	if whole, err := filepath.Abs(path); err == nil && exists(whole) {
		for top := whole; top != "/"; top = filepath.Dir(top) {
			if slices.ContainsFunc(s.objects, func(o *object) bool { return o.module.Source == top }) {
				name = whole
				break
			}
			if kernel.IsSourceTree(top) {
				name, _ = filepath.Rel(top, whole) // it is below
				break
			}
		}
	}
	info, _ = os.Stat(s.path(name)) // nil if there is none
	return name, info
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *Source) selectFunction(w word) (selection, error) {
	function := strings.TrimSuffix(w.text, "()")
	if w.first > 0 || strings.ContainsAny(function, "/.") {
		return selection{}, userinput.Errorf("--focus %s: there is no such file or directory, here or in the kernel's source", w.text)
	}
	// A system call's own code is inlined into its wrapper.
	outer := function
	if call, ok := strings.CutPrefix(strings.TrimPrefix(function, "__x64_"), "sys_"); ok && len(s.objects[0].Lookup("__x64_sys_"+call)) > 0 {
		outer, function = "__x64_sys_"+call, "__do_sys_"+call
	}
	files := map[string]bool{}
	for _, o := range s.objects {
		for _, pc := range o.Entries(outer) {
			for _, f := range o.Frames(pc) {
				if f.Function == outer && f.File != "" {
					files[s.name(o, f.File)] = true
				}
			}
		}
	}
	if len(files) == 0 {
		return selection{}, userinput.Errorf("--focus %s: this kernel has no function, file or directory of that name; it may not be compiled in", w.text)
	}
	return selection{name: w.text, has: func(file string) bool { return files[file] }, lines: func(f *file) []Line {
		return slices.DeleteFunc(f.all(), func(l Line) bool { return l.Function != function && l.Function != outer })
	}}, nil
}

func (s *Source) selectPatches(r *Request) (selection, error) {
	name := strings.Join(r.patchNames, ", ")
	if s.kernel.Source == "" {
		return selection{}, userinput.Errorf("--focus %s needs the kernel's source, and %s has no link named source to it", name, s.kernel.Dir)
	}
	changes, err := r.patches.Changes(s.kernel.Source)
	for _, o := range s.objects {
		if err == nil || o.module.Source == "" {
			continue
		}
		if own, failed := r.patches.Changes(o.module.Source); failed == nil {
			changes, err = map[string]*kernel.Change{}, nil
			for rel, change := range own {
				changes[filepath.Join(o.module.Source, rel)] = change
			}
		}
	}
	if err == nil && len(changes) == 0 {
		err = userinput.Errorf("--focus %s matches nothing: it changes no line of C, Rust or assembly that is still there", name)
	}
	return selection{
		name: name, has: func(file string) bool { return changes[file] != nil }, listed: slices.Collect(maps.Keys(changes)),
		lines: func(f *file) []Line { return f.changed(changes[f.name]) },
	}, err
}

// Blame returns the Map of a line that a report blames, or nil if the line has no block.
func (s *Source) Blame(file string, line int) *Map {
	var blamed Line
	for _, lines := range s.compile(func(name string) bool {
		return name == file || filepath.IsAbs(name) && strings.HasSuffix(name, "/"+file)
	}) {
		if code := lines[line]; code != nil {
			blamed.Sure, blamed.Maybe = append(blamed.Sure, code.sure...), append(blamed.Maybe, code.maybe...)
		}
	}
	if len(blamed.blocks()) == 0 {
		return nil
	}
	return s.mapOf([]Line{blamed})
}
