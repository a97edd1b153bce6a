// Package finding says what a kernel's report is about.
//
// A log passes through three steps. Each line loses its prefixes (line.go). The lines of one report
// are gathered in a draft (read.go, draft.go). The draft's form then names it, after a function that
// one of the blames picks from its stacks (forms.go, title.go, blame.go).
package finding

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"

	"github.com/quern-fuzz/quern/internal/job"
)

// Kind is the sort of bug that a finding is.
type Kind string

// The kinds.
const (
	// Crash is a report by the kernel, or a VM that stopped.
	Crash Kind = "crash"
	// Race is two accesses to memory that nothing orders, or a use and a free.
	Race Kind = "race"
	// Unsound is something false that the eBPF verifier believes, or a wrong result of a program.
	Unsound Kind = "bpf-unsound"
	// Imprecise is a safe eBPF instruction that the verifier rejects.
	Imprecise Kind = "bpf-imprecise"
)

// Kinds has them all.
var Kinds = []Kind{Crash, Race, Unsound, Imprecise}

// Rank is the kind's place in a list: what cannot hurt a kernel comes last.
func (k Kind) Rank() int { return map[Kind]int{Unsound: -1, Race: 1, Imprecise: 2}[k] }

// Finding is one bug. Everything with the same kind and title is the same finding.
type Finding struct {
	ID    string `json:"id"`
	Kind  Kind   `json:"kind"`
	Title string `json:"title"`
}

// New returns a finding, whose id is the same in every work directory.
func New(kind Kind, title string) Finding {
	sum := sha1.Sum(fmt.Appendf(nil, "%s\n%s", kind, title))
	return Finding{ID: hex.EncodeToString(sum[:5]), Kind: kind, Title: title}
}

// FromOutage returns the crash that brought a VM down, if the kernel is to blame.
func FromOutage(o *job.Outage) (Finding, bool) {
	r, ok := OfOutage(o)
	if !ok {
		return Finding{}, false
	}
	return New(Crash, r.Title), true
}
