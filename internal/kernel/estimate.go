package kernel

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// objectList matches the lines of a Kbuild makefile that name objects and subdirectories.
var objectList = regexp.MustCompile(`(?m)^[ \t]*[\w-]+-(?:y|objs|\$\(CONFIG_(\w+)\))[ \t]*[:+]?=([^#\n]*)`)

// estimate guesses how many files make will compile. Asking make takes a minute, so this reads the
// makefiles and overlooks their conditionals; it only scales a progress bar.
func (w *workspace) estimate(c Config, changed []string) int {
	sources := map[string]string{} // by object
	for _, dir := range append([]string{".", "lib"}, archObjectDirs...) {
		w.listObjects(c, dir, sources)
	}
	built := exists(filepath.Join(w.objects, bootImage))
	if built && slices.ContainsFunc(changed, func(rel string) bool { return strings.HasSuffix(rel, ".h") }) {
		return len(sources)
	}
	count := 0
	for object, source := range sources {
		object = filepath.Join(w.objects, object)
		if newer(source, object) || !built && !exists(object) {
			count++
		}
	}
	return count
}

func (w *workspace) listObjects(c Config, dir string, sources map[string]string) {
	text, err := os.ReadFile(filepath.Join(w.source, dir, "Kbuild"))
	if err != nil {
		text, _ = os.ReadFile(filepath.Join(w.source, dir, "Makefile")) // without one, nothing is listed
	}
	for _, m := range objectList.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", " "), -1) {
		if m[1] != "" && !c.Has(m[1]) {
			continue
		}
		for name := range strings.FieldsSeq(strings.ReplaceAll(m[2], "$(obj)/", "")) {
			rel := path.Join(dir, name)
			if strings.HasSuffix(name, "/") && len(rel) > len(dir) {
				w.listObjects(c, rel, sources)
			}
			for _, suffix := range []string{".c", ".S"} {
				stem, isObject := strings.CutSuffix(rel, ".o")
				if source := filepath.Join(w.source, stem+suffix); isObject && exists(source) {
					sources[rel] = source
				}
			}
		}
	}
}
