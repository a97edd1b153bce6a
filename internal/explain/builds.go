package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
)

// versionPattern matches the line above a stack. CONFIG_STACKTRACE_BUILD_ID adds the build id to it.
var versionPattern = regexp.MustCompile(`(?m)(?:Not tainted|Tainted:[ A-Z]+) (\d+\.\d+\S*) #\S+(?: ([0-9a-f]{40})\b)?`)

// compareBuilds judges whether a report is from this kernel, by what it says of itself and by the
// sizes of its functions. One that differs may be a damaged line; two are another build.
func (s *symbolizer) compareBuilds(k *kernel.Kernel, text string, addresses []address) {
	var differing []string
	matching := 0
	for _, a := range addresses {
		if len(s.candidates(a)) > 0 {
			matching++
		} else if s.table != nil {
			differing = append(differing, a.symbol)
		}
	}
	slices.Sort(differing)
	differing = slices.Compact(differing)

	var release, buildID, reason string
	if m := versionPattern.FindStringSubmatch(text); m != nil {
		release, buildID = m[1], m[2]
	}
	switch {
	case release != "" && k.Release != "" && release != k.Release:
		reason = fmt.Sprintf("it names Linux %s, and this kernel is %s", release, k.Release)
	case buildID != "" && k.BuildID != "" && buildID != k.BuildID:
		reason = fmt.Sprintf("it names the build id %s, and this kernel's is %s", buildID, k.BuildID)
	case len(differing) > 1 || len(differing) == 1 && matching == 0:
		reason = fmt.Sprintf("this vmlinux lacks %d of its functions or has them in another size, such as %s",
			len(differing), strings.Join(differing[:min(len(differing), 2)], " and "))
	case len(differing) == 1:
		s.note(fmt.Sprintf("%s does not match this vmlinux, and so has no line. "+
			"The log is damaged there, or is from another build; the other lines are those of this one.", differing[0]))
	}
	if s.foreign = reason != ""; s.foreign {
		s.note(fmt.Sprintf("The report is from another build, so no lines were added: %s.", reason))
	}
}
