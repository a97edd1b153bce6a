// Package ablate compares campaigns that differ in some switches, at an equal number of programs.
package ablate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/learn"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Default is the name of the arm with no switch.
const Default = "default"

const focusKey = "focus"

// Arm is one way to run a campaign.
type Arm struct {
	Name string
	// dir names the signal, the weights, what is off and the focus, so it is the same however those come about.
	dir    string
	config campaign.Config
	// aim names the focus, which is set once there is a kernel.
	aim   string
	focus *focus.Map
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

func parseArm(name string, cfg campaign.Config) (arm Arm, err error) {
	var off, on []string
	settings := map[campaign.Feature]string{}
	for word := range strings.SplitSeq(name, ",") {
		word = strings.TrimSpace(word)
		key, value, isSetting := strings.Cut(word, "=")
		switch way, feature, _ := strings.Cut(word, "-"); {
		case word == Default:
		case way == "no":
			off = append(off, feature)
		case way == "with":
			on = append(on, feature)
		case !isSetting || key != string(campaign.Signal) && key != string(campaign.Weights) && key != focusKey || value == "":
			return arm, fmt.Errorf("%q is no switch; there are %s, no-FEATURE, with-FEATURE, signal=KIND, weights=FILE and focus=WHAT", word, Default)
		case settings[campaign.Feature(key)] != "":
			return arm, fmt.Errorf("it has two values for %s", key)
		case key == focusKey:
			settings[focusKey] = value
		default:
			// To set one is to want it.
			settings[campaign.Feature(key)], on = value, append(on, key)
		}
	}
	if cfg.Disabled, err = campaign.Switch(off, on); err != nil {
		return arm, err
	}
	if cfg.Signal, err = cover.ParseKind(cmp.Or(settings[campaign.Signal], cover.Edges.String())); err != nil {
		return arm, err
	}
	dir := cfg.Signal.String()
	if path := settings[campaign.Weights]; path != "" {
		if cfg.Weights, err = learn.Load(path, cfg.Target); err != nil {
			return arm, err
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return arm, err
		}
		dir += fmt.Sprintf("-%.4x", sha256.Sum256(text))
	}
	for _, f := range slices.Compact(slices.Sorted(slices.Values(cfg.Disabled))) {
		if f != campaign.Signal && f != campaign.Weights {
			dir += "-" + string(f)
		}
	}
	if aim := settings[focusKey]; aim != "" {
		dir += fmt.Sprintf("-%s-%.4x", focusKey, sha256.Sum256([]byte(aim)))
	}
	return Arm{Name: name, dir: dir, config: cfg, aim: settings[focusKey]}, nil
}
