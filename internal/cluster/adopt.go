package cluster

import (
	"cmp"
	"slices"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

func (n *Node) takeFinding(packed []byte) error {
	m, err := decode[findingMessage](packed)
	switch {
	case err != nil:
		return err
	case m.Report.Title == "" || m.Kernel.BuildID == "" || m.Node == "" || (m.Kind == finding.Race) != (m.Race != nil):
		return malformed
	case !slices.Contains(finding.Kinds, m.Kind):
		return newer
	}
	m.Kernel.Config = m.Config
	seen := store.Sighting{Seen: m.Seen, Kernel: m.Kernel, Machine: m.Machine, Report: m.Report, Program: m.Program, Log: m.Log, History: m.History}
	var f finding.Finding
	var isNew bool
	adopt := func() (err error) {
		f, isNew, err = n.cfg.Store.Adopt(store.Foreign{Node: m.Node, Kind: m.Kind, Seen: seen, Race: m.Race}, n.cfg.Kernel.BuildID)
		return err
	}
	// Only the evidence of a race starts its reproduction afresh.
	if m.Race != nil {
		err = n.unhindered(finding.New(m.Kind, m.Report.Title).ID, adopt)
	} else {
		err = adopt()
	}
	if err == nil {
		n.cfg.Finding(f, isNew)
	}
	return err
}

// standing returns nil if the finding is not stored.
func (n *Node) standing(id string) (*store.Standing, error) {
	found, err := n.cfg.Store.Standings(cmp.Or(id, "none"))
	if len(found) != 1 || found[0].ID != id {
		return nil, err
	}
	return &found[0], err
}

func (n *Node) takeExplanation(packed []byte) error {
	m, err := decode[explanationMessage](packed)
	if err != nil {
		return err
	}
	f, err := n.standing(m.Finding)
	if f == nil || err != nil || f.Explained || f.BuildID != m.BuildID {
		return err
	}
	return n.cfg.Store.SetExplanation(f.ID, f.BuildID, m.Explanation)
}

func (n *Node) takeReproducer(packed []byte) error {
	m, err := decode[reproducerMessage](packed)
	if err != nil {
		return err
	}
	if m.Progress.HasC = len(m.C) > 0; grade(m.Progress) == "" {
		return malformed
	}
	f, err := n.standing(m.Finding)
	if f == nil || err != nil {
		return err
	}
	if err = n.unhindered(f.ID, func() error { return m.store(n.cfg.Store) }); err == nil {
		n.cfg.Finding(f.Finding.Finding, false)
	}
	return err
}

func (m *reproducerMessage) store(db *store.Store) error {
	e, err := db.Evidence(m.Finding)
	if err != nil || !m.betters(e) {
		return err
	}
	if m.Race != nil && e.Race != nil {
		err = db.SetRace(e.ID, m.Race)
	} else if m.Listing != nil {
		err = db.SetListing(e.ID, m.Listing)
	}
	if err == nil {
		_, err = db.SetReproduction(e.ID, store.Reproduction{Progress: m.Progress, Program: m.Program, C: m.C})
	}
	return err
}

// betters takes a crash's reproducer from any kernel. That of a race has addresses, and has to be of the worst harm.
func (m *reproducerMessage) betters(e *store.Evidence) bool {
	mine, isSameKernel := e.Repro.Progress, m.BuildID == e.Seen.Kernel.BuildID
	switch {
	case e.Race != nil && (m.Race == nil || m.Race.Harm.Rank() < e.Harm.Rank() && m.Of != prog.Hash(e.Seen.Program)):
		return false
	case m.Progress.State == store.Failed:
		return isSameKernel && mine.Calls == 0 && m.Progress.Tries >= mine.Tries
	case e.Race != nil:
		return isSameKernel && mine.State != store.Done
	}
	return worth(m.Progress) > worth(mine) && (isSameKernel || e.Kind == finding.Crash)
}
