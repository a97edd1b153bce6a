package kernel

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A tree may hold a build of its own, whose products would pass for sources in ours: make finds
// them through VPATH. The kernel lists its products in .gitignore files, even in its tarballs, so
// those are obeyed whether or not git is there.
const ignoreFile = ".gitignore"

type ignoreRule struct {
	dir      string // of the .gitignore: empty, or ending in a slash
	pattern  string
	anchored bool // matched against the path below dir, and not only the last element
	dirOnly  bool
	negated  bool
}

// ignoreRules are in the order read. The last that matches decides.
type ignoreRules []ignoreRule

// productRules cover the most harmful products in a tree that has lost its .gitignore files.
var productRules = parseIgnoreRules("", ".*\n*.o\n*.a\n*.ko\n*.lex.c\n*.tab.[ch]\n"+
	"/include/config/\n/include/generated/\n/arch/*/include/generated/\n")

func parseIgnoreRules(dir, text string) ignoreRules {
	if dir != "" {
		dir += "/"
	}
	var rules ignoreRules
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		// Debian ignores all at the top but its packaging.
		if line == "" || line[0] == '#' || dir == "" && line == "/*" {
			continue
		}
		r := ignoreRule{dir: dir}
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.dirOnly = strings.CutSuffix(line, "/")
		if line == "/**" {
			line = "*"
		}
		line = strings.TrimPrefix(line, "**/")
		r.anchored, r.pattern = strings.Contains(line, "/"), strings.TrimPrefix(line, "/")
		rules = append(rules, r)
	}
	return rules
}

// with adds the rules of the .gitignore in dir.
func (rules ignoreRules) with(root, dir string) (ignoreRules, error) {
	text, err := os.ReadFile(filepath.Join(root, dir, ignoreFile))
	return slices.Concat(rules, parseIgnoreRules(dir, string(text))), err
}

func (rules ignoreRules) ignores(rel string, isDir bool) bool {
	base := path.Base(rel)
	for _, r := range slices.Backward(rules) {
		name := base
		if r.anchored {
			name = rel[len(r.dir):]
		}
		if (isDir || !r.dirOnly) && matchGlob(r.pattern, name) {
			return !r.negated
		}
	}
	return false
}

// matchGlob is path.Match, quicker for the ten million misses of one scan: most end differently.
func matchGlob(pattern, name string) bool {
	if pattern == "" {
		return false
	}
	if last := pattern[len(pattern)-1]; last != '*' && last != '?' && last != ']' && last != name[len(name)-1] {
		return false
	}
	matched, _ := path.Match(pattern, name) // like git, take a malformed pattern to match nothing
	return matched
}

// belongsAtTop tells the kernel's own entries at the top of a tree from the logs, disk images and
// work directories that gather there, and that must not cause a rebuild.
func belongsAtTop(root, name string) bool {
	for _, prefix := range []string{"Makefile", "Kbuild", "Kconfig", "localversion"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	if slices.Contains([]string{"arch", "include", "scripts", "LICENSES", "COPYING", "MAINTAINERS"}, name) {
		return true
	}
	has := func(file string) bool { return exists(filepath.Join(root, name, file)) }
	return (has("Makefile") || has("Kbuild") || has("Kconfig")) && !has(".config")
}
