package finding

import (
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Suppressions pick out the reports that a user does not want. The zero value matches nothing.
type Suppressions struct{ patterns []*regexp.Regexp }

// NewSuppressions compiles Go regular expressions.
func NewSuppressions(patterns []string) (Suppressions, error) {
	var s Suppressions
	for _, pattern := range patterns {
		re, err := regexp.Compile(pattern)
		if err != nil {
			return Suppressions{}, userinput.Errorf("suppression %#q: %w", pattern, err)
		}
		if re.MatchString("") {
			return Suppressions{}, userinput.Errorf("suppression %#q matches empty text, so it would hide every report", pattern)
		}
		s.patterns = append(s.patterns, re)
	}
	return s, nil
}

// Match reports whether a pattern matches the title, or a line of the text.
func (s Suppressions) Match(r Report) bool {
	return slices.ContainsFunc(s.patterns, func(re *regexp.Regexp) bool {
		return re.MatchString(r.Title) || slices.ContainsFunc(strings.Split(r.Text, "\n"), re.MatchString)
	})
}
