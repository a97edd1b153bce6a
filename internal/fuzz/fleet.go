package fuzz

import (
	"context"
	"fmt"
	"time"

	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/store"
)

// The roles of a node in the search in the verifier. Those of the search for races are its stages.
const (
	VerifierRole = "verifier"
	SolverRole   = "solver"
)

// Roles has those that each search has.
var Roles = map[store.Kind][]string{store.Race: {string(race.Inputs), string(race.Scheduling)}, store.BPF: {VerifierRole, SolverRole}}

// join makes the node, which starts with the search.
func (s *Station) join() error {
	identity, err := cluster.Identify(s.Store, s.Dir)
	cfg := cluster.Config{
		Store: s.Store, Kind: s.Kind, Identity: identity, Role: s.Role, Kernel: s.kernel, Note: s.Note,
		Input: func(in store.Travelling) { s.search.Offer(in) },
		Finding: func(f finding.Finding, isNew bool) {
			if isNew {
				s.Note(fmt.Sprintf("From the fleet, finding %s: %s", f.ID, f.Title))
			}
			// If the store cannot be read, the campaign will say so.
			if stored, err := s.Store.Finding(f.ID); err == nil {
				s.search.Learn(stored)
			}
		},
	}
	if s.Role == SolverRole {
		cfg.Input = nil
	}
	s.node = cluster.NewNode(s.Cluster, cfg)
	return err
}

// sweep offers the search the reproductions that wait, in case their node has died.
func (s *Station) sweep(ctx context.Context) {
	for ticks := time.Tick(cluster.SweepEvery); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		all, _ := s.Store.Findings() // as above
		for _, f := range all {
			if f.Reproduction.State == store.Waiting {
				s.search.Learn(f)
			}
		}
	}
}

// A nil station is that of a benchmark, which nobody watches and which has no fleet.

func (s *Station) watched(r job.Runner) job.Runner {
	if s == nil {
		return r
	}
	return s.watch.Runner(r)
}

func (s *Station) fleet() *cluster.Node {
	if s == nil {
		return nil
	}
	return s.node
}

// machineKey is the same on nodes that can do each other's jobs.
func machineKey(k store.Kernel, m store.Machine, more ...string) string {
	return cluster.Key(append(more, k.BuildID, m.Cmdline, fmt.Sprint(m.CPUs, m.Sandbox, m.Devices, m.Volumes))...)
}

type raceFleet struct {
	*cluster.Queue[race.Parcel]
	node *cluster.Node
}

func (f raceFleet) Claim(id string) bool { return f.node.Claim(id) }
func (f raceFleet) Release(id string)    { f.node.Release(id) }
