package finding

import (
	"fmt"
	"slices"
	"strings"
)

// Harm is the worst that forcing the two orders of a race was seen to do.
type Harm string

// The harms, from the least. Untested is for a race that did not meet again for the experiment.
const (
	Untested         Harm = "not tested"
	NoDifference     Harm = "no difference seen"
	ChangedBehaviour Harm = "changed behaviour"
	DamagedState     Harm = "damaged state"
	Corruption       Harm = "memory corruption or a crash"
)

// Rank is higher for a worse harm.
func (h Harm) Rank() int {
	return slices.Index([]Harm{Untested, NoDifference, ChangedBehaviour, DamagedState, Corruption}, h)
}

// Place is a line of the kernel's source.
type Place struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	Inlined  bool   `json:"inlined,omitempty"`
}

func (p Place) String() string {
	text := p.Function
	if p.File != "" {
		text += fmt.Sprintf(" %s:%d", p.File, p.Line)
	}
	if p.Inlined {
		text += " [inline]"
	}
	return text
}

// HeldLock is a lock that was held at an access.
type HeldLock struct {
	Name   string `json:"name"`
	Shared bool   `json:"shared"`
	Taken  Place  `json:"taken"`
}

// RaceAccess is one side of a race.
type RaceAccess struct {
	// What is "read", "write", "marked read", "marked write" or "free".
	What string `json:"what"`
	Size uint32 `json:"size"`
	// By is a call, a kernel thread or an interrupt.
	By string `json:"by"`
	// At is the innermost frame that is not in a header, and Source its line.
	At     Place      `json:"at"`
	Source string     `json:"source"`
	Stack  []Place    `json:"stack"`
	Locks  []HeldLock `json:"locks"`
}

// RaceReport is all that is known of two accesses that met.
type RaceReport struct {
	Target string `json:"target"`
	Harm   Harm   `json:"harm"`
	// Evidence says what the experiment saw.
	Evidence string `json:"evidence"`
	// Accesses are the one that was held, and the one that came meanwhile.
	Accesses [2]RaceAccess `json:"accesses"`
}

// Text returns the report for a maintainer.
func (r *RaceReport) Text(title string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n", title)
	for i, a := range r.Accesses {
		fmt.Fprintf(&b, "\n%s of %d bytes by %s, %s:\n", a.What, a.Size, a.By, [...]string{"held just before it", "meanwhile"}[i])
		if a.Source != "" {
			fmt.Fprintf(&b, "  > %s\n", a.Source)
		}
		for _, frame := range a.Stack {
			fmt.Fprintf(&b, "  %v\n", frame)
		}
		if len(a.Locks) == 0 {
			b.WriteString("  no locks held\n")
		}
		for _, l := range a.Locks {
			fmt.Fprintf(&b, "  holds %s%s, from %v\n", l.Name, map[bool]string{true: " for reading"}[l.Shared], l.Taken)
		}
	}
	fmt.Fprintf(&b, "\nHarm: %s. %s\n", r.Harm, r.Evidence)
	return b.String()
}
