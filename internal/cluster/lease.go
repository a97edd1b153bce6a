package cluster

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

type lease struct {
	// revision is zero for one that was taken while the cluster was out of reach.
	revision uint64
	released bool
}

// Claim reports whether this node is to reproduce a finding. It holds that right until it releases it, or dies.
// A node that is cut off claims what it has seen itself.
func (n *Node) Claim(id string) bool {
	var held *lease
	var isBehind bool
	n.locked(func() {
		if held, isBehind = n.held[id], n.unread > 0; held != nil {
			held.released = false
		}
	})
	// What it has yet to read may have the reproducer.
	if held != nil || isBehind && n.Connected() {
		return held != nil
	}
	revision, err := uint64(0), errors.New("the cluster is out of reach")
	if s := n.current(); s != nil {
		ctx, cancel := context.WithTimeout(context.Background(), patience/2)
		defer cancel()
		revision, err = n.acquire(ctx, s, id)
	}
	if isTaken(err) {
		return false
	} else if err != nil {
		if f, _ := n.standing(id); f == nil || f.Own == 0 {
			return false
		}
	}
	n.locked(func() { n.held[id] = &lease{revision: revision} })
	return true
}

// acquire also takes back what this node held before a restart.
func (n *Node) acquire(ctx context.Context, s *streams, id string) (uint64, error) {
	revision, err := s.leases.Create(ctx, id, []byte(n.cfg.Name))
	if !isTaken(err) {
		return revision, err
	}
	if entry, _ := s.leases.Get(ctx, id); entry != nil && string(entry.Value()) == n.cfg.Name {
		return s.leases.Update(ctx, id, entry.Value(), entry.Revision())
	}
	return 0, err
}

// Release lets a lease run out, which leaves the time for what came of it to reach the others.
func (n *Node) Release(id string) {
	n.locked(func() {
		if held := n.held[id]; held != nil {
			held.released = true
		}
	})
}

// renew leaves alone a lease that another node has got meanwhile. The work on it goes on here too.
func (n *Node) renew(ctx context.Context, s *streams) error {
	var ids []string
	n.locked(func() {
		maps.DeleteFunc(n.held, func(_ string, l *lease) bool { return l.released })
		for id := range n.held {
			ids = append(ids, id)
		}
	})
	for _, id := range ids {
		ctx, cancel := context.WithTimeout(ctx, patience)
		revision, err := n.acquire(ctx, s, id)
		if cancel(); err != nil && !isTaken(err) {
			return err
		}
		n.locked(func() { n.held[id].revision = revision })
	}
	return nil
}

// releaseAll hands on the reproductions that are not over.
func (n *Node) releaseAll(ctx context.Context, s *streams) {
	var held map[string]*lease
	n.locked(func() { held, n.held = n.held, map[string]*lease{} })
	for id, l := range held {
		if f, _ := n.standing(id); f != nil && grade(f.Reproduction) == "" && l.revision != 0 {
			_ = s.leases.Delete(ctx, id, jetstream.LastRevision(l.revision)) // or else it runs out
		}
	}
}

// SweepEvery is how often a node should try to claim the reproductions that wait, whose holder may have died.
const SweepEvery = leaseTime + 15*time.Second
