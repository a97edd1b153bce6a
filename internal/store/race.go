package store

import (
	"database/sql"
	"time"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/prog"
)

// Superseded is the Detail of a race's reproduction that is to start afresh.
const Superseded = "a new reproducer is to be made"

// IsCurrent reports whether a race has a reproducer, and that is of its best evidence.
func (p Progress) IsCurrent() bool { return p.Calls > 0 && p.Detail != Superseded }

// AddRace stores a race, or better evidence of a known one. An old reproducer stays until a new one is made,
// and so does an old report if the new has had no experiment.
func (s *Store) AddRace(seen Sighting, r *finding.RaceReport) (f finding.Finding, isNew bool, err error) {
	err = s.write(func(w *writer) { f, isNew = w.addRace(seen, r) })
	return f, isNew, err
}

func (w *writer) addRace(seen Sighting, r *finding.RaceReport) (f finding.Finding, isNew bool) {
	seen.Report.Text = r.Text(seen.Report.Title)
	id := finding.New(finding.Race, seen.Report.Title).ID
	w.exec(`DELETE FROM sightings WHERE finding = ? AND kernel = ?`, id, seen.Kernel.BuildID)
	w.exec(`UPDATE reproductions SET state = ?, detail = ? WHERE finding = ? AND state != ?`, Waiting, Superseded, id, Cancelled)
	f, isNew = w.addSighting(finding.Race, seen)
	w.exec(`INSERT INTO races VALUES (?1, ?2) ON CONFLICT DO UPDATE SET race = ?2 WHERE ?3`, f.ID, inJSON(r), r.Harm != finding.Untested)
	return f, isNew
}

// SetRace replaces the report of a stored race.
func (s *Store) SetRace(id string, r *finding.RaceReport) error {
	return s.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO races VALUES (?, ?)`, id, inJSON(r)) })
}

// Race returns the report of a finding of that kind.
func (s *Store) Race(id string) (*finding.RaceReport, error) {
	r := &finding.RaceReport{}
	return r, s.explain(s.db.QueryRow(`SELECT race FROM races WHERE finding = ?`, id).Scan(inJSON(r)))
}

// AddInputs adds to the corpus of a search whose inputs claim nothing. Each has the origin at its index.
func (c *Campaign) AddInputs(texts, origins []string, now time.Time) error {
	return c.store.write(func(w *writer) {
		for i, text := range texts {
			w.exec(`INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?)`, prog.Hash([]byte(text)), c.kind, []byte(text), origins[i], now.Unix())
		}
	})
}

// SetRaceQueue replaces that of the campaign's kernel.
func (c *Campaign) SetRaceQueue(queue []byte) error {
	packed := packer.EncodeAll(queue, nil)
	return c.store.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO race_queues VALUES (?, ?)`, c.kernel, packed) })
}

// RaceQueue calls read with what SetRaceQueue was given, if anything.
func (c *Campaign) RaceQueue(read func([]byte) error) error {
	return c.store.each(func(rows *sql.Rows) error {
		var packed []byte
		if err := rows.Scan(&packed); err != nil {
			return err
		}
		queue, err := unpacker.DecodeAll(packed, nil)
		if err != nil {
			return err
		}
		return read(queue)
	}, `SELECT queue FROM race_queues WHERE kernel = ?`, c.kernel)
}
