package symbols

import (
	"debug/dwarf"
	"path"
	"strings"
)

// landmark is a unit of every kernel. What precedes it in its path is the top of the tree.
const landmark = "init/main.c"

// layout is where a kernel was built, which need not be where its tree is now.
type layout struct {
	source  string
	objects string          // the compiler's directory; it differs from source after make O=
	units   map[string]bool // relative to source
}

func findLayout(units []*unit) layout {
	var l layout
	for _, u := range units {
		dir := text(u.entry, dwarf.AttrCompDir)
		top, ok := strings.CutSuffix(resolve(dir, text(u.entry, dwarf.AttrName)), landmark)
		if ok && (top == "" || strings.HasSuffix(top, "/")) {
			l = layout{source: path.Clean(top), objects: path.Clean(dir)}
			break
		}
	}
	l.units = map[string]bool{}
	for _, u := range units {
		l.units[l.relative(text(u.entry, dwarf.AttrCompDir), text(u.entry, dwarf.AttrName))] = true
	}
	return l
}

// relative places a file that was named in dir. Generated files are relative to the objects.
func (l layout) relative(dir, file string) string {
	file = resolve(dir, file)
	// Either may lie within the other, so the longer goes first.
	tops := []string{l.source, l.objects}
	if len(l.objects) > len(l.source) {
		tops = []string{l.objects, l.source}
	}
	for _, top := range tops {
		if rest, ok := strings.CutPrefix(file, top+"/"); ok && top != "" {
			return rest
		}
	}
	return file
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
