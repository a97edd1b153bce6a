package store

import (
	"cmp"
	"database/sql"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
)

// keptKernels is how many of a search's last builds keep their coverage and counts.
const keptKernels = 3

// Distilled says what Distil has done, or would.
type Distilled struct {
	Before int `json:"before"`
	After  int `json:"after"`
	// Kernels counts the builds whose coverage is forgotten.
	Kernels int `json:"forgotten_kernels"`
}

func distillations(kind Kind) string { return "distillations of " + string(kind) }

// Distil drops the inputs of a search that it can do without, among those up to a number. On each of the last builds,
// every block keeps the quickest input that reaches it. An input also stays if it has not had its run on the last
// build, or if the user has imported it.
func (s *Store) Distil(kind Kind, upTo int64, dryRun bool) (d Distilled, err error) {
	var kernels []string
	err = s.each(func(rows *sql.Rows) error {
		kernels = append(kernels, "")
		return rows.Scan(&kernels[len(kernels)-1])
	}, `SELECT kernel FROM campaigns WHERE kind = ? GROUP BY kernel ORDER BY max(id) DESC`, kind)
	origins, failed := s.Origins(kind)
	for _, n := range origins {
		d.Before += n
	}
	if d.After = d.Before; cmp.Or(err, failed) != nil || len(kernels) == 0 {
		return d, cmp.Or(err, failed)
	}
	// The newest always stays, so that no number is used twice.
	spare := map[string]bool{}
	err = s.each(func(rows *sql.Rows) error {
		var hash string
		err := rows.Scan(&hash)
		spare[hash] = true
		return err
	}, `SELECT hash FROM inputs WHERE kind = ?1 AND rowid <= ?2 AND rowid < (SELECT max(rowid) FROM inputs) AND origin != ?3 AND (
		EXISTS (SELECT 1 FROM claims WHERE kernel = ?4 AND kind = ?1 AND input = hash) OR hash IN (SELECT program FROM spent WHERE kernel = ?4 AND kind = ?1))`,
		kind, upTo, Imported, kernels[0])
	recent := min(len(kernels), keptKernels)
	for _, kernel := range kernels[:recent] {
		err = cmp.Or(err, s.keepNeeded(kind, kernel, spare))
	}
	var stale []string
	for _, kernel := range kernels[recent:] {
		var has bool
		if err = cmp.Or(err, s.db.QueryRow(`SELECT EXISTS (SELECT 1 FROM claims WHERE kernel = ?1 AND kind = ?2) OR EXISTS (SELECT 1 FROM flaky WHERE kernel = ?1 AND kind = ?2)`,
			kernel, kind).Scan(&has)); has {
			stale = append(stale, kernel)
		}
	}
	if d.After, d.Kernels = d.Before-len(spare), len(stale); err != nil || dryRun || len(spare)+len(stale) == 0 {
		return d, err
	}
	return d, s.write(func(w *writer) {
		for _, kernel := range stale {
			w.forgetKernel(kind, kernel)
		}
		for hash := range spare {
			w.dropClaims(`kind = ? AND input = ?`, kind, hash)
			w.exec(`DELETE FROM inputs WHERE kind = ? AND hash = ?`, kind, hash)
		}
		w.exec(`INSERT INTO positions VALUES (?, 1) ON CONFLICT DO UPDATE SET position = position + 1`, distillations(kind))
	})
}

// keepNeeded takes out of spare the quickest input of each block of a kernel.
func (s *Store) keepNeeded(kind Kind, kernel string, spare map[string]bool) error {
	type claim struct {
		id, micros int64
		input      string
	}
	var claims []claim
	err := s.each(func(rows *sql.Rows) error {
		claims = append(claims, claim{})
		c := &claims[len(claims)-1]
		return rows.Scan(&c.id, &c.micros, &c.input)
	}, `SELECT id, micros, input FROM claims WHERE kernel = ? AND kind = ?`, kernel, kind)
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Or(cmp.Compare(a.micros, b.micros), cmp.Compare(a.id, b.id)) })
	var reached roaring.Bitmap
	for _, c := range claims {
		var blocks union[cover.Block]
		err = cmp.Or(err, s.eachPlaced(blocks.add, `SELECT blocks, coalesce(base, 0) FROM coverage LEFT JOIN modules ON kernel = ? AND name = module WHERE claim = ?`, kernel, c.id))
		if blocks.all.AndNot(&reached); !blocks.all.IsEmpty() {
			reached.Or(&blocks.all)
			delete(spare, c.input)
		}
	}
	return err
}

func (w *writer) dropClaims(where string, args ...any) {
	for _, table := range []string{"coverage", "observations"} {
		w.exec(`DELETE FROM `+table+` WHERE claim IN (SELECT id FROM claims WHERE `+where+`)`, args...)
	}
	w.exec(`DELETE FROM claims WHERE `+where, args...)
}

// forgetKernel leaves the findings.
func (w *writer) forgetKernel(kind Kind, kernel string) {
	w.dropClaims(`kernel = ? AND kind = ?`, kernel, kind)
	for _, table := range []string{"spent", "flaky"} {
		w.exec(`DELETE FROM `+table+` WHERE kernel = ? AND kind = ?`, kernel, kind)
	}
	for _, table := range []string{"hits", "sketches"} {
		w.exec(`DELETE FROM `+table+` WHERE kernel = ? AND node = (SELECT id || ? FROM node)`, kernel, kind.suffix())
	}
	if table := map[Kind]string{Fuzz: "denials", Race: "race_queues"}[kind]; table != "" {
		w.exec(`DELETE FROM `+table+` WHERE kernel = ?`, kernel)
	}
}
