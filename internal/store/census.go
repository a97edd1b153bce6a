package store

import (
	"database/sql"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/quern-fuzz/quern/internal/cover"
)

// Counts are what a campaign counts beside its corpus, over all its runs on a kernel.
type Counts struct {
	Hits   cover.Hits
	Inputs cover.Inputs
	// Flaky is how often each signal has failed to repeat.
	Flaky map[cover.Signal]uint64
}

// Counts returns those of the last checkpoint on a kernel.
func (s *Store) Counts(kind Kind, buildID string) (Counts, error) {
	counts := Counts{cover.Hits{}, cover.Inputs{}, map[cover.Signal]uint64{}}
	return counts, errors.Join(
		s.eachPlaced(func(b []byte, base cover.Block) error { return addTally(counts.Hits, b, base) },
			`SELECT tally, coalesce(base, 0) FROM hits LEFT JOIN modules ON modules.kernel = hits.kernel AND name = module
			WHERE hits.kernel = ? AND node = (SELECT id || ? FROM node)`, buildID, kind.suffix()),
		s.eachBlob(func(b []byte) error { return unpackInputs(counts.Inputs, b) },
			`SELECT sketches FROM sketches WHERE kernel = ? AND node = (SELECT id || ? FROM node)`, buildID, kind.suffix()),
		s.eachBlob(func(b []byte) error { return addTally(counts.Flaky, b, 0) },
			`SELECT tally FROM flaky WHERE kernel = ? AND kind = ?`, buildID, kind))
}

// suffix keeps the counts of one node's searches apart.
func (k Kind) suffix() string {
	return map[Kind]string{Race: "/race", BPF: "/bpf"}[k]
}

// SetCounts replaces those of a search that has begun on a kernel.
func (s *Store) SetCounts(kind Kind, k Kernel, counts Counts) error {
	return s.write(packCounts(kind, k, counts))
}

// packCounts does the slow part before the database is locked.
func packCounts(kind Kind, k Kernel, counts Counts) func(*writer) {
	hits, inputs, flaky := map[string][]byte{}, packInputs(counts.Inputs), packTally(counts.Flaky)
	for module, tally := range hitsByModule(k.Modules, counts.Hits) {
		hits[module] = packTally(tally)
	}
	return func(w *writer) {
		for module, tally := range hits {
			w.exec(`INSERT OR REPLACE INTO hits SELECT ?, id || ?, ?, ? FROM node`, k.BuildID, kind.suffix(), module, tally)
		}
		w.exec(`INSERT OR REPLACE INTO sketches SELECT ?, id || ?, ? FROM node`, k.BuildID, kind.suffix(), inputs)
		w.exec(`INSERT OR REPLACE INTO flaky VALUES (?, ?, ?)`, k.BuildID, kind, flaky)
	}
}

// Counts is Store.Counts for the campaign's kernel.
func (c *Campaign) Counts() (Counts, error) { return c.store.Counts(c.kind, c.kernel) }

// More than the sketches of as many blocks as a cover.Census takes.
const maxUnpacked = 256 << 20

// Blocks that run together have equal sketches, so they compress well. The options are valid.
var (
	packer, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18))
	unpacker, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked), zstd.WithDecoderConcurrency(1))
)

func packInputs(inputs cover.Inputs) []byte {
	var plain []byte
	var last cover.Block
	for _, b := range slices.Sorted(maps.Keys(inputs)) {
		sketch := inputs[b]
		plain, last = sketch.Append(binary.AppendUvarint(plain, uint64(b-last))), b
	}
	return blob(packer.EncodeAll(plain, nil))
}

func unpackInputs(into cover.Inputs, packed []byte) error {
	plain, err := unpacker.DecodeAll(packed, nil)
	for b := cover.Block(0); err == nil && len(plain) > 0; {
		step, n := binary.Uvarint(plain)
		if n <= 0 {
			return errDamaged
		}
		var sketch cover.Sketch
		plain, err = sketch.Cut(plain[n:])
		b += cover.Block(step)
		into[b] = sketch
	}
	if err != nil {
		return errDamaged
	}
	return nil
}

// Reach is some of the blocks of one call of an input.
type Reach struct {
	Hash   string
	Call   int
	Blocks cover.Set[cover.Block]
}

// Reaches returns, for each claimed block, the first few inputs that reach it, each by its first call that does.
func (s *Store) Reaches(kind Kind, buildID string, few int) (all []Reach, err error) {
	// taken[i] has the blocks of more than i inputs, and own those of the claim that is being read.
	taken, own, last := make([]roaring.Bitmap, few), roaring.New(), int64(0)
	err = s.each(func(rows *sql.Rows) error {
		var reach Reach
		var claim int64
		var base cover.Block
		var packed sql.RawBytes
		var blocks union[cover.Block]
		if err := rows.Scan(&claim, &reach.Hash, &reach.Call, &packed, &base); err != nil {
			return err
		}
		if err := blocks.add(packed, base); err != nil {
			return err
		}
		if claim != last {
			own, last = roaring.New(), claim
		}
		blocks.all.AndNot(&taken[few-1])
		if blocks.all.AndNot(own); blocks.all.IsEmpty() {
			return nil
		}
		for i := few - 1; i > 0; i-- {
			taken[i].Or(roaring.And(&taken[i-1], &blocks.all))
		}
		taken[0].Or(&blocks.all)
		own.Or(&blocks.all)
		reach.Blocks = blocks.set()
		all = append(all, reach)
		return nil
	}, `SELECT id, input, call, blocks, coalesce(base, 0) FROM claims JOIN coverage ON claim = id
		LEFT JOIN modules ON modules.kernel = claims.kernel AND name = module
		WHERE kind = ? AND claims.kernel = ? ORDER BY id, call`, kind, buildID)
	return all, err
}

// Reaches is Store.Reaches for the campaign's kernel.
func (c *Campaign) Reaches(few int) ([]Reach, error) { return c.store.Reaches(c.kind, c.kernel, few) }

// Denials are where boosting has failed.
type Denials struct {
	// Misses has the rounds in a row in which no mutant reached a block.
	Misses map[cover.Block]uint64
	// Denied has, for each block that is given up, the sum of its hits and inputs at that time.
	Denied map[cover.Block]uint64
}

// Denials returns those of the last SetDenials on a kernel.
func (s *Store) Denials(buildID string) (Denials, error) {
	d := Denials{map[cover.Block]uint64{}, map[cover.Block]uint64{}}
	return d, s.each(func(rows *sql.Rows) error {
		var misses, denied sql.RawBytes
		if err := rows.Scan(&misses, &denied); err != nil {
			return err
		}
		return errors.Join(addTally(d.Misses, misses, 0), addTally(d.Denied, denied, 0))
	}, `SELECT misses, denied FROM denials WHERE kernel = ?`, buildID)
}

// Denials is Store.Denials for the campaign's kernel.
func (c *Campaign) Denials() (Denials, error) { return c.store.Denials(c.kernel) }

// SetDenials replaces the denials.
func (c *Campaign) SetDenials(d Denials) error {
	misses, denied := packTally(d.Misses), packTally(d.Denied)
	return c.store.write(func(w *writer) { w.exec(`INSERT OR REPLACE INTO denials VALUES (?, ?, ?)`, c.kernel, misses, denied) })
}
