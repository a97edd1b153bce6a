package store

import (
	"database/sql"
	"strconv"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
)

// Standing is what a store has of a finding, in short.
type Standing struct {
	Finding
	// BuildID is the kernel of its evidence.
	BuildID   string
	Explained bool
	// Own is the part of its count that this node has seen.
	Own int
}

// Standings returns that of each finding whose id starts with prefix.
func (s *Store) Standings(prefix string) ([]Standing, error) {
	findings, err := s.findings(prefix)
	if err != nil {
		return nil, err
	}
	all, byID := make([]Standing, len(findings)), map[string]*Standing{}
	for i, f := range findings {
		all[i].Finding, byID[f.ID] = f, &all[i]
	}
	return all, s.each(func(rows *sql.Rows) error {
		var id string
		var one Standing
		err := rows.Scan(&id, &one.BuildID, &one.Explained, &one.Own)
		if known := byID[id]; known != nil {
			one.Finding = known.Finding
			*known = one
		}
		return err
	}, `SELECT id, kernel, EXISTS (SELECT 1 FROM explanations WHERE finding = last.id AND kernel = last.kernel), own FROM (
		SELECT id, (SELECT kernel FROM sightings WHERE finding = findings.id ORDER BY id DESC LIMIT 1) AS kernel,
			count - (SELECT coalesce(sum(count), 0) FROM tallies WHERE finding = findings.id) AS own
		FROM findings WHERE substr(id, 1, length(?1)) = ?1) AS last`, prefix)
}

// Foreign is another node's evidence of a finding.
type Foreign struct {
	Node string
	Kind finding.Kind
	Seen Sighting
	// Race is set for one.
	Race *finding.RaceReport
}

// Adopt stores a finding that is new here. Of a known one it takes only evidence that is worth more: on this node's
// kernel where the old is not, or of a worse harm. A node without a kernel takes each new one for its own.
// Adopting it again changes nothing.
func (s *Store) Adopt(from Foreign, ownBuildID string) (f finding.Finding, isNew bool, err error) {
	err = s.write(func(w *writer) {
		seen := from.Seen
		var kernel, harm string
		if f, isNew = w.identify(from.Kind, seen); !isNew {
			w.row(&kernel, `SELECT kernel FROM sightings WHERE finding = ? ORDER BY id DESC LIMIT 1`, f.ID)
			w.row(&harm, `SELECT race ->> 'harm' FROM races WHERE finding = ?`, f.ID)
			isWorse := from.Race != nil && from.Race.Harm.Rank() > finding.Harm(harm).Rank()
			theirs := seen.Kernel.BuildID
			isOwn := theirs == ownBuildID || ownBuildID == "" && !w.row(new(string), `SELECT kernel FROM sightings WHERE finding = ? AND kernel = ?`, f.ID, theirs)
			if kernel == theirs && !isWorse || kernel != theirs && !isOwn {
				return
			}
		}
		// Where this node has the same kernel, its own directory stays.
		w.row(&seen.Kernel.Dir, `SELECT dir FROM kernels WHERE build_id = ?`, seen.Kernel.BuildID)
		if from.Race != nil {
			w.addRace(seen, from.Race)
		} else {
			w.addSighting(from.Kind, seen)
		}
		w.exec(`UPDATE findings SET count = count - 1 WHERE id = ?`, f.ID)
		w.setTally(f.ID, from.Node, 1, seen.Seen)
	})
	return f, isNew, err
}

// setTally never lowers one, so that an old message does no harm.
func (w *writer) setTally(id, node string, count int, now time.Time) {
	var stored string
	if !w.row(&stored, `SELECT coalesce((SELECT count FROM tallies WHERE finding = id AND node = ?), 0) FROM findings WHERE id = ?`, node, id) {
		return
	}
	if old, _ := strconv.Atoi(stored); count > old { // an integer's text
		w.exec(`INSERT OR REPLACE INTO tallies VALUES (?, ?, ?)`, id, node, count)
		w.exec(`UPDATE findings SET count = count + ?, last_seen = max(last_seen, ?) WHERE id = ?`, count-old, now.Unix(), id)
	}
}

// Tally is how often a node has seen a finding.
type Tally struct {
	Node, Finding string
	Count         int
}

// SetTallies adds to the counts of the findings that are stored.
func (s *Store) SetTallies(all []Tally, now time.Time) error {
	return s.write(func(w *writer) {
		for _, t := range all {
			w.setTally(t.Finding, t.Node, t.Count, now)
		}
	})
}
