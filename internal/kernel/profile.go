package kernel

import (
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

//go:embed profiles/*.config
var profileFiles embed.FS

// DefaultProfile is the profile of a Spec that names none.
const DefaultProfile = "fuzz"

// Profiles returns the names that Spec.Profile takes.
func Profiles() []string { return []string{DefaultProfile, RaceProfile} }

// A recipe says how to make a .config.
type recipe struct {
	whole settings // the user's .config, or nil to start from tinyconfig
	asked settings // merged over that
	// light goes over asked. Builds that differ only in it share a workspace.
	light settings
}

func enable(options ...string) settings {
	s := make(settings, len(options))
	for i, option := range options {
		s[i] = setting{option, "y"}
	}
	return s
}

// essentials go over a whole .config in place of base.config, whose choice of subsystems is then
// the user's: the required options, those that they depend on, and full coverage.
func essentials() settings {
	s := enable("SHMEM", "SERIAL_8250", "DEBUG_KERNEL", "KCOV_INSTRUMENT_ALL", "KCOV_ENABLE_COMPARISONS")
	for _, n := range required {
		s = append(s, setting{n.option, "y"})
	}
	return s
}

func embedded(name string) (settings, error) {
	text, err := profileFiles.ReadFile("profiles/" + name + ".config")
	if err != nil {
		return nil, err
	}
	return parseSettings(name+".config", string(text))
}

func newRecipe(spec Spec) (recipe, error) {
	var r recipe
	if !slices.Contains(Profiles(), spec.Profile) {
		return r, userinput.Errorf("unknown profile %q; the profiles are: %s", spec.Profile, strings.Join(Profiles(), ", "))
	}
	base, err := embedded("base")
	if err != nil {
		return r, err
	}
	profile, err := embedded(spec.Profile)
	if err != nil {
		return r, err
	}
	if spec.Lockdep {
		profile = append(profile, enable("PROVE_LOCKING")...)
	}
	if spec.Kmemleak {
		profile = append(profile, enable("DEBUG_KMEMLEAK")...)
	}
	var fragments settings
	for _, path := range spec.Kconfigs {
		s, err := readSettings(path)
		if err != nil {
			return r, err
		}
		switch c := s.config(); {
		case len(s) == 0:
			return r, userinput.Errorf("%s sets no option", path)
		case !isWhole(c):
			fragments = append(fragments, s...)
		case !c.Has(archOption):
			return r, userinput.Errorf("%s is a .config for another architecture; Quern builds only x86-64 kernels", path)
		case r.whole != nil:
			return r, userinput.Errorf("%s is a second whole .config; give one, and fragments", path)
		default:
			r.whole, base = s, essentials()
		}
	}
	if r.light, err = parseSettings("the targets' options", strings.Join(spec.Options, "\n")); err != nil {
		return r, err
	}
	r.asked = merge(base, profile, fragments)
	// The user's fragments have the last word.
	r.light = slices.DeleteFunc(r.light, func(s setting) bool { return fragments.config()[s.name] != "" })
	return r, nil
}

// isWhole knows a .config that Kconfig wrote by options that nobody can set by hand.
func isWhole(c Config) bool { return c["CC_VERSION_TEXT"] != "" || c["GCC_VERSION"] != "" }

// dropped describes the options that were asked for and that Kconfig decided otherwise.
func (r recipe) dropped(got Config) []string {
	var dropped []string
	for _, s := range merge(r.asked, r.light) {
		value, known := got[s.name]
		switch {
		case value == s.value, !known && s.value == "n":
		case !known:
			dropped = append(dropped, fmt.Sprintf("CONFIG_%s=%s: this kernel has no such option, or its dependencies are off", s.name, s.value))
		default:
			dropped = append(dropped, fmt.Sprintf("CONFIG_%s=%s: other options made it %s", s.name, s.value, value))
		}
	}
	return dropped
}
