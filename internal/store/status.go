package store

import (
	"database/sql"
	"encoding/json"
	"math/bits"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/status"
)

// So many of the last samples are all kept. Of as many before them every second is, then of twice as many every
// fourth, and so on, so that a year has about 4,000.
const denseSamples = 512

// SetStatus replaces that of a search, and adds to its time series once it has begun.
func (s *Store) SetStatus(now *status.Status) error {
	return s.write(func(w *writer) {
		w.exec(`INSERT OR REPLACE INTO statuses VALUES (?, ?)`, now.Search, inJSON(now))
		if now.Seconds == 0 {
			return
		}
		var next string
		w.row(&next, `SELECT coalesce(max(number), 0) + 1 FROM samples WHERE kind = ?`, now.Search)
		n, _ := strconv.ParseInt(next, 10, 64) // empty only after an error
		w.exec(`INSERT INTO samples VALUES (?, ?, ?, ?)`, now.Search, n, n+denseSamples<<bits.TrailingZeros64(uint64(n)), inJSON(&now.Sample))
		w.exec(`DELETE FROM samples INDEXED BY samples_by_expiry WHERE kind = ? AND expires <= ?`, now.Search, n)
	})
}

// Status returns nil if no campaign of that kind has stored one.
func (s *Store) Status(kind Kind) (last *status.Status, err error) {
	err = s.each(func(rows *sql.Rows) error { return rows.Scan(inJSON(&last)) }, `SELECT status FROM statuses WHERE kind = ?`, kind)
	return last, err
}

// Samples returns the time series of a search, oldest first.
func (s *Store) Samples(kind Kind) ([]status.Sample, error) {
	all := []status.Sample{}
	err := s.each(func(rows *sql.Rows) error {
		all = append(all, status.Sample{})
		return rows.Scan(inJSON(&all[len(all)-1]))
	}, `SELECT sample FROM samples WHERE kind = ? ORDER BY number`, kind)
	return all, err
}

// SetDetails replaces those of a search.
func (s *Store) SetDetails(kind Kind, d *status.Details) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	packed := packer.EncodeAll(text, nil)
	return s.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO details VALUES (?, ?)`, kind, packed) })
}

// Details returns empty ones if there are none.
func (s *Store) Details(kind Kind) (*status.Details, error) {
	d := &status.Details{}
	return d, s.eachBlob(func(packed []byte) error {
		text, err := unpacker.DecodeAll(packed, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(text, d)
	}, `SELECT details FROM details WHERE kind = ?`, kind)
}

// FreeBytes returns the room on the work directory's disk.
func (s *Store) FreeBytes() (uint64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(s.path, &disk)
	return disk.Bavail * uint64(disk.Bsize), s.explain(err)
}
