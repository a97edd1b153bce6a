package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/store"
)

const (
	// A page waits this long for what is slow, and then makes do without it. The API waits until it is done.
	patience = 120 * time.Millisecond
	// A failure is not tried again sooner.
	retryAfter = time.Minute
)

// A slow is a value that is made in the background, one version at a time, and only when somebody asks.
type slow[T any] struct {
	mu      sync.Mutex
	version string
	value   *T
	err     error
	made    time.Time
	making  chan struct{}
}

// get waits until ctx ends, and then returns an earlier version or nil. What was being made when it came will do.
func (s *slow[T]) get(ctx context.Context, version string, start func(func()), produce func() (*T, error)) (value *T, isFresh bool, err error) {
	s.mu.Lock()
	if s.making == nil && (s.version != version || s.err != nil && time.Since(s.made) > retryAfter) {
		s.making = make(chan struct{})
		start(func() {
			value, err := produce()
			s.mu.Lock()
			defer s.mu.Unlock()
			close(s.making)
			s.version, s.value, s.err, s.made, s.making = version, value, err, time.Now(), nil
		})
	}
	making := s.making
	s.mu.Unlock()
	if making != nil {
		select {
		case <-making:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if making != nil && s.making == making {
		return s.value, false, nil
	}
	return s.value, true, s.err
}

// coverage is all that is slow of one search on one kernel.
type coverage struct {
	buildID string
	index   *heat.Index
	survey  slow[heat.Survey]
	atlas   slow[heat.Atlas]
	heatMap slow[heat.Map]
	focus   slow[focusView]
	// distillations may have dropped what the index names.
	distillations int64
}

func (d *Dashboard) coverageOf(s *search) *coverage {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c, id := d.coverages[s.Kind], s.past.Kernel.BuildID; c == nil || c.buildID != id || c.distillations != s.past.Distillations {
		d.coverages[s.Kind] = &coverage{buildID: id, distillations: s.past.Distillations, index: heat.NewIndex(s.Kind, id)}
	}
	return d.coverages[s.Kind]
}

// version changes when the counts may have.
func (s *search) version() string {
	return fmt.Sprint(s.past.Campaigns, s.past.Seconds, s.Status.Over, int(s.Status.Seconds)/30)
}

// reading is for work on the store, for which Close waits.
func (d *Dashboard) reading(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		go do() // it fails at once
		return
	}
	d.work.Go(do)
}

// detached is for work that cannot be stopped, and reads no store.
func detached(do func()) { go do() }

func (d *Dashboard) surveyOf(ctx context.Context, s *search) (*heat.Survey, bool, error) {
	c := d.coverageOf(s)
	return c.survey.get(ctx, s.version(), d.reading, func() (*heat.Survey, error) {
		// Pages would wait behind it.
		db, err := d.Store.Again()
		if err != nil {
			return nil, err
		}
		defer db.Close()
		return c.index.Survey(d.ctx, db, d.RarePercent)
	})
}

func (d *Dashboard) mapOf(ctx context.Context, s *search, tree *heat.Tree) (*heat.Map, bool, error) {
	c := d.coverageOf(s)
	return c.heatMap.get(ctx, s.version(), detached, func() (*heat.Map, error) {
		atlas, _, err := c.atlas.get(d.ctx, c.buildID, detached, tree.Atlas)
		if err != nil {
			return nil, err
		}
		survey, _, err := d.surveyOf(d.ctx, s)
		if err != nil || d.ctx.Err() != nil {
			return nil, fmt.Errorf("the counts cannot be read: %w", cmp.Or(err, d.ctx.Err()))
		}
		return heat.NewMap(survey, tree, atlas), nil
	})
}

func (r *request) patience() (context.Context, context.CancelFunc) {
	if isAPI(r.Request) {
		return context.WithCancel(r.Context())
	}
	return context.WithTimeout(r.Context(), patience)
}

// await does not have a whole page load again under its reader.
func (r *request) await(hasOlder bool, why string) {
	if r.Outdated = hasOlder; !hasOlder {
		r.Pending = why
	}
}

// survey is nil while it is first made.
func (d *Dashboard) survey(r *request) (*heat.Survey, error) {
	ctx, cancel := r.patience()
	defer cancel()
	survey, isFresh, err := d.surveyOf(ctx, r.Search)
	if !isFresh {
		r.await(survey != nil, "Reading the corpus.")
	}
	return survey, err
}

// heatMap is nil while it is first made.
func (d *Dashboard) heatMap(r *request, tree *heat.Tree) (*heat.Map, error) {
	ctx, cancel := r.patience()
	defer cancel()
	m, isFresh, err := d.mapOf(ctx, r.Search, tree)
	if !isFresh {
		r.await(m != nil, "Matching the counts to the kernel's lines. The first time for a build, this can take a minute.")
	}
	return m, err
}

func (d *Dashboard) tree(k store.Kernel) (*heat.Tree, error) {
	tree, err := heat.OpenTree(d.Store, k, d.Kernel)
	if err != nil {
		return nil, refusal{err, http.StatusConflict}
	}
	return tree, nil
}

// Map returns the heat map of a search, or with no kind of the one that a page would show.
func (d *Dashboard) Map(ctx context.Context, kind store.Kind) (*heat.Map, error) {
	f, err := d.frameOf(kind)
	if err != nil {
		return nil, err
	}
	tree, err := heat.OpenTree(d.Store, f.Search.past.Kernel, d.Kernel)
	if err != nil {
		return nil, err
	}
	m, _, err := d.mapOf(ctx, f.Search, tree)
	return m, cmp.Or(err, ctx.Err())
}
