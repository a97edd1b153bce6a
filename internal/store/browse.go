package store

import (
	"cmp"
	"database/sql"
	"math"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Entry is an input as a list shows it.
type Entry struct {
	// Number is higher for a newer one.
	Number int64     `json:"number"`
	Hash   string    `json:"hash"`
	Origin string    `json:"origin"`
	Added  time.Time `json:"added"`
	Text   string    `json:"program"`
}

// Query picks inputs. Empty fields pick all.
type Query struct {
	// Hash is the start of one, and Has is any part of the text.
	Hash, Origin, Has string
	// Before and After bound the numbers.
	Before, After int64
	Limit         int
}

// Browse returns inputs, newest first.
func (s *Store) Browse(kind Kind, q Query) ([]Entry, error) {
	// Without the plus, SQLite sorts all the inputs of the kind.
	where := `+kind = ?1 AND rowid > ?6 AND rowid < ?7`
	switch {
	case q.Hash != "":
		where = `kind = ?1 AND hash >= ?2 AND hash < ?2 || 'g' AND +rowid > ?6 AND +rowid < ?7`
	case q.Origin != "":
		where = `kind = ?1 AND origin = ?3 AND rowid > ?6 AND rowid < ?7`
	}
	all := []Entry{}
	err := s.each(func(rows *sql.Rows) error {
		var e Entry
		var added int64
		err := rows.Scan(&e.Number, &e.Hash, &e.Origin, &added, &e.Text)
		e.Added = time.Unix(added, 0)
		all = append(all, e)
		return err
	}, `SELECT rowid, hash, origin, added, text FROM inputs WHERE `+where+` AND (?4 = '' OR instr(text, CAST(?4 AS BLOB))) ORDER BY rowid DESC LIMIT ?5`,
		kind, q.Hash, q.Origin, q.Has, q.Limit, q.After, cmp.Or(q.Before, math.MaxInt64))
	return all, err
}

// Origins counts the inputs by what made them.
func (s *Store) Origins(kind Kind) (map[string]int, error) {
	counts := map[string]int{}
	return counts, s.each(func(rows *sql.Rows) error {
		var origin string
		var n int
		err := rows.Scan(&origin, &n)
		counts[origin] = n
		return err
	}, `SELECT origin, count(*) FROM inputs WHERE kind = ? GROUP BY origin`, kind)
}

// Covering is the blocks of one call of a claim, in one module.
type Covering struct {
	Claim int64
	Hash  string
	// Text is set only for the first of a claim.
	Text   []byte
	Call   int
	Blocks *roaring.Bitmap
}

// Coverings visits those of the claims after one, in order, and returns the last claim. It holds the database only for
// moments, and visit may keep nothing but the hash.
func (s *Store) Coverings(kind Kind, buildID string, after int64, visit func(Covering) error) (last int64, err error) {
	const step = 200
	if err := s.db.QueryRow(`SELECT coalesce(max(id), 0) FROM claims`).Scan(&last); err != nil {
		return after, s.explain(err)
	}
	for ; after < last && err == nil; after += step {
		err = s.each(func(rows *sql.Rows) error {
			var c Covering
			var base cover.Block
			var text, packed sql.RawBytes
			if err := rows.Scan(&c.Claim, &c.Hash, &text, &c.Call, &packed, &base); err != nil {
				return err
			}
			if c.Text, c.Blocks = text, roaring.New(); c.Blocks.UnmarshalBinary(packed) != nil || c.Blocks.Validate() != nil {
				return errDamaged
			} else if base != 0 {
				c.Blocks = roaring.AddOffset(c.Blocks, uint32(base))
			}
			return visit(c)
		}, `SELECT id, input, iif(call = 0 AND module = '', text, NULL), call, blocks, coalesce(base, 0) FROM claims NOT INDEXED CROSS JOIN inputs ON inputs.kind = claims.kind AND hash = input
			CROSS JOIN coverage ON claim = id LEFT JOIN modules ON modules.kernel = claims.kernel AND name = module
			WHERE id > ? AND id <= ? AND claims.kind = ? AND claims.kernel = ? ORDER BY id, call, module`, after, min(after+step, last), kind, buildID)
	}
	return last, err
}
