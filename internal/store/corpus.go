package store

import (
	"database/sql"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
)

// Cost is what running a program takes.
type Cost struct {
	Elapsed time.Duration
	// Retires is set if its worker has to be replaced.
	Retires bool
}

// Claim is what a program does on one kernel every time that it runs.
type Claim struct {
	Text   []byte
	Origin string
	Cost   Cost
	// Blocks has a set for each call.
	Blocks []cover.Set[cover.Block]
	// Signal is what no earlier claim had.
	Signal cover.Set[cover.Signal]
}

// AddClaim adds a claim, and its program unless that is stored. It returns the program's hash.
func (c *Campaign) AddClaim(claim Claim, now time.Time) (string, error) {
	hash := prog.Hash(claim.Text)
	return hash, c.store.write(func(w *writer) {
		w.exec(`INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?)`, hash, c.kind, blob(claim.Text), claim.Origin, now.Unix())
		id := w.exec(`INSERT INTO claims (kernel, input, micros, retires, signal) VALUES (?, ?, ?, ?, ?)`,
			c.kernel, hash, claim.Cost.Elapsed.Microseconds(), claim.Cost.Retires, packSet(claim.Signal))
		for call, blocks := range claim.Blocks {
			w.exec(`INSERT INTO coverage VALUES (?, ?, '', ?)`, id, call, packSet(blocks))
		}
	})
}

// Input is a stored program.
type Input struct {
	Hash   string
	Text   []byte
	Origin string
	// Claimed is set if it has run on the kernel in question, and Cost is then known.
	Claimed bool
	Cost    Cost
}

// Corpus is the inputs of one search, oldest first, and all that they claim on one kernel.
type Corpus struct {
	Inputs []Input
	Blocks cover.Set[cover.Block]
	Signal cover.Set[cover.Signal]
}

// Corpus reads a corpus. Beside a running campaign, it may have inputs that are newer than its coverage.
func (s *Store) Corpus(kind Kind, buildID string) (*Corpus, error) {
	const claims = ` claims JOIN inputs ON hash = input WHERE kind = ? AND kernel = ?`
	blocks, err := unionOf[cover.Block](s, `SELECT blocks FROM coverage WHERE module = '' AND claim IN (SELECT id FROM`+claims+`)`, kind, buildID)
	if err != nil {
		return nil, err
	}
	signal, err := unionOf[cover.Signal](s, `SELECT signal FROM`+claims, kind, buildID)
	if err != nil {
		return nil, err
	}
	corpus := &Corpus{Blocks: blocks, Signal: signal}
	return corpus, s.each(func(rows *sql.Rows) error {
		var in Input
		var micros int64
		err := rows.Scan(&in.Hash, &in.Text, &in.Origin, &in.Claimed, &micros, &in.Cost.Retires)
		in.Cost.Elapsed = time.Duration(micros) * time.Microsecond
		corpus.Inputs = append(corpus.Inputs, in)
		return err
	}, `SELECT hash, text, origin, count(id) > 0, coalesce(min(micros), 0), coalesce(max(retires), 0)
		FROM inputs LEFT JOIN claims ON input = hash AND kernel = ? WHERE kind = ? GROUP BY inputs.rowid`, buildID, kind)
}

func unionOf[T ~uint32](s *Store, query string, kind Kind, buildID string) (cover.Set[T], error) {
	var u union[T]
	err := s.each(func(rows *sql.Rows) error {
		var packed []byte
		if err := rows.Scan(&packed); err != nil {
			return err
		}
		return u.add(packed)
	}, query, kind, buildID)
	return u.set(), err
}
