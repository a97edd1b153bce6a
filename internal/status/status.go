// Package status says how a campaign is going, in the same terms for every search, and what to do if it goes badly.
// It does no I/O. Its types are stored, and are served as JSON.
package status

import (
	"time"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// Every is how often a campaign stores its status. The Details go with one in DetailsEvery.
const (
	Every        = 5 * time.Second
	DetailsEvery = 6
)

// Figures are those that change all the time. Blocks and Corpus include earlier campaigns; the rest do not.
type Figures struct {
	Seconds  float64 `json:"seconds"`
	Programs uint64  `json:"programs"`
	Calls    uint64  `json:"calls"`
	Blocks   int     `json:"blocks"`
	Corpus   int     `json:"corpus"`
	Findings int     `json:"findings"`
	// Queued are the candidates that wait for triage, or for a schedule.
	Queued int `json:"queued"`
	// ThresholdMillis is the widest gap that makes a May Race Pair.
	ThresholdMillis float64 `json:"threshold_ms,omitempty"`
}

// Sample is a point of a time series.
type Sample struct {
	// Started tells one campaign from the next.
	Started time.Time `json:"started"`
	Time    time.Time `json:"time"`
	Figures
}

// Status is the last word of one campaign.
type Status struct {
	Search  string `json:"search"`
	Release string `json:"release"`
	BuildID string `json:"build_id"`
	Seed    uint64 `json:"seed"`
	Accel   string `json:"accelerator"`
	Sample
	Over bool `json:"over"`
	// Failure is the error that it ended with.
	Failure string `json:"failure,omitempty"`
	// Grew is when it last reached a new block.
	Grew time.Time `json:"grew"`
	// FreeBytes are those of the work directory's disk.
	FreeBytes uint64 `json:"free_bytes"`

	VMs      []VM      `json:"vms"`
	Restarts []Restart `json:"restarts"`
	Uses     []Use     `json:"uses"`
	// Endings count the programs by how they ended.
	Endings  map[string]uint64       `json:"endings"`
	Mutators map[string]mutate.Yield `json:"mutators,omitempty"`
	// FailingCalls counts those for which Call.AlwaysFails.
	FailingCalls int          `json:"failing_calls"`
	Focus        *focus.Tally `json:"focus,omitempty"`
	Race         *Race        `json:"race,omitempty"`
	Verifier     *Verifier    `json:"verifier,omitempty"`
	// Link is set in a cluster, and Nodes for the status of a whole fleet.
	Link  *Link  `json:"cluster,omitempty"`
	Nodes []Node `json:"nodes,omitempty"`
}

// State is that of a campaign.
type State string

// The states. A campaign that was killed could not say that it is over.
const (
	Running State = "running"
	Ended   State = "ended"
	Failed  State = "failed"
	Lost    State = "lost"
)

// State returns that of the campaign at some time.
func (s *Status) State(now time.Time) State {
	switch {
	case s.Failure != "":
		return Failed
	case s.Over:
		return Ended
	case now.Sub(s.Time) > 12*Every:
		return Lost
	}
	return Running
}

// VMState is what a VM is doing.
type VMState string

// The states of a VM. A silent one has programs, and finishes none.
const (
	Booting VMState = "booting"
	Working VMState = "running"
	Idle    VMState = "idle"
	Silent  VMState = "silent"
	Stopped VMState = "stopped"
)

// VM is one place in a campaign's pool, over all its boots.
type VM struct {
	Number   int       `json:"number"`
	State    VMState   `json:"state"`
	Since    time.Time `json:"since"`
	Programs uint64    `json:"programs"`
	Restarts int       `json:"restarts"`
	// Last is why it last restarted, at LastAt.
	Last   Reason    `json:"last_restart,omitzero"`
	LastAt time.Time `json:"last_restart_at,omitzero"`
}

// Reason is why a VM went down.
type Reason struct {
	Text string `json:"reason"`
	// Finding is set if the text is the title of a crash. It is not stored if it is suppressed.
	Finding string `json:"finding,omitempty"`
	Planned bool   `json:"planned"`
}

// Restart sums up those that had one reason.
type Restart struct {
	Reason
	Count int `json:"count"`
	// Seconds are from the last finished program until the next VM was up.
	Seconds float64 `json:"seconds"`
	// Share is that of the VMs' time lately.
	Share float64 `json:"recent_share"`
	// Call is the one in which most of them came, if there is one.
	Call string `json:"call,omitempty"`
}

// Use is one thing that the executions go to: a source of programs, or a stage.
type Use struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	// These are known only for a source of programs.
	Programs uint64 `json:"programs,omitempty"`
	Kept     uint64 `json:"kept,omitempty"`
	Blocks   uint64 `json:"new_blocks,omitempty"`
}

// Race is the state of the search for races.
type Race struct {
	Groups    uint64 `json:"groups"`
	Attempts  uint64 `json:"attempts"`
	Pairs     int    `json:"pairs"`
	Confirmed int    `json:"confirmed"`
	// Refused found the queue full, and FullLogs are the runs that lost accesses.
	Refused  int    `json:"refused"`
	FullLogs uint64 `json:"full_logs"`
	// Queue has the pairs of functions with the most candidates.
	Queue []Queued `json:"queue"`
}

// Queued is the candidates of one pair of functions.
type Queued struct {
	Title      string `json:"title"`
	Candidates int    `json:"candidates"`
	Failures   int    `json:"failed_attempts"`
	// Found is set if other accesses of the same functions have met.
	Found bool `json:"found"`
}

// Verifier is the state of the search in the eBPF verifier.
type Verifier struct {
	// Outcomes count the programs by how the verifier and the oracle compare.
	Outcomes map[string]uint64 `json:"outcomes"`
	Accepted uint64            `json:"accepted"`
	Unknown  uint64            `json:"unknown"`
	// Blocks are all those of the verifier.
	Blocks int `json:"blocks"`
}

// Details are too large to store as often as a Status.
type Details struct {
	Calls []Call        `json:"calls"`
	Focus *focus.Report `json:"focus,omitempty"`
}

// Call is how one description has fared in a campaign. Calls with an injected fault are not counted.
type Call struct {
	Name      string `json:"name"`
	Made      uint64 `json:"made"`
	Succeeded uint64 `json:"succeeded"`
	Blocked   uint64 `json:"blocked"`
	// Errors are the commonest first.
	Errors []Error `json:"errors"`
	// Disabled says why it is never made.
	Disabled string `json:"disabled,omitempty"`
}

// Error counts the failures of a call with one errno.
type Error struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

// EnoughTries tell a call that cannot work from one that has had bad luck.
const EnoughTries = 200

// AlwaysFails is true of a call whose description is probably wrong, or which the guest cannot serve.
func (c Call) AlwaysFails() bool {
	return c.Made >= EnoughTries && c.Succeeded+c.Blocked == 0 && len(c.Errors) > 0
}
