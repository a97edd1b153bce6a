package symbols

import (
	"debug/dwarf"
	"path"
	"slices"
	"strings"
)

const (
	// landmark is a unit of every kernel, so what precedes it in its path is the top of the tree.
	landmark = "init/main.c"
	// archDir holds all of the kernel's assembly code.
	archDir = "/arch/x86/"
)

// layout is where a kernel was built, which need not be where its tree is now.
type layout struct {
	objects string          // the compiler's directory; it is not the source's after make O=
	tops    []string        // of the source and the objects; one may lie in another, so the longest is first
	units   map[string]bool // relative to the source
}

func findLayout(units []*unit) layout {
	l := layout{units: map[string]bool{}}
	for _, u := range units {
		dir := text(u.entry, dwarf.AttrCompDir)
		top, ok := strings.CutSuffix(resolve(dir, text(u.entry, dwarf.AttrName)), landmark)
		if ok && (top == "" || strings.HasSuffix(top, "/")) {
			l.objects = path.Clean(dir)
			l.tops = []string{path.Clean(top), l.objects}
			break
		}
	}
	slices.SortFunc(l.tops, func(a, b string) int { return len(b) - len(a) })
	for _, u := range units {
		l.units[l.relative(text(u.entry, dwarf.AttrCompDir), text(u.entry, dwarf.AttrName))] = true
	}
	return l
}

// relative places a file that was named in dir. Generated files are relative to the objects.
func (l layout) relative(dir, file string) string {
	file = resolve(dir, file)
	for _, top := range l.tops {
		if rest, ok := strings.CutPrefix(file, top+"/"); ok {
			return rest
		}
	}
	return file
}

// relativeIn places a file of a unit's line table.
func (l layout) relativeIn(u *unit, file string) string {
	// Clang's assembler ignores -fdebug-prefix-map, and may name its unit after a header.
	if i := strings.LastIndex(file, archDir); i >= 0 && path.Ext(file) == ".S" {
		return path.Clean(file[i+1:])
	}
	// In DWARF 5, debug/dwarf puts a directory even before a name that is absolute.
	if name := text(u.entry, dwarf.AttrName); path.IsAbs(name) && strings.HasSuffix(file, path.Clean(name)) {
		file = name
	}
	return l.relative(text(u.entry, dwarf.AttrCompDir), file)
}

// relativeMacro also tries the names of the units, since -fdebug-prefix-map hides the directory
// of a build from its debug information but not from __FILE__.
func (l layout) relativeMacro(file string) string {
	file = l.relative(l.objects, file)
	for rest, more := file, path.IsAbs(file); more; _, rest, more = strings.Cut(rest, "/") {
		if l.units[rest] {
			return rest
		}
	}
	return file
}

func resolve(dir, file string) string {
	if path.IsAbs(file) || !path.IsAbs(dir) {
		return path.Clean(file)
	}
	return path.Join(dir, file)
}
