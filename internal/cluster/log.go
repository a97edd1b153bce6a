package cluster

import (
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
)

// The messages of the log, by the token of their subject that follows "log".
const (
	inputTopic       = "input"
	findingTopic     = "finding"
	explanationTopic = "explanation"
	reproducerTopic  = "reproducer"
)

type inputMessage struct {
	Node string     `json:"node"`
	Kind store.Kind `json:"kind"`
	Text []byte     `json:"text"`
	// A node with the same kernel that has all this signal need not run it.
	BuildID  string                  `json:"build_id,omitempty"`
	Feedback string                  `json:"feedback,omitempty"`
	Signal   cover.Set[cover.Signal] `json:"signal,omitempty"`
}

type findingMessage struct {
	Node    string              `json:"node"`
	Kind    finding.Kind        `json:"kind"`
	Seen    time.Time           `json:"seen"`
	Kernel  store.Kernel        `json:"kernel"`
	Config  string              `json:"config"`
	Machine store.Machine       `json:"machine"`
	Report  finding.Report      `json:"report"`
	Race    *finding.RaceReport `json:"race,omitempty"`
	Program []byte              `json:"program"`
	Log     []byte              `json:"log"`
	History []byte              `json:"history"`
}

// about says which evidence a message belongs to.
type about struct {
	Finding string `json:"finding"`
	BuildID string `json:"build_id"`
}

type explanationMessage struct {
	about
	Explanation explain.Explanation `json:"explanation"`
}

type reproducerMessage struct {
	about
	Progress store.Progress `json:"progress"`
	Program  []byte         `json:"program"`
	C        []byte         `json:"c"`
	// Of is the hash of the program that was seen.
	Of      string              `json:"of"`
	Race    *finding.RaceReport `json:"race,omitempty"`
	Listing *finding.Listing    `json:"listing,omitempty"`
}

// position names one of this node's in a log.
func (n *Node) position(s *streams, of string) string {
	return of + " " + string(n.cfg.Kind) + " " + s.logID
}
