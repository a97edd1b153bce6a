package store

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"math/bits"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/focus"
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
	calls, err := json.Marshal(d.Calls)
	verdicts, failed := json.Marshal(d.Focus)
	if err = cmp.Or(err, failed); err != nil {
		return err
	}
	calls, verdicts = packer.EncodeAll(calls, nil), packer.EncodeAll(verdicts, nil)
	return s.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO details VALUES (?, ?, ?)`, kind, calls, verdicts) })
}

func detail[T any](s *Store, column string, kind Kind) (v T, err error) {
	var packed []byte
	err = s.each(func(rows *sql.Rows) error { return rows.Scan(&packed) }, `SELECT `+column+` FROM details WHERE kind = ?`, kind)
	if err != nil || packed == nil {
		return v, err
	}
	text, err := unpacker.DecodeAll(packed, nil)
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	return v, s.explain(err)
}

// Calls returns those of the details.
func (s *Store) Calls(kind Kind) ([]status.Call, error) {
	return detail[[]status.Call](s, "calls", kind)
}

// Focus returns that of the details, or nil.
func (s *Store) Focus(kind Kind) (*focus.Report, error) {
	return detail[*focus.Report](s, "focus", kind)
}

// FreeBytes returns the room on the work directory's disk.
func (s *Store) FreeBytes() (uint64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(s.path, &disk)
	return disk.Bavail * uint64(disk.Bsize), s.explain(err)
}
