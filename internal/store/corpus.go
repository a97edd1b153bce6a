package store

import (
	"database/sql"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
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
	// Outcomes has that of each call.
	Outcomes []job.Outcome
}

// AddClaim adds a claim, and its program unless that is stored. It returns the program's hash.
func (c *Campaign) AddClaim(claim Claim, now time.Time) (string, error) {
	hash := prog.Hash(claim.Text)
	return hash, c.store.write(func(w *writer) {
		w.exec(`INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?)`, hash, c.kind, blob(claim.Text), claim.Origin, now.Unix())
		id := w.exec(`INSERT INTO claims (kernel, kind, input, micros, retires, signal) VALUES (?, ?, ?, ?, ?, ?)`,
			c.kernel, c.kind, hash, claim.Cost.Elapsed.Microseconds(), claim.Cost.Retires, packSet(claim.Signal))
		w.exec(`INSERT INTO observations VALUES (?, ?, ?)`, id, c.Signal.String(), blob(convert[byte](claim.Outcomes)))
		for call, blocks := range claim.Blocks {
			for module, offsets := range byModule(c.layout, blocks) {
				w.exec(`INSERT INTO coverage VALUES (?, ?, ?, ?)`, id, call, module, packSet(offsets))
			}
		}
	})
}

// Input is a stored program.
type Input struct {
	Hash   string
	Text   []byte
	Origin string
	// Claimed is set if it has run on the kernel and with the kind of signal in question, and Cost and Signal are then known.
	Claimed bool
	Cost    Cost
	Signal  cover.Set[cover.Signal]
}

// Corpus is the inputs of one search, oldest first, and the blocks that they claim on one kernel.
type Corpus struct {
	Inputs []Input
	Blocks cover.Set[cover.Block]
}

// Corpus reads a corpus. Beside a running campaign, it may have inputs that are newer than its coverage.
func (s *Store) Corpus(kind Kind, buildID string) (*Corpus, error) {
	return s.corpus(kind, buildID, cover.Edges)
}

func (s *Store) corpus(kind Kind, buildID string, feedback cover.Kind) (*Corpus, error) {
	var blocks union[cover.Block]
	err := s.eachPlaced(blocks.add, `SELECT blocks, coalesce(base, 0) FROM coverage JOIN claims ON id = claim
		LEFT JOIN modules ON modules.kernel = claims.kernel AND name = module WHERE kind = ? AND claims.kernel = ?`, kind, buildID)
	if err != nil {
		return nil, err
	}
	corpus := &Corpus{Blocks: blocks.set()}
	// An input has a row for each of its claims.
	return corpus, s.each(func(rows *sql.Rows) error {
		var in Input
		var micros int64
		var packed []byte
		var signal union[cover.Signal]
		err := rows.Scan(&in.Hash, &in.Text, &in.Origin, &in.Claimed, &micros, &in.Cost.Retires, &packed)
		if err == nil && in.Claimed {
			err = signal.add(packed, 0)
			in.Cost.Elapsed, in.Signal = time.Duration(micros)*time.Microsecond, signal.set()
		}
		if last := len(corpus.Inputs) - 1; last >= 0 && corpus.Inputs[last].Hash == in.Hash {
			corpus.Inputs[last].Signal = cover.NewSet(append(corpus.Inputs[last].Signal, in.Signal...))
		} else {
			corpus.Inputs = append(corpus.Inputs, in)
		}
		return err
	}, `SELECT hash, text, origin, id IS NOT NULL, coalesce(micros, 0), coalesce(retires, 0), signal
		FROM inputs LEFT JOIN claims ON kernel = ? AND claims.kind = inputs.kind AND input = hash
			AND coalesce((SELECT feedback FROM observations WHERE claim = id), ?) = ?
		WHERE inputs.kind = ? ORDER BY inputs.rowid, id`, buildID, cover.Edges.String(), feedback.String(), kind)
}

// AddSpent records that programs added nothing, under a set of calls. All are given by hash.
func (c *Campaign) AddSpent(calls string, programs ...string) error {
	return c.store.write(func(w *writer) {
		for _, program := range programs {
			w.exec(`INSERT OR IGNORE INTO spent VALUES (?, ?, ?, ?)`, c.kernel, c.kind, calls, program)
		}
	})
}

// Spent returns the programs of AddSpent.
func (c *Campaign) Spent(calls string) (map[string]bool, error) {
	spent := map[string]bool{}
	return spent, c.store.each(func(rows *sql.Rows) error {
		var program string
		err := rows.Scan(&program)
		spent[program] = true
		return err
	}, `SELECT program FROM spent WHERE kernel = ? AND kind = ? AND calls = ?`, c.kernel, c.kind, calls)
}
