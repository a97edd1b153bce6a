package store

import (
	"database/sql"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// Observed is what an input's calls did on one kernel.
type Observed struct {
	// Outcomes is empty for an input of format 1 or 2.
	Outcomes []job.Outcome
	// Opened has, by call, the blocks that no earlier claim or call had.
	Opened map[int]cover.Set[cover.Block]
}

// Openers returns the calls, out of so many, that opened blocks.
func (o Observed) Openers(calls int) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o.Opened)), func(call int) bool { return call >= calls })
}

// Observed returns that of each claimed input, by hash.
func (s *Store) Observed(kind Kind, buildID string) (map[string]Observed, error) {
	all := map[string]Observed{}
	var known roaring.Bitmap
	return all, s.each(func(rows *sql.Rows) error {
		var hash string
		var call int
		var base cover.Block
		var outcomes, packed sql.RawBytes
		var blocks union[cover.Block]
		if err := rows.Scan(&hash, &outcomes, &call, &packed, &base); err != nil {
			return err
		}
		if err := blocks.add(packed, base); err != nil {
			return err
		}
		seen, ok := all[hash]
		if !ok {
			seen.Opened = map[int]cover.Set[cover.Block]{}
		}
		if len(seen.Outcomes) == 0 {
			seen.Outcomes = convert[job.Outcome](outcomes)
		}
		if blocks.all.AndNot(&known); !blocks.all.IsEmpty() {
			known.Or(&blocks.all)
			seen.Opened[call] = cover.NewSet(append(seen.Opened[call], blocks.set()...))
		}
		all[hash] = seen
		return nil
	}, `SELECT input, outcomes, call, blocks, coalesce(base, 0) FROM claims JOIN coverage ON coverage.claim = id
		LEFT JOIN observations ON observations.claim = id LEFT JOIN modules ON modules.kernel = claims.kernel AND name = module
		WHERE kind = ? AND claims.kernel = ? ORDER BY id, call`, kind, buildID)
}

// Observed is Store.Observed for the campaign's kernel.
func (c *Campaign) Observed() (map[string]Observed, error) { return c.store.Observed(c.kind, c.kernel) }

func convert[To, From ~uint8](from []From) (to []To) {
	for _, v := range from {
		to = append(to, To(v))
	}
	return to
}

// Lessons are what the campaigns of a kind have learned of what pays.
type Lessons struct {
	Origins map[string]mutate.Record `json:"origins"`
	mutate.Lessons
}

// Lessons returns those of the last SetLessons.
func (s *Store) Lessons(kind Kind) (lessons Lessons, err error) {
	err = s.each(func(rows *sql.Rows) error { return rows.Scan(inJSON(&lessons)) }, `SELECT lessons FROM lessons WHERE kind = ?`, kind)
	return lessons, err
}

// Lessons is Store.Lessons for the campaign's kind.
func (c *Campaign) Lessons() (Lessons, error) { return c.store.Lessons(c.kind) }

// SetLessons replaces the lessons.
func (c *Campaign) SetLessons(lessons Lessons) error {
	return c.store.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO lessons VALUES (?, ?)`, c.kind, inJSON(&lessons)) })
}
