package store

import (
	"database/sql"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// keptSightings bounds the evidence of one finding on one kernel. The shortest histories stay,
// since they are the quickest to replay.
const keptSightings = 3

// Finding is a stored finding.
type Finding struct {
	finding.Finding
	Count      int       `json:"count"`
	FirstSeen  time.Time `json:"first_seen"`
	LastSeen   time.Time `json:"last_seen"`
	Reproduced bool      `json:"reproduced"`
}

// Sighting is one time that a finding was seen.
type Sighting struct {
	Seen time.Time
	// Program is the one that was running.
	Program, Log []byte
	// History is as job.History packs it.
	History []byte
}

// AddSighting stores a finding, or counts it again.
func (c *Campaign) AddSighting(f finding.Finding, s Sighting) error {
	return c.store.write(func(w *writer) {
		w.exec(`INSERT INTO findings (id, kind, title, count, first_seen, last_seen) VALUES (?1, ?2, ?3, 1, ?4, ?4)
			ON CONFLICT DO UPDATE SET count = count + 1, last_seen = ?4`, f.ID, f.Kind, f.Title, s.Seen.Unix())
		w.exec(`INSERT INTO sightings (finding, kernel, seen, program, log, history) VALUES (?, ?, ?, ?, ?, ?)`,
			f.ID, c.kernel, s.Seen.Unix(), blob(s.Program), blob(s.Log), blob(s.History))
		w.exec(`DELETE FROM sightings WHERE id IN (SELECT id FROM sightings WHERE finding = ? AND kernel = ?
			ORDER BY length(history), id LIMIT -1 OFFSET ?)`, f.ID, c.kernel, keptSightings)
	})
}

// Findings returns every finding, oldest first.
func (s *Store) Findings() ([]Finding, error) {
	all := []Finding{}
	err := s.each(func(rows *sql.Rows) error {
		var f Finding
		var first, last int64
		err := rows.Scan(&f.ID, &f.Kind, &f.Title, &f.Count, &first, &last, &f.Reproduced)
		f.FirstSeen, f.LastSeen = time.Unix(first, 0), time.Unix(last, 0)
		all = append(all, f)
		return err
	}, `SELECT id, kind, title, count, first_seen, last_seen, reproduced FROM findings ORDER BY rowid`)
	return all, err
}

// Finding returns the one finding whose id starts with prefix.
func (s *Store) Finding(prefix string) (Finding, error) {
	all, err := s.Findings()
	if err != nil {
		return Finding{}, err
	}
	var matches []Finding
	for _, f := range all {
		if strings.HasPrefix(f.ID, prefix) {
			matches = append(matches, f)
		}
	}
	switch len(matches) {
	case 0:
		return Finding{}, userinput.Errorf("%s has no finding %q; 'quern findings' lists them", s.path, prefix)
	case 1:
		return matches[0], nil
	}
	return Finding{}, userinput.Errorf("%d findings start with %q; give more of the id", len(matches), prefix)
}

// BestSighting returns the one with the shortest history, on the kernel that a finding was stored for last.
func (s *Store) BestSighting(id string) (Sighting, Kernel, error) {
	var best Sighting
	var k Kernel
	var seen int64
	err := s.db.QueryRow(`SELECT seen, program, log, history, build_id, release, dir
		FROM sightings JOIN kernels ON build_id = kernel
		WHERE finding = ?1 AND kernel = (SELECT kernel FROM sightings WHERE finding = ?1 ORDER BY id DESC LIMIT 1)
		ORDER BY length(history), id LIMIT 1`, id).Scan(&seen, &best.Program, &best.Log, &best.History, &k.BuildID, &k.Release, &k.Dir)
	best.Seen = time.Unix(seen, 0)
	return best, k, s.explain(err)
}
