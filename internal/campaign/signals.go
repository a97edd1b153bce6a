package campaign

import (
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Signal that has failed to repeat this often is no longer worth a triage.
const maxFailures = 3

type signalState uint8

const (
	unseen  signalState = iota
	pending             // a candidate has it
	settled             // the corpus has it, or it is flaky
)

// signals knows what is new.
type signals struct {
	mu  sync.Mutex
	all map[cover.Signal]signalEntry
	// sighted has the blocks that have made a candidate.
	sighted roaring.Bitmap
}

type signalEntry struct {
	claimed, pending bool
	failures         uint8
}

func newSignals(flaky map[cover.Signal]uint64) *signals {
	s := &signals{all: make(map[cover.Signal]signalEntry, len(flaky))}
	for signal, failures := range flaky {
		s.all[signal] = signalEntry{failures: uint8(min(failures, maxFailures))}
	}
	return s
}

// see returns a signal's state. If it is unseen and take is set, it is the caller's to triage.
func (s *signals) see(signal cover.Signal, take bool) signalState {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := s.all[signal]; {
	case e.claimed || e.failures >= maxFailures:
		return settled
	case e.pending:
		return pending
	case take:
		e.pending = true
		s.all[signal] = e
	}
	return unseen
}

// sight returns how many of some blocks make a candidate for the first time.
func (s *signals) sight(blocks map[cover.Signal]cover.Block) (first int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range blocks {
		if s.sighted.CheckedAdd(uint32(b)) {
			first++
		}
	}
	return first
}

// unclaimed returns the part of a set that the corpus does not have.
func (s *signals) unclaimed(set cover.Set[cover.Signal]) cover.Set[cover.Signal] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(set), func(signal cover.Signal) bool { return s.all[signal].claimed })
}

func (s *signals) claim(set cover.Set[cover.Signal]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, signal := range set {
		s.all[signal] = signalEntry{claimed: true}
	}
}

// release ends a candidate's hold on its signal. What was tried and not claimed has failed once more.
func (s *signals) release(set cover.Set[cover.Signal], tried bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, signal := range set {
		e := s.all[signal]
		if e.pending = false; tried && !e.claimed {
			e.failures++
		}
		if s.all[signal] = e; e == (signalEntry{}) {
			delete(s.all, signal)
		}
	}
}

func (s *signals) flaky() map[cover.Signal]uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	flaky := map[cover.Signal]uint64{}
	for signal, e := range s.all {
		if e.failures > 0 {
			flaky[signal] = uint64(e.failures)
		}
	}
	return flaky
}
