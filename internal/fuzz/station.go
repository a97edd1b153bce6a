package fuzz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/watch"
)

// Search is a campaign of any kind.
type Search interface {
	// Run ends without an error at a limit, or when ctx does.
	Run(ctx context.Context) error
	// Describe fills in its figures and what is particular to it. Like Detail, it may be called at any time.
	Describe(*status.Status)
	// Detail fills in the disabled calls and the focus.
	Detail(*status.Details)
	// Offer and Learn take what other nodes have stored here, at any time.
	Offer(store.Travelling)
	Learn(store.Finding)
}

// Station is a campaign's place in a work directory.
type Station struct {
	Kind  store.Kind
	Store *store.Store
	Lease *store.Lease
	Note  func(string)
	Dir   string
	// These may be set before Prepare. Closing the station closes the connection.
	Cluster *cluster.Conn
	Role    string
	Distils bool

	watch  *watch.Watch
	node   *cluster.Node
	search Search
	kernel store.Kernel
	// census is nil for a search that counts blocks itself.
	census *cover.Census
	// shared is the census that the fleet's counts go to, if any.
	shared *cover.Census
	// last is the status as it was stored.
	last status.Status
}

// OpenStation makes the work directory if need be, and fails if a campaign of the same kind is running there.
func OpenStation(dir string, kind store.Kind, note func(string)) (*Station, error) {
	db, err := store.Create(dir)
	if err != nil {
		return nil, err
	}
	lease, err := db.Lease(kind)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Station{Kind: kind, Store: db, Lease: lease, Note: note, Dir: dir}, nil
}

// Close gives the place up.
func (s *Station) Close() error {
	if s.Cluster != nil {
		s.Cluster.Close()
	}
	return errors.Join(s.Lease.Close(), s.Store.Close())
}

// Prepare is to be called before the search is made. A machine without a kernel is for a search without VMs.
func (s *Station) Prepare(machine vm.Config, seed uint64) (err error) {
	if s.kernel = (store.Kernel{BuildID: "none", Release: "(none)"}); machine.Kernel != nil {
		if s.kernel, _, err = Identify(machine); err != nil {
			return err
		}
	}
	if s.Kind != store.Fuzz && machine.Kernel != nil {
		counts, err := s.Store.Counts(s.Kind, s.kernel.BuildID)
		if err != nil {
			return err
		}
		s.census = cover.NewCensus(counts.Hits, counts.Inputs)
		s.shared = s.census
	}
	s.watch = watch.New(time.Now, s.census)
	s.last = status.Status{Search: string(s.Kind), Release: s.kernel.Release, BuildID: s.kernel.BuildID, Seed: seed}
	if s.Cluster != nil {
		return s.join()
	}
	return nil
}

// Attend runs a search, keeps its status in the store, and shares its work. No failure of those ends it.
func (s *Station) Attend(ctx context.Context, search Search) error {
	s.search, s.last.Started = search, time.Now().Truncate(time.Millisecond)
	complained := map[string]bool{}
	complain := func(what string, err error) {
		if err != nil && !complained[what] {
			complained[what] = true
			s.Note(fmt.Sprintf("%s: %v", what, err))
		}
	}
	// What the search stores as it ends is still to be shared.
	attending, stop := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	if s.node != nil {
		tasks.Go(func() { s.node.Run(attending, s.shared) })
		tasks.Go(func() { s.sweep(attending) })
	}
	tasks.Go(func() {
		for n, ticks := 0, time.Tick(status.Every); attending.Err() == nil; n++ {
			complain("The dashboard is not up to date", s.record(search, n%status.DetailsEvery == 0 || s.last.Seconds < status.DetailsEvery*status.Every.Seconds()))
			if s.Distils && n%int(time.Hour/status.Every) == 0 {
				complain("The corpus is not distilled", s.distil())
			}
			select {
			case <-ticks:
			case <-attending.Done():
			}
		}
	})
	err := search.Run(ctx)
	stop()
	tasks.Wait()
	if s.last.Over = true; err != nil && ctx.Err() == nil {
		s.last.Failure = err.Error()
	}
	complain("The dashboard is not up to date", s.record(search, true))
	return err
}

// Link returns nil outside a cluster.
func (s *Station) Link() *status.Link {
	if s.node == nil {
		return nil
	}
	return s.node.Link()
}

func (s *Station) record(search Search, withDetails bool) (err error) {
	now, blocks := &s.last, s.last.Blocks
	search.Describe(now)
	s.watch.Describe(now)
	// The other searches count a restart as part of the stage that waited for it.
	if s.Kind == store.Fuzz {
		reboots := status.Use{Name: "reboots"}
		for _, r := range now.Restarts {
			reboots.Seconds += r.Seconds
		}
		now.Uses = byTime(append(now.Uses, reboots))
	}
	if now.Time = time.Now().Truncate(time.Millisecond); now.Blocks > blocks || now.Grew.IsZero() {
		now.Grew = now.Time
	}
	if withDetails {
		err = s.recordDetails(search)
	}
	var unknown error
	now.FreeBytes, unknown = s.Store.FreeBytes()
	if now.Link = s.Link(); s.node != nil {
		s.node.Report(now)
	}
	return cmp.Or(err, unknown, s.Store.SetStatus(now))
}

func (s *Station) recordDetails(search Search) error {
	var d status.Details
	search.Detail(&d)
	// The calls that load an eBPF program are no descriptions of the user's.
	if s.Kind != store.BPF {
		calls := s.watch.Calls()
		for _, c := range d.Calls {
			if _, made := calls[c.Name]; !made {
				calls[c.Name] = c
			}
		}
		d.Calls = slices.SortedFunc(maps.Values(calls), func(a, b status.Call) int { return cmp.Compare(a.Name, b.Name) })
	}
	s.last.FailingCalls = len(slices.DeleteFunc(slices.Clone(d.Calls), func(c status.Call) bool { return !c.AlwaysFails() }))
	if d.Focus != nil {
		s.last.Focus = &d.Focus.Tally
	}
	if s.census != nil {
		var counts store.Counts
		counts.Hits, counts.Inputs = s.census.Export()
		if err := s.Store.SetCounts(s.Kind, s.kernel, counts); err != nil {
			return err
		}
	}
	return s.Store.SetDetails(s.Kind, &d)
}
