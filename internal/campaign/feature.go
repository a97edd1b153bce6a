package campaign

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// Feature is a part of the campaign that can be switched off.
type Feature string

// The features of the loop.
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

// Boost is the search that presses on rare blocks, and the others are its modes.
const (
	Boost  Feature = "boost"
	Needs  Feature = "needs"
	Prefix Feature = "prefix"
)

// The features that guide mutation. Most are described by mutate.Parts.
const (
	Adapt      Feature = "adapt"
	Arguments  Feature = "arguments"
	Batch      Feature = "batch"
	Complexity Feature = "complexity"
	Flags      Feature = "flags"
	Graft      Feature = "graft"
	Markov     Feature = "markov"
	Priority   Feature = "priority"
	Resources  Feature = "resources"
	Signal     Feature = "signal"
	State      Feature = "state"
	Tail       Feature = "tail"
	Weights    Feature = "weights"
)

// Guidance stands for all the features that guide mutation.
const Guidance = "guidance"

var (
	guiding  = []Feature{Adapt, Arguments, Batch, Complexity, Flags, Graft, Markov, Priority, Resources, Signal, State, Tail, Weights}
	features = slices.Concat([]Feature{Avoid, Bulk, Collide, Deep, Faults, Frontier, Hints, Minimize, Smash, Boost, Needs, Prefix}, guiding)
	// These pay neither alone nor beside the others; docs/benchmarks.md has the figures.
	offByDefault = []Feature{Arguments, Batch, Flags, Markov, Priority}
)

// FeatureNames lists the features for a message.
func FeatureNames() string { return list(features) + ", " + Guidance }

// OffByDefault lists those that have to be enabled.
func OffByDefault() string { return list(offByDefault) }

func list(some []Feature) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(some), "[]"), " ", ", ")
}

// Switch returns the features that are off: those that are by default or are disabled, unless they are enabled.
func Switch(disable, enable []string) ([]Feature, error) {
	off, offErr := parseFeatures(disable)
	on, onErr := parseFeatures(enable)
	return slices.DeleteFunc(append(off, offByDefault...), func(f Feature) bool { return slices.Contains(on, f) }), cmp.Or(offErr, onErr)
}

func parseFeatures(names []string) (parsed []Feature, err error) {
	for _, name := range names {
		switch f := Feature(strings.TrimSpace(name)); {
		case f == Guidance:
			parsed = append(parsed, guiding...)
		case slices.Contains(features, f):
			parsed = append(parsed, f)
		default:
			return nil, userinput.Errorf("there is no feature %q; there are %s", name, FeatureNames())
		}
	}
	return parsed, nil
}

func (c *Config) has(f Feature) bool { return !slices.Contains(c.Disabled, f) }

// Boosts reports whether boost is on, with a mode to mutate in.
func (c *Config) Boosts() bool { return c.has(Boost) && (c.has(Needs) || c.has(Prefix)) }

// NewEngine returns the engine that a campaign starts with, for some enabled calls.
func (c *Config) NewEngine(enabled []*syzlang.Call) *mutate.Engine {
	engine := mutate.New(c.Target, enabled, mutate.Parts{
		Arguments: c.has(Arguments), Complexity: c.has(Complexity), Flags: c.has(Flags), Resources: c.has(Resources),
		Graft: c.has(Graft), State: c.has(State), Markov: c.has(Markov), Adapt: c.has(Adapt),
	})
	if c.has(Weights) {
		engine.Weights = c.Weights
	}
	return engine
}
