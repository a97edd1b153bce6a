// Package ablate compares campaigns that differ in some switches, at an equal number of programs.
package ablate

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/learn"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Default is the name of the arm with no switch.
const Default = "default"

// Arm is one way to run a campaign.
type Arm struct {
	Name string
	// dir is the same for the same switches, however they are written.
	dir    string
	config campaign.Config
}

// ParseArms takes switches, joined by commas, for each arm. The rest of its configuration is base.
func ParseArms(names []string, base campaign.Config) ([]Arm, error) {
	var arms []Arm
	for _, name := range names {
		arm, err := parseArm(name, base)
		if err != nil {
			return nil, userinput.Errorf("%s: %w", name, err)
		}
		if i := slices.IndexFunc(arms, func(other Arm) bool { return other.dir == arm.dir }); i >= 0 {
			return nil, userinput.Errorf("%s and %s are the same arm", arms[i].Name, name)
		}
		arms = append(arms, arm)
	}
	return arms, nil
}

func parseArm(name string, cfg campaign.Config) (Arm, error) {
	var words, off, on []string
	for word := range strings.SplitSeq(name, ",") {
		word = strings.TrimSpace(word)
		key, value, _ := strings.Cut(word, "=")
		way, feature, _ := strings.Cut(word, "-")
		var err error
		switch {
		case word == Default:
			continue
		case way == "no":
			off = append(off, feature)
		case way == "with":
			on = append(on, feature)
		case key == "signal":
			cfg.Signal, err = cover.ParseKind(value)
			word = "signal-" + cfg.Signal.String()
		case key == "weights":
			if cfg.Weights, err = learn.Load(value, cfg.Target); err == nil {
				var text []byte
				text, err = os.ReadFile(value)
				word = fmt.Sprintf("weights-%.4x", sha256.Sum256(text))
			}
		default:
			err = fmt.Errorf("%q is no switch; there are %s, no-FEATURE, with-FEATURE, signal=KIND and weights=FILE", word, Default)
		}
		if err != nil {
			return Arm{}, err
		}
		words = append(words, word)
	}
	if len(words) == 0 {
		words = []string{Default}
	}
	slices.Sort(words)
	var err error
	cfg.Disabled, err = campaign.Switch(off, on)
	return Arm{name, strings.Join(slices.Compact(words), ","), cfg}, err
}
