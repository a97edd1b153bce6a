package store

import (
	"database/sql"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
)

// keptSightings bounds the evidence of one finding on one kernel. Those with the fewest flaws stay,
// and of those the shortest histories, since they are the quickest to replay. One without any comes last.
const keptSightings = 3

const (
	otherTitleFlaw = 1 << iota
	garbledFlaw
)

// Machine is what it takes, besides the kernel, to boot the same VM again.
type Machine struct {
	CPUs     int             `json:"cpus"`
	MemoryMB int             `json:"memory_mb"`
	Cmdline  string          `json:"cmdline"`
	Sandbox  job.Sandbox     `json:"sandbox,omitempty"`
	Modules  []kernel.Module `json:"modules,omitempty"`
	Devices  []string        `json:"devices,omitempty"`
	Disk     string          `json:"disk,omitempty"`
	Volumes  []job.Volume    `json:"volumes,omitempty"`
}

// Equal reports whether both boot alike, wherever the files of their modules are.
func (m Machine) Equal(o Machine) bool {
	return m.CPUs == o.CPUs && m.MemoryMB == o.MemoryMB && m.Cmdline == o.Cmdline && m.Sandbox == o.Sandbox &&
		m.Disk == o.Disk && slices.Equal(m.Devices, o.Devices) && slices.EqualFunc(m.Volumes, o.Volumes, job.Volume.Equal) &&
		slices.EqualFunc(m.Modules, o.Modules, func(a, b kernel.Module) bool {
			return a.Name == b.Name && a.BuildID == b.BuildID && a.Parameters == b.Parameters
		})
}

// Sighting is one time that a finding was seen.
type Sighting struct {
	Seen    time.Time
	Kernel  Kernel
	Machine Machine
	Report  finding.Report
	// Program is the one that was running.
	Program, Log []byte
	// History is as job.History packs it.
	History []byte
}

// On reports whether it was seen on such a VM.
func (s Sighting) On(k Kernel, m Machine) bool {
	return s.Kernel.BuildID == k.BuildID && s.Machine.Equal(m)
}

// NewSighting returns the sighting of the crash that brought a VM down, if the kernel is to blame.
func NewSighting(o *job.Outage, k Kernel, m Machine, now time.Time) (Sighting, bool) {
	s := Sighting{Seen: now, Kernel: k, Machine: m, Log: o.Log, History: o.History}
	if o.Running != nil {
		s.Program = o.Running.Prog.Text()
	}
	var crashed bool
	s.Report, crashed = finding.OfOutage(o)
	return s, crashed
}

// AddSighting stores a new crash, or counts a known one again, and returns which that is.
func (s *Store) AddSighting(seen Sighting) (f finding.Finding, isNew bool, err error) {
	return s.AddSightingOf(finding.Crash, seen)
}

// AddSightingOf is AddSighting for any kind of finding.
func (s *Store) AddSightingOf(kind finding.Kind, seen Sighting) (f finding.Finding, isNew bool, err error) {
	err = s.write(func(w *writer) { f, isNew = w.addSighting(kind, seen) })
	return f, isNew, err
}

// identify returns the finding that a sighting is of.
func (w *writer) identify(kind finding.Kind, seen Sighting) (f finding.Finding, isNew bool) {
	title := seen.Report.Title
	isNew = !w.row(&title, `SELECT title FROM findings WHERE id = ?`, finding.New(kind, title).ID) &&
		!w.row(&title, `SELECT title FROM aliases JOIN findings ON finding = id WHERE kernel = ? AND key = ?`, seen.Kernel.BuildID, seen.Report.Key)
	return finding.New(kind, title), isNew
}

func (w *writer) addSighting(kind finding.Kind, seen Sighting) (f finding.Finding, isNew bool) {
	kernel, key := seen.Kernel.BuildID, seen.Report.Key
	w.addKernel(seen.Kernel)
	flaws := 0
	if f, isNew = w.identify(kind, seen); f.Title != seen.Report.Title {
		flaws = otherTitleFlaw
	}
	if seen.Report.Garbled != "" {
		flaws |= garbledFlaw
	}
	w.exec(`INSERT INTO findings VALUES (?1, ?2, ?3, 1, ?4, ?4) ON CONFLICT DO UPDATE SET count = count + 1, last_seen = max(last_seen, ?4)`,
		f.ID, f.Kind, f.Title, seen.Seen.Unix())
	w.exec(`INSERT OR IGNORE INTO reproductions VALUES (?, ?, '', 0, x'', 0, x'', 0, 0, 0)`, f.ID, Waiting)
	if key != "" {
		w.exec(`INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)`, kernel, key, f.ID)
	}
	w.exec(`INSERT INTO sightings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, f.ID, kernel, seen.Seen.Unix(),
		inJSON(&seen.Report), inJSON(&seen.Machine), flaws, blob(seen.Program), blob(seen.Log), blob(seen.History))
	w.exec(`DELETE FROM sightings WHERE id IN (SELECT id FROM sightings WHERE finding = ? AND kernel = ?
			ORDER BY flaws, length(history) = 0, length(history), id LIMIT -1 OFFSET ?)`, f.ID, kernel, keptSightings)
	return f, isNew
}

// Sightings returns those that are kept of a finding, on the kernel that it was stored for last. The best is first.
func (s *Store) Sightings(id string) ([]Sighting, error) {
	var all []Sighting
	err := s.each(func(rows *sql.Rows) error {
		var one Sighting
		var seen int64
		k := &one.Kernel
		err := rows.Scan(&seen, inJSON(&one.Report), inJSON(&one.Machine), &one.Program, &one.Log, &one.History, &k.BuildID, &k.Release, &k.Dir, &k.Config)
		one.Seen = time.Unix(seen, 0)
		all = append(all, one)
		return err
	}, `SELECT seen, report, machine, program, log, history, build_id, release, dir, config
		FROM sightings JOIN kernels ON build_id = kernel
		WHERE finding = ?1 AND kernel = (SELECT kernel FROM sightings WHERE finding = ?1 ORDER BY id DESC LIMIT 1)
		ORDER BY flaws, length(history) = 0, length(history), id`, id)
	if err == nil && len(all) == 0 {
		err = s.explain(sql.ErrNoRows)
	}
	return all, err
}

// SetExplanation keeps a finding's symbolized report for when its kernel is gone.
func (s *Store) SetExplanation(id, buildID string, e explain.Explanation) error {
	return s.write(func(w *writer) {
		w.exec(`INSERT OR REPLACE INTO explanations VALUES (?, ?, ?)`, id, buildID, inJSON(&e))
	})
}

// Explanation returns what SetExplanation was given, if anything.
func (s *Store) Explanation(id, buildID string) (e explain.Explanation, found bool, err error) {
	err = s.each(func(rows *sql.Rows) error {
		found = true
		return rows.Scan(inJSON(&e))
	}, `SELECT explanation FROM explanations WHERE finding = ? AND kernel = ?`, id, buildID)
	return e, found, err
}
