package store

import (
	"time"

	"github.com/quern-fuzz/quern/prog"
)

// Imported is the origin of the inputs that came from a user's files.
const Imported = "import"

// Import adds programs as inputs without claims, all of them or none, and returns how many were not
// stored before. It needs no lease: the next campaign to start triages them.
func (s *Store) Import(kind Kind, programs [][]byte, now time.Time) (added int, err error) {
	err = s.write(func(w *writer) { added, w.err = w.addInputs(kind, programs, now) })
	if err != nil {
		return 0, err
	}
	return added, nil
}

func (w *writer) addInputs(kind Kind, programs [][]byte, now time.Time) (added int, err error) {
	insert, err := w.tx.Prepare(`INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?)`)
	if err != nil {
		return 0, err
	}
	defer insert.Close()
	for _, text := range programs {
		result, err := insert.Exec(prog.Hash(text), kind, blob(text), Imported, now.Unix())
		if err != nil {
			return 0, err
		}
		rows, err := result.RowsAffected()
		if err != nil {
			return 0, err
		}
		added += int(rows)
	}
	return added, nil
}
