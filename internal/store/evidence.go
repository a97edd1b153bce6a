package store

import (
	"bytes"
	"database/sql"
	"fmt"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
)

// Evidence is all that a work directory has of a finding.
type Evidence struct {
	Finding
	Seen  Sighting
	Repro Reproduction
	// Race is nil for any other kind, and so is Listing for what is not of the eBPF verifier.
	Race    *finding.RaceReport
	Listing *finding.Listing
}

// Evidence returns that of the one finding whose id starts with prefix.
func (s *Store) Evidence(prefix string) (*Evidence, error) {
	f, err := s.Finding(prefix)
	if err != nil {
		return nil, err
	}
	sightings, err := s.Sightings(f.ID)
	if err != nil {
		return nil, err
	}
	e := &Evidence{Finding: f, Seen: sightings[0]}
	if f.Kind == finding.Race {
		if e.Race, err = s.Race(f.ID); err != nil {
			return nil, err
		}
		e.Seen.Report.Text = e.Race.Text(f.Title)
	}
	if err := s.each(func(rows *sql.Rows) error { return rows.Scan(inJSON(&e.Listing)) }, `SELECT listing FROM listings WHERE finding = ?`, f.ID); err != nil {
		return nil, err
	}
	e.Repro, err = s.Reproduction(f.ID)
	return e, err
}

// SetListing replaces that of a stored finding.
func (s *Store) SetListing(id string, l *finding.Listing) error {
	return s.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO listings VALUES (?, ?)`, id, inJSON(l)) })
}

// History returns the programs since the boot, or else the one that was running.
func (e *Evidence) History() ([]byte, error) {
	if len(e.Seen.History) == 0 {
		return e.Seen.Program, nil
	}
	var text bytes.Buffer
	if err := job.UnpackHistory(&text, e.Seen.History); err != nil {
		return nil, fmt.Errorf("the history of finding %s: %w", e.ID, err)
	}
	return text.Bytes(), nil
}
