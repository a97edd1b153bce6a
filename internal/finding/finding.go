// Package finding says what a kernel's report is about.
package finding

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"

	"github.com/quern-fuzz/quern/internal/job"
)

// Kind is the sort of bug that a finding is.
type Kind string

// Crash is a report by the kernel, or a VM that stopped.
const Crash Kind = "crash"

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
	title, reported := Title(o.Log)
	switch {
	case reported:
	case o.Cause == job.Reported:
		title = "unreadable report"
	case o.Cause == job.Silent:
		title = "the kernel stopped running programs"
	case o.Cause == job.Unkillable:
		title = "a killed process does not exit"
	case o.Cause == job.Reset:
		title = "the machine reset without a report"
	default:
		return Finding{}, false
	}
	return New(Crash, title), true
}
