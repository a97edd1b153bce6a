package kernel

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// RaceProfile is the profile that has the race runtime.
const RaceProfile = "race"

// The name of the runtime's patch, in errors and in a kernel's directory.
const racePatchName = "race-runtime.patch"

var tracedPath = regexp.MustCompile(`^([\w+-][\w.+-]*/)+([\w+-][\w.+-]*\.c)?$`)

// CheckTraced fails unless path is a directory of the tree with a slash at its end, or a C file.
func CheckTraced(path string) error {
	if !tracedPath.MatchString(path) {
		return fmt.Errorf("%.80q is neither a directory such as drivers/tty/ nor a file such as fs/pipe.c", path)
	}
	return nil
}

// Covers reports whether a file or directory is among paths, or under one of them.
func Covers(paths []string, path string) bool {
	return slices.ContainsFunc(paths, func(p string) bool {
		return p == path || strings.HasSuffix(p, "/") && strings.HasPrefix(path, p)
	})
}

// addRuntime puts the runtime after the user's patches, whose context it might otherwise break.
func (b *build) addRuntime() error {
	if b.spec.Profile != RaceProfile {
		return nil
	}
	for _, path := range b.spec.Traced {
		if err := CheckTraced(path); err != nil {
			return userinput.Bad(err)
		}
	}
	b.spec.Traced = slices.Compact(slices.Sorted(slices.Values(b.spec.Traced)))
	p, err := parsePatch(racePatchName, guest.RacePatch())
	b.patches = append(b.patches, p)
	return err
}

// explainMisfit adds the way out to the error of a patch, if that is the runtime's.
func (b *build) explainMisfit(err error) error {
	if !strings.Contains(err.Error(), "patch "+racePatchName) {
		return err
	}
	return userinput.Errorf("the race runtime does not fit %s: %w\nIt is made for Linux 6.1 and 6.12. Use one of those, "+
		"or give 'quern kernel build --profile race' a --patch that restores the line that the hunk looks for; see docs/races.md", b.source.path, err)
}

// checkTracedExist keeps a slip in a target from giving a kernel that traces nothing.
func (b *build) checkTracedExist(t *patchedTree) error {
	for _, path := range b.spec.Traced {
		if !t.has(path) && !t.hasDir(path) {
			return userinput.Errorf("%s has no %s; correct the target's \"trace\"", b.source.path, path)
		}
	}
	return nil
}

// tracingEnvironment confines KCSAN and KCOV to some paths. On make's command line, the variables
// would also override the files that opt out.
func tracingEnvironment(paths []string) []string {
	if len(paths) == 0 {
		return nil
	}
	patterns := make([]string, len(paths))
	for i, path := range paths {
		if patterns[i] = path + "%"; strings.HasSuffix(path, ".c") {
			patterns[i] = strings.TrimSuffix(path, ".c") + ".o"
		}
	}
	choice := "=$(if $(filter " + strings.Join(patterns, " ") + ",$@),y,n)"
	return []string{"KCSAN_SANITIZE" + choice, "KCOV_INSTRUMENT" + choice}
}

// Tracing returns the paths whose accesses the kernel traces. It fails if it has no runtime that this Quern can use.
func (k *Kernel) Tracing() ([]string, error) {
	m, err := readManifest(k.Dir)
	if err != nil || m.Profile != RaceProfile {
		return nil, userinput.Errorf("the kernel in %s has no race runtime; give --kernel its source, "+
			"or what 'quern kernel build --profile race' prints", k.Dir)
	}
	if m.RaceVersion != guest.RaceVersion {
		return nil, userinput.Errorf("the kernel in %s has version %d of the race runtime, not %d; "+
			"build it again with 'quern kernel build --profile race'", k.Dir, m.RaceVersion, guest.RaceVersion)
	}
	return m.Traced, nil
}
