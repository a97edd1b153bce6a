package store

import (
	"database/sql"
	"errors"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
)

// FromFleet is the origin of the inputs that came from another node.
const FromFleet = "fleet"

// NodeID tells the work directory from all but its copies.
func (s *Store) NodeID() (id string, err error) {
	return id, s.explain(s.db.QueryRow(`SELECT id FROM node`).Scan(&id))
}

// Position returns what SetPosition was last given.
func (s *Store) Position(name string) (position int64, found bool, err error) {
	err = s.each(func(rows *sql.Rows) error {
		found = true
		return rows.Scan(&position)
	}, `SELECT position FROM positions WHERE name = ?`, name)
	return position, found, err
}

// SetPosition replaces one.
func (s *Store) SetPosition(name string, position int64) error {
	return s.write(func(w *writer) { w.setPosition(name, position) })
}

func (w *writer) setPosition(name string, position int64) {
	w.exec(`INSERT OR REPLACE INTO positions VALUES (?, ?)`, name, position)
}

// Shared returns the subjects that AddShared has been given for a log.
func (s *Store) Shared(log string) (map[string]bool, error) {
	all := map[string]bool{}
	return all, s.each(func(rows *sql.Rows) error {
		var subject string
		err := rows.Scan(&subject)
		all[subject] = true
		return err
	}, `SELECT subject FROM shared WHERE log = ?`, log)
}

// AddShared notes that a log has a subject.
func (s *Store) AddShared(log, subject string) error {
	return s.write(func(w *writer) { w.exec(`INSERT OR IGNORE INTO shared VALUES (?, ?)`, log, subject) })
}

// Rejoin forgets what a log is known to have, and sets some positions.
func (s *Store) Rejoin(log string, positions map[string]int64) error {
	return s.write(func(w *writer) {
		w.exec(`DELETE FROM shared WHERE log = ?`, log)
		for name, position := range positions {
			w.setPosition(name, position)
		}
	})
}

// Travelling is an input on its way between nodes.
type Travelling struct {
	// Number is its place among this store's inputs of all kinds.
	Number int64
	Kind   Kind
	Text   []byte
	Origin string
	// Signal, of the kind Feedback, is what it added on the kernel BuildID. They are empty if it has not run.
	BuildID, Feedback string
	Signal            cover.Set[cover.Signal]
}

// LastInput returns the number of the newest, of any kind.
func (s *Store) LastInput() (number int64, err error) {
	return number, s.explain(s.db.QueryRow(`SELECT coalesce(max(rowid), 0) FROM inputs`).Scan(&number))
}

// InputsAfter returns the next inputs of all kinds, each with what it claims on a kernel.
func (s *Store) InputsAfter(number int64, buildID string, limit int) (all []Travelling, err error) {
	err = s.each(func(rows *sql.Rows) error {
		var in Travelling
		var packed []byte
		var signal union[cover.Signal]
		err := rows.Scan(&in.Number, &in.Kind, &in.Text, &in.Origin, &in.Feedback, &packed)
		if err == nil && packed != nil {
			err = signal.add(packed, 0)
			in.BuildID, in.Signal = buildID, signal.set()
		}
		all = append(all, in)
		return err
	}, `SELECT inputs.rowid, inputs.kind, text, origin, coalesce(feedback, ''), signal FROM inputs
		LEFT JOIN claims ON id = (SELECT min(id) FROM claims WHERE kernel = ? AND kind = inputs.kind AND input = hash)
		LEFT JOIN observations ON claim = id WHERE inputs.rowid > ? ORDER BY inputs.rowid LIMIT ?`, buildID, number, limit)
	return all, err
}

// AdoptInputs stores those of other nodes, without claims, together with how far their log has been read.
func (s *Store) AdoptInputs(all []Travelling, name string, position int64, now time.Time) error {
	return s.write(func(w *writer) {
		for _, in := range all {
			w.exec(`INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?)`, prog.Hash(in.Text), in.Kind, blob(in.Text), FromFleet, now.Unix())
		}
		w.setPosition(name, position)
	})
}

// PackedCounts are hits and distinct inputs as they are stored.
type PackedCounts struct {
	Hits   []byte `json:"hits"`
	Inputs []byte `json:"inputs"`
}

// Pack leaves out the flaky signal.
func (c Counts) Pack() PackedCounts { return PackedCounts{packTally(c.Hits), packInputs(c.Inputs)} }

// Unpack takes empty ones for no counts.
func (p PackedCounts) Unpack() (Counts, error) {
	c := Counts{Hits: cover.Hits{}, Inputs: cover.Inputs{}}
	return c, errors.Join(addTally(c.Hits, p.Hits, 0), unpackInputs(c.Inputs, p.Inputs))
}
