package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

// Config says what a Node shares. Its functions are called from any goroutine, and hear only of what is stored.
type Config struct {
	Store *store.Store
	// Kind is that of the inputs that it takes, or empty for all.
	Kind store.Kind
	Identity
	Role string
	// Kernel is empty for a node without VMs.
	Kernel store.Kernel
	Note   func(string)
	// Input hears of each from another node, at least once. Without it, a node with a Kind takes none.
	Input func(store.Travelling)
	// Finding hears of each that is new here, or has better evidence or a reproducer now.
	Finding func(f finding.Finding, isNew bool)
}

// Identity is that of a node.
type Identity struct {
	// Name is another in a copy of the work directory, and ID is not.
	Name, ID string
	// Renamed is set if the directory has had another name, under which its counts have been shared.
	Renamed bool
}

// Identify returns that of a work directory's node.
func Identify(db *store.Store, dir string) (Identity, error) {
	const log = "names"
	id, err := db.NodeID()
	names, unread := db.Shared(log)
	host, unknown := os.Hostname()
	whole, lost := filepath.Abs(dir)
	if err = errors.Join(err, unread, unknown, lost); err != nil {
		return Identity{}, err
	}
	host, _, _ = strings.Cut(host, ".")
	name := host + "-" + Key(id, host, whole)[:8]
	delete(names, name)
	return Identity{name, id, len(names) > 0}, db.AddShared(log, name)
}

// Node is one process's part in a campaign.
type Node struct {
	*Conn
	cfg    Config
	census *cover.Census

	mu sync.Mutex
	// streams is nil while the cluster is out of reach.
	streams *streams
	link    status.Link
	// shared has the subjects about findings that the log has.
	shared map[string]bool
	// unread is the last message that was in the log when the session began, until it has been read.
	unread uint64
	// postponed are messages about findings that somebody here was at work on, in order. They are the receiver's own.
	postponed []postponement
	// held are the leases, by finding.
	held   map[string]*lease
	queues []work
	// standings are as they were last sent.
	standings []store.Standing
	shares    [shards]share
}

// NewNode starts nothing.
func NewNode(c *Conn, cfg Config) *Node {
	return &Node{
		Conn: c, cfg: cfg, held: map[string]*lease{},
		link: status.Link{Campaign: c.Campaign, Node: cfg.Name, Role: cfg.Role, Since: time.Now(), Skipped: map[string]uint64{}},
	}
}

func (n *Node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// Link returns a copy.
func (n *Node) Link() (l *status.Link) {
	n.locked(func() {
		l = new(n.link)
		l.Skipped = maps.Clone(l.Skipped)
	})
	return l
}

func (n *Node) current() (s *streams) {
	n.locked(func() { s = n.streams })
	if !n.nats.IsConnected() {
		return nil
	}
	return s
}

// Connected reports whether the cluster can be reached.
func (n *Node) Connected() bool { return n.current() != nil }

// skip counts a flaw and returns nil, and returns any other error as it is.
func (n *Node) skip(what string, err error) error {
	f, isFlaw := errors.AsType[flaw](err)
	if !isFlaw {
		return err
	}
	var isFirst bool
	n.locked(func() {
		isFirst = n.link.Skipped[string(f)] == 0
		n.link.Skipped[string(f)]++
	})
	if isFirst {
		n.cfg.Note(fmt.Sprintf("A message that is %s is skipped, and any more are only counted: %.100q", string(f), what))
	}
	return nil
}

// Run shares until ctx ends, and then takes some seconds to send what is left. The census may be nil.
func (n *Node) Run(ctx context.Context, census *cover.Census) {
	n.census = census
	// A session that fails at once is tried ever less often, and is no news.
	const leastPause, mostPause = 2 * time.Second, 16 * time.Second
	for isFirst, pause := true, leastPause; ctx.Err() == nil; isFirst = false {
		err := n.session(ctx, isFirst)
		var wasConnected bool
		n.locked(func() {
			if wasConnected = n.link.Connected; ctx.Err() != nil {
				return
			}
			if n.streams, n.link.Connected = nil, false; wasConnected {
				n.link.Since, pause = time.Now(), leastPause
			}
		})
		if ctx.Err() == nil && (wasConnected || isFirst) {
			n.cfg.Note(fmt.Sprintf("The cluster is out of reach, so this node goes on alone: %s", strings.TrimPrefix(err.Error(), "nats: ")))
		}
		sleep(ctx, pause)
		pause = min(2*pause, mostPause)
	}
	n.leave()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// every repeats a step until it fails or ctx ends.
func every(ctx context.Context, pause func() time.Duration, step func() error) error {
	for ctx.Err() == nil {
		if err := step(); err != nil {
			return err
		}
		sleep(ctx, pause())
	}
	return ctx.Err()
}

func fixed(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// session lasts until anything fails. The next starts from what is stored.
func (n *Node) session(ctx context.Context, isFirst bool) error {
	s, err := n.open(ctx)
	if err != nil {
		return err
	}
	from, err := n.resume(ctx, s)
	if err != nil {
		return err
	}
	shared, err := n.cfg.Store.Shared(s.logID)
	if err != nil {
		return err
	}
	var queues []work
	n.locked(func() {
		n.streams, n.shared, n.unread, queues = s, shared, 0, n.queues
		if state := s.log.CachedInfo().State; state.LastSeq > from && state.Msgs > 0 {
			n.unread = state.LastSeq
		}
		n.link.Connected = isFirst
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if sleep(ctx, patience/2); !isFirst && ctx.Err() == nil {
			n.locked(func() { n.link.Connected, n.link.Since = true, time.Now() })
			n.cfg.Note("The cluster is back")
		}
		return nil
	})
	group.Go(func() error { return n.receive(ctx, s, from) })
	group.Go(func() error { return every(ctx, fixed(time.Second), func() error { return n.sendInputs(ctx, s) }) })
	group.Go(func() error { return every(ctx, fixed(status.Every), func() error { return n.sendFindings(ctx, s) }) })
	group.Go(func() error { return every(ctx, fixed(leaseTime/4), func() error { return n.renew(ctx, s) }) })
	if n.census != nil {
		group.Go(func() error { return n.shareCounts(ctx, s) })
	}
	for _, q := range queues {
		group.Go(func() error { return q.serve(ctx, s) })
	}
	return group.Wait()
}

func (n *Node) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s, err := n.current(), errors.New("it is out of reach")
	if s != nil {
		err = errors.Join(n.sendInputs(ctx, s), n.sendFindings(ctx, s))
		n.releaseAll(ctx, s)
	}
	if err != nil {
		n.cfg.Note(fmt.Sprintf("What the cluster lacks is sent by the next campaign in this work directory: %v", err))
		return
	}
	for shard := 0; shard < shards && n.census != nil && ctx.Err() == nil; shard++ {
		_, _ = n.mergeShard(ctx, s, shard) // the last counts matter little
	}
}

// A report is what a node tells the hubs.
type report struct {
	Status *status.Status `json:"status"`
	Kernel store.Kernel   `json:"kernel"`
	ID     string         `json:"id"`
	// Seen counts its own sightings, by finding.
	Seen map[string]int `json:"seen"`
}

// Report sends a status that has its Link. It does not wait, and one that is lost is not missed.
func (n *Node) Report(s *status.Status) {
	r := report{Status: s, Kernel: n.cfg.Kernel, ID: n.cfg.ID, Seen: map[string]int{}}
	n.locked(func() {
		for _, f := range n.standings {
			if f.Own > 0 {
				r.Seen[f.ID] = f.Own
			}
		}
	})
	packed, err := encode(&r, n.nats.MaxPayload())
	if n.nats.IsConnected() && n.skip("this node's status", err) == nil && err == nil {
		if _ = n.nats.Publish(n.subject("status"), packed); s.Over {
			_ = n.nats.FlushTimeout(time.Second)
		}
	}
}
