package kernel

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// objectList matches the lines of a Kbuild makefile that name objects and subdirectories.
var objectList = regexp.MustCompile(`(?m)^[ \t]*([\w-]+?)-(?:y|objs|\$\(CONFIG_(\w+)\))[ \t]*[:+]?=([^#\n]*)`)

// linkObjects is how many files every link compiles: the version, the symbol tables, the boot code.
const linkObjects = 10

// estimate guesses how many files make will compile. Asking make takes a minute, so this reads the
// makefiles and overlooks their conditionals; it only scales a progress bar.
func (w *workspace) estimate(c Config, modules bool, changed []string) int {
	if modules {
		c = maps.Clone(c)
		for option, value := range c {
			if value == "m" {
				c[option] = "y"
			}
		}
	}
	sources := map[string]string{} // by object
	for _, dir := range append([]string{".", "lib"}, archObjectDirs...) {
		w.listObjects(c, dir, sources)
	}
	built := exists(filepath.Join(w.objects, bootImage))
	if built && slices.ContainsFunc(changed, func(rel string) bool { return strings.HasSuffix(rel, ".h") }) {
		return len(sources)
	}
	count := linkObjects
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
	lists := map[string][]string{}
	for _, m := range objectList.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", " "), -1) {
		if list, option := m[1], m[2]; option == "" || c.Has(option) {
			lists[list] = append(lists[list], strings.Fields(strings.ReplaceAll(m[3], "$(obj)/", ""))...)
		}
	}
	// Any other list holds the parts of the object that it is named after. The last two are the boot code's.
	pending := slices.Concat(lists["obj"], lists["lib"], lists["setup"], lists["vmlinux-objs"])
	for i := 0; i < len(pending); i++ {
		rel := path.Join(dir, pending[i])
		if strings.HasSuffix(pending[i], "/") && len(rel) > len(dir) {
			w.listObjects(c, rel, sources)
		}
		stem, isObject := strings.CutSuffix(pending[i], ".o")
		if !isObject {
			continue
		}
		pending = append(pending, lists[stem]...)
		delete(lists, stem)
		for _, suffix := range []string{".c", ".S"} {
			if source := filepath.Join(w.source, dir, stem+suffix); exists(source) {
				sources[rel] = source
			}
		}
	}
}
