package store

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
)

// Kind names a search. Each has its own corpus, and its own lock.
type Kind string

// The searches: for crashes, for races, and for wrong verdicts of the eBPF verifier.
const (
	Fuzz Kind = "fuzz"
	Race Kind = "race"
	BPF  Kind = "bpf"
)

// Kinds has them all.
var Kinds = []Kind{Fuzz, Race, BPF}

// Kernel identifies a build.
type Kernel struct {
	// BuildID covers the modules too; see With.
	BuildID string `json:"build_id"`
	Release string `json:"release"`
	Dir     string `json:"dir"`
	// Config is the text of its .config. Only Sightings reads it back.
	Config string `json:"-"`
	// Modules is not read back.
	Modules cover.Layout `json:"-"`
	// Loaded are the same modules. Store.Loaded reads them back.
	Loaded []kernel.Module `json:"-"`
}

func (w *writer) addKernel(k Kernel) {
	w.exec(`INSERT INTO kernels VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET dir = excluded.dir, config = iif(length(config) = 0, excluded.config, config)`,
		k.BuildID, k.Release, k.Dir, blob([]byte(k.Config)))
	if len(k.Loaded) > 0 {
		w.exec(`INSERT OR REPLACE INTO loads VALUES (?, ?)`, k.BuildID, inJSON(&k.Loaded))
	}
	for _, m := range k.Modules {
		w.exec(`INSERT OR IGNORE INTO modules VALUES (?, ?, ?, ?)`, k.BuildID, m.Name, m.Base, m.Size)
	}
}

// Lease is the right to run one kind of campaign in a work directory. It ends with its process.
type Lease struct {
	store *Store
	kind  Kind
	lock  *flock.Flock
}

// Lease fails if another process holds the lease.
func (s *Store) Lease(kind Kind) (*Lease, error) {
	lock := s.lockFor(string(kind))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another 'quern %s' is running in %s; stop it, or give this one its own --workdir", kind, filepath.Dir(s.path))
	}
	return &Lease{s, kind, lock}, nil
}

// Close gives the lease up.
func (l *Lease) Close() error { return l.lock.Close() }

// Campaign writes for one run of a search on one kernel.
type Campaign struct {
	*Lease
	// Signal is the kind that its claims have. It may be set before they are read or added.
	Signal cover.Kind
	id     int64
	kernel string
	layout cover.Layout
}

// Begin records the start of a campaign.
func (l *Lease) Begin(k Kernel, seed uint64, now time.Time) (*Campaign, error) {
	c := &Campaign{Lease: l, kernel: k.BuildID, layout: k.Modules}
	return c, l.store.write(func(w *writer) {
		w.addKernel(k)
		c.id = w.exec(`INSERT INTO campaigns (kind, kernel, seed, started) VALUES (?, ?, ?, ?)`, l.kind, k.BuildID, int64(seed), now.Unix())
	})
}

// Corpus returns the stored inputs, and what they are known to do on the campaign's kernel.
func (c *Campaign) Corpus() (*Corpus, error) { return c.store.corpus(c.kind, c.kernel, c.Signal) }

// Effort is how much was run.
type Effort struct {
	Programs uint64  `json:"programs"`
	Calls    uint64  `json:"calls"`
	Seconds  float64 `json:"seconds"`
}

// Checkpoint replaces the counts, and this campaign's effort so far.
func (c *Campaign) Checkpoint(counts Counts, effort Effort) error {
	writeCounts := packCounts(c.kind, Kernel{BuildID: c.kernel, Modules: c.layout}, counts)
	return c.store.write(func(w *writer) {
		writeCounts(w)
		c.setEffort(w, effort)
	})
}

// SetEffort is Checkpoint for a search that keeps no counts.
func (c *Campaign) SetEffort(effort Effort) error {
	return c.store.write(func(w *writer) { c.setEffort(w, effort) })
}

func (c *Campaign) setEffort(w *writer, effort Effort) {
	w.exec(`UPDATE campaigns SET programs = ?, calls = ?, seconds = ? WHERE id = ?`, int64(effort.Programs), int64(effort.Calls), effort.Seconds, c.id)
}

// Past sums up the campaigns of one kind.
type Past struct {
	Campaigns int
	Effort
	// Kernel is that of the last one.
	Kernel Kernel
	// Started is when that began, and Last is its effort.
	Started time.Time
	Last    Effort
	// Distillations counts the times that inputs may have been dropped.
	Distillations int64
}

// Past returns what the campaigns of a kind have done.
func (s *Store) Past(kind Kind) (Past, error) {
	var past Past
	err := s.each(func(rows *sql.Rows) error {
		var e Effort
		var started int64
		err := rows.Scan(&started, &e.Programs, &e.Calls, &e.Seconds, &past.Kernel.BuildID, &past.Kernel.Release, &past.Kernel.Dir)
		past.Campaigns, past.Started, past.Last = past.Campaigns+1, time.Unix(started, 0), e
		past.Effort = Effort{past.Programs + e.Programs, past.Calls + e.Calls, past.Seconds + e.Seconds}
		return err
	}, `SELECT started, programs, calls, seconds, build_id, release, dir
		FROM campaigns JOIN kernels ON build_id = kernel WHERE kind = ? ORDER BY id`, kind)
	if err == nil {
		past.Distillations, _, err = s.Position(distillations(kind))
	}
	return past, err
}
