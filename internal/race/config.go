package race

import (
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// Feature is a part of the search that can be switched off.
type Feature string

// The features.
const (
	// History replays earlier groups for a pair that does not come back by itself.
	History Feature = "history"
	// Occurrence holds the same occurrence of an access as was seen, rather than the first.
	Occurrence Feature = "occurrence"
	// BackOff ranks candidates and puts off those whose family has failed, rather than take them as they come.
	BackOff Feature = "back-off"
	// AdaptiveThreshold follows the queue, rather than stay where it starts.
	AdaptiveThreshold Feature = "threshold"
	// Rules changes sequences together, rather than at random.
	Rules Feature = "rules"
	// Decoupling schedules only new pairs, from a queue, rather than every group as it comes.
	Decoupling Feature = "decoupling"
	// Inputs and Scheduling are the two stages.
	Inputs     Feature = "inputs"
	Scheduling Feature = "scheduling"
)

var features = []Feature{History, Occurrence, BackOff, AdaptiveThreshold, Rules, Decoupling, Inputs, Scheduling}

// FeatureNames lists them, with commas.
func FeatureNames() string {
	var names []string
	for _, f := range features {
		names = append(names, string(f))
	}
	return strings.Join(names, ", ")
}

// ParseFeatures takes lists of names, with commas between them.
func ParseFeatures(lists []string) (map[Feature]bool, error) {
	set := map[Feature]bool{}
	for name := range strings.FieldsFuncSeq(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' }) {
		if !slices.Contains(features, Feature(name)) {
			return nil, userinput.Errorf("'quern race' has no feature %.80q; it has: %s", name, FeatureNames())
		}
		set[Feature(name)] = true
	}
	if set[Inputs] && (set[Scheduling] || set[Decoupling]) {
		return nil, userinput.Errorf("without %s, there is only the queue to work on, which needs %s and %s", Inputs, Scheduling, Decoupling)
	}
	return set, nil
}

// Config says what a Campaign does.
type Config struct {
	// Programs counts the runs of both stages.
	ledger.Terms
	Subjects     []*breed.Subject
	Descriptions *syzlang.Target
	// NewVM returns a runner of one more VM. VMs of them run at a time.
	NewVM func() job.Runner
	VMs   int
	// Emulated is asked once a VM has booted.
	Emulated func() bool
	Names    *lab.Names

	// ReproShare is the part of the time that reducing and replaying findings may take.
	ReproShare float64
	Off        map[Feature]bool
	// Fleet may be nil. Role is Inputs or Scheduling for a node that leaves the other stage to others.
	Fleet Fleet
	Role  Feature
	// Model may be nil.
	Model *model.Proposer

	// Ran, if set, sees every group of the input stage, one at a time.
	Ran func(*job.Job)
}
