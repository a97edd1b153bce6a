package kernel

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// A distribution's .config, the largest kind, is about 300 KB.
const maxConfigSize = 8 << 20

// Config maps the names of options, without CONFIG_, to their values as a .config spells them.
// An option that "is not set" has the value "n".
type Config map[string]string

// Has reports whether an option, named without CONFIG_, is built in.
func (c Config) Has(option string) bool { return c[option] == "y" }

type setting struct{ name, value string }

// settings are the lines of a .config or a fragment. Their order matters: among the members of a
// choice, Kconfig takes the last that is set.
type settings []setting

var (
	setLine   = regexp.MustCompile(`^CONFIG_(\w+)=("(?:[^"\\]|\\.)*"|[\w-]*)(?:\s+#.*)?$`)
	unsetLine = regexp.MustCompile(`^# CONFIG_(\w+) is not set$`)
)

// parseSettings reads the text of a .config. The file's name is for errors.
func parseSettings(file, text string) (settings, error) {
	var all settings
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if m := setLine.FindStringSubmatch(line); m != nil {
			all = append(all, setting{m[1], m[2]})
		} else if m := unsetLine.FindStringSubmatch(line); m != nil {
			all = append(all, setting{m[1], "n"})
		} else if line != "" && line[0] != '#' {
			return nil, userinput.Errorf("%s:%d: want CONFIG_NAME=value or a comment, got %.60q", file, number, line)
		}
	}
	return all, nil
}

func readSettings(path string) (settings, error) {
	text, err := userinput.ReadText(path, maxConfigSize)
	if err != nil {
		return nil, err
	}
	return parseSettings(path, string(text))
}

// merge keeps the last setting of each option, in the place where it was last set.
func merge(layers ...settings) settings {
	var merged settings
	seen := map[string]bool{}
	for _, s := range slices.Backward(slices.Concat(layers...)) {
		if !seen[s.name] {
			seen[s.name] = true
			merged = append(merged, s)
		}
	}
	slices.Reverse(merged)
	return merged
}

func (s settings) config() Config {
	c := make(Config, len(s))
	for _, one := range s {
		c[one.name] = one.value
	}
	return c
}

func (s setting) String() string {
	if s.value == "n" {
		return fmt.Sprintf("# CONFIG_%s is not set", s.name)
	}
	return fmt.Sprintf("CONFIG_%s=%s", s.name, s.value)
}

func (s settings) String() string {
	var b strings.Builder
	for _, one := range s {
		fmt.Fprintln(&b, one)
	}
	return b.String()
}
