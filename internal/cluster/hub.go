package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

// Hub is a node without VMs, whose store has the whole fleet's inputs, findings, counts and status, for a dashboard.
type Hub struct {
	*Node

	mu       sync.Mutex
	searches map[store.Kind]*fleetSearch
	// seen has the last count of each node and finding, and changed those that are not stored.
	seen    map[[2]string]int
	changed []store.Tally
}

type fleetSearch struct {
	status.Fleet
	kernels map[string]store.Kernel
	// These belong to the goroutine that records.
	last     status.Status
	lease    *store.Lease
	campaign *store.Campaign
}

// NewHub starts nothing.
func NewHub(c *Conn, cfg Config) *Hub {
	cfg.Input = func(store.Travelling) {}
	return &Hub{Node: NewNode(c, cfg), searches: map[store.Kind]*fleetSearch{}, seen: map[[2]string]int{}}
}

// Run ends when ctx does. That the status cannot be stored must not end it, since the server would go too.
func (h *Hub) Run(ctx context.Context) (err error) {
	hearing, err := h.nats.Subscribe(h.subject("status"), func(m *nats.Msg) { _ = h.skip(m.Subject, h.hear(m.Data)) }) // only flaws
	if err != nil {
		return err
	}
	var sharing sync.WaitGroup
	sharing.Go(func() { h.Node.Run(ctx, nil) })
	for round, said := 1, ""; ctx.Err() == nil; round++ {
		if err := h.record(ctx, round%status.DetailsEvery == 0, false); err != nil && err.Error() != said {
			said = err.Error()
			h.cfg.Note("The dashboard is not up to date: " + said)
		}
		sleep(ctx, status.Every)
	}
	_ = hearing.Unsubscribe() // the connection is closed next
	sharing.Wait()
	err = h.record(ctx, false, true)
	for _, s := range h.searches {
		if s.lease != nil {
			err = cmp.Or(err, s.lease.Close())
		}
	}
	return err
}

func (h *Hub) hear(packed []byte) error {
	r, err := decode[report](packed)
	switch {
	case err != nil:
		return err
	case r.Status == nil || r.Status.Link == nil || r.Status.Link.Node == "" || r.Status.BuildID != r.Kernel.BuildID || !r.Status.IsPlausible():
		return malformed
	case !slices.Contains(store.Kinds, store.Kind(r.Status.Search)):
		return newer
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	kind, node := store.Kind(r.Status.Search), r.ID
	s := cmp.Or(h.searches[kind], &fleetSearch{kernels: map[string]store.Kernel{}})
	h.searches[kind], s.kernels[r.Kernel.BuildID] = s, r.Kernel
	s.Hear(r.Status, time.Now())
	for id, count := range r.Seen {
		if key := [2]string{node, id}; count > h.seen[key] {
			h.seen[key], h.changed = count, append(h.changed, store.Tally{Node: node, Finding: id, Count: count})
		}
	}
	return nil
}

func (h *Hub) record(ctx context.Context, withCounts, isLast bool) error {
	now, db := time.Now().Truncate(time.Millisecond), h.cfg.Store
	h.mu.Lock()
	// A count may come before its finding, so now and then all are taken for new.
	changed, searches, kernels := h.changed, []*fleetSearch{}, []store.Kernel{}
	if h.changed = nil; withCounts {
		clear(h.seen)
	}
	for kind, s := range h.searches {
		blocks, buildID := s.last.Blocks, s.last.BuildID
		if s.Describe(&s.last, now); s.last.Blocks > blocks || s.last.Grew.IsZero() {
			s.last.Grew = now
		}
		if s.last.Search = string(kind); s.last.BuildID != buildID {
			s.campaign = nil
		}
		searches, kernels = append(searches, s), append(kernels, s.kernels[s.last.BuildID])
	}
	h.mu.Unlock()
	if len(changed) > 0 {
		if err := db.SetTallies(changed, now); err != nil {
			return err
		}
	}
	for i, s := range searches {
		s.last.Over = isLast
		if err := h.recordSearch(ctx, s, kernels[i], withCounts, now); err != nil {
			return err
		}
	}
	return nil
}

func (h *Hub) recordSearch(ctx context.Context, s *fleetSearch, k store.Kernel, withCounts bool, now time.Time) (err error) {
	db, kind := h.cfg.Store, store.Kind(s.last.Search)
	if s.lease == nil {
		if s.lease, err = db.Lease(kind); err != nil {
			return err
		}
	}
	if s.campaign == nil {
		if s.campaign, err = s.lease.Begin(k, 0, now); err != nil {
			return err
		}
		s.last.Started = now
	}
	origins, err := db.Origins(kind)
	s.last.Time, s.last.Seconds, s.last.Corpus, s.last.Link = now, now.Sub(s.last.Started).Seconds(), 0, h.Link()
	for _, n := range origins {
		s.last.Corpus += n
	}
	var unknown error
	s.last.FreeBytes, unknown = db.FreeBytes()
	if err = cmp.Or(err, unknown, db.SetStatus(&s.last)); err != nil || !withCounts {
		return err
	}
	// While the cluster is out of reach, the last counts stay.
	if counts, away := h.FleetCounts(ctx, kind, k.BuildID); away == nil {
		err = db.SetCounts(kind, k, counts)
	}
	return cmp.Or(err, s.campaign.SetEffort(store.Effort{Programs: s.last.Programs, Calls: s.last.Calls, Seconds: s.last.Seconds}))
}
