package yardstick

import (
	_ "embed"

	"github.com/quern-fuzz/quern/internal/kernel"
)

//go:embed races.patch
var racesPatch []byte

// Race is a planted race.
type Race struct {
	Bug
	// Harm is what an experiment should make of it.
	Harm string
}

// Races returns those of RaceSpec. They lie in the default targets.
func Races() []Race {
	return []Race{
		{Bug{Name: "tally", Class: "a lost update", Title: "data race in planted_tally / planted_tally"}, "damaged state"},
		{Bug{Name: "stale", Class: "a use after free", Title: "use after free in planted_read_size / planted_replace_size"}, "memory corruption or a crash"},
		{Bug{Name: "null", Class: "a pointer that is cleared", Title: "data race in planted_drop_hint / planted_use_hint"}, "memory corruption or a crash"},
		{Bug{Name: "busy", Class: "needs earlier state", Title: "data race in planted_claim / planted_claim"}, "changed behaviour"},
		{Bug{Name: "same", Class: "harmless", Title: "data race in planted_note / planted_note"}, "no difference seen"},
	}
}

// Guarded switches on the accesses of GuardedFunctions.
var Guarded = Bug{Name: "guarded"}

// GuardedFunctions returns those that share memory rightly. A report of any is false.
func GuardedFunctions() []string {
	return []string{"planted_under_spinlock", "planted_under_mutex", "planted_marked", "planted_data_race"}
}

// RaceSpec is Spec for the races. It still needs a profile and targets.
func RaceSpec() (kernel.Spec, error) { return specWith(racesPatch) }
