package heat

import (
	"context"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Few is how many of the inputs that reach a block are remembered. The first tend to be the simplest.
const Few = 5

// Reach is a call of an input. Calls count from 0.
type Reach struct {
	Hash string `json:"hash"`
	Call int    `json:"call"`
}

// Index says what in the corpus reaches what, on one kernel. It reads each claim once, and is safe for concurrent use.
type Index struct {
	kind    store.Kind
	buildID string

	mu    sync.Mutex
	after int64
	// first has indexes of reaches, and full the blocks that have Few.
	first   map[cover.Block][]int32
	reaches []Reach
	full    roaring.Bitmap
	byCall  map[string]*roaring.Bitmap
}

// NewIndex reads nothing yet.
func NewIndex(kind store.Kind, buildID string) *Index {
	return &Index{kind: kind, buildID: buildID, first: map[cover.Block][]int32{}, byCall: map[string]*roaring.Bitmap{}}
}

func (x *Index) update(ctx context.Context, db *store.Store) error {
	var names []string
	last, err := db.Coverings(x.kind, x.buildID, x.after, func(c store.Covering) error {
		if c.Text != nil {
			names = prog.CallNames(c.Text)
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		if c.Call < len(names) {
			if x.byCall[names[c.Call]] == nil {
				x.byCall[names[c.Call]] = roaring.New()
			}
			x.byCall[names[c.Call]].Or(c.Blocks)
		}
		c.Blocks.AndNot(&x.full)
		x.add(Reach{c.Hash, c.Call}, c.Blocks)
		return ctx.Err()
	})
	if err == nil {
		x.after = last
	}
	return err
}

func (x *Index) add(r Reach, blocks *roaring.Bitmap) {
	at := int32(len(x.reaches))
	for b := range roaring.Values(blocks) {
		known := x.first[cover.Block(b)]
		if slices.ContainsFunc(known, func(i int32) bool { return x.reaches[i].Hash == r.Hash }) {
			continue
		}
		if x.first[cover.Block(b)] = append(known, at); len(known)+1 == Few {
			x.full.Add(b)
		}
		x.reaches = append(x.reaches[:at], r)
	}
}

// Reaching returns the first few inputs that reach any of some blocks.
func (x *Index) Reaching(blocks []cover.Block) (first []Reach) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var all []int32
	for _, b := range blocks {
		all = append(all, x.first[b]...)
	}
	slices.Sort(all)
	for _, i := range slices.Compact(all) {
		if r := x.reaches[i]; len(first) < Few && !slices.ContainsFunc(first, func(o Reach) bool { return o.Hash == r.Hash }) {
			first = append(first, r)
		}
	}
	return first
}

// Survey is the counts of one search at one time. It needs no kernel, and only its Index changes.
type Survey struct {
	*Index
	Census *cover.Census
	// Ranking has the blocks that the corpus reaches, or all that have run if its inputs claim none.
	Ranking cover.Ranking
	// Rare is the count of the commonest block that is rare.
	Rare        cover.Count
	RarePercent float64
	// Claimed counts the blocks that the corpus reaches, and ByCall those that each call does.
	Claimed int
	ByCall  map[string]int

	ran, common roaring.Bitmap
}

// Survey reads what is new in the store. It must not be called twice at once.
func (x *Index) Survey(ctx context.Context, db *store.Store, rarePercent float64) (*Survey, error) {
	if err := x.update(ctx, db); err != nil {
		return nil, err
	}
	counts, err := db.Counts(x.kind, x.buildID)
	if err != nil {
		return nil, err
	}
	s := &Survey{Index: x, Census: cover.NewCensus(counts.Hits, counts.Inputs), RarePercent: rarePercent, ByCall: map[string]int{}}
	var counted, claimed []cover.Block
	for b := range counts.Hits {
		counted = append(counted, b)
	}
	// Hits are stored some seconds later than inputs.
	for b := range counts.Inputs {
		if counts.Hits[b] == 0 {
			counted = append(counted, b)
		}
	}
	x.mu.Lock()
	for b := range x.first {
		claimed = append(claimed, b)
	}
	for name, blocks := range x.byCall {
		s.ByCall[name] = int(blocks.GetCardinality())
	}
	x.mu.Unlock()
	all := s.Census.Rank(counted)
	s.Claimed = len(claimed)
	if s.Ranking = all; len(claimed) > 0 && len(counted) > 0 {
		// Inputs that are newer than the counts would make all that is rare.
		s.Ranking = slices.DeleteFunc(s.Census.Rank(claimed), func(b cover.Ranked) bool { return b.Count == cover.Count{} })
	}
	s.Rare = s.Ranking.At(rarePercent)
	for _, b := range all {
		if s.ran.Add(uint32(b.Block)); b.Compare(s.Rare) > 0 {
			s.common.Add(uint32(b.Block))
		}
	}
	return s, nil
}
