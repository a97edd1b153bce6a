package campaign

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Feature is a part of the campaign that can be switched off.
type Feature string

// The features.
const (
	Avoid    Feature = "avoid"
	Bulk     Feature = "bulk"
	Collide  Feature = "collide"
	Deep     Feature = "deep"
	Faults   Feature = "faults"
	Frontier Feature = "frontier"
	Hints    Feature = "hints"
	Minimize Feature = "minimize"
	Smash    Feature = "smash"
)

var features = []Feature{Avoid, Bulk, Collide, Deep, Faults, Frontier, Hints, Minimize, Smash}

// FeatureNames lists the features for a message.
func FeatureNames() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(features), "[]"), " ", ", ")
}

// ParseFeatures checks names.
func ParseFeatures(names []string) ([]Feature, error) {
	parsed := make([]Feature, len(names))
	for i, name := range names {
		if parsed[i] = Feature(strings.TrimSpace(name)); !slices.Contains(features, parsed[i]) {
			return nil, userinput.Errorf("there is no feature %q to disable; there are %s", name, FeatureNames())
		}
	}
	return parsed, nil
}

func (c *Config) has(f Feature) bool { return !slices.Contains(c.Disabled, f) }
