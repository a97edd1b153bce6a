package boost

import (
	"maps"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

// Survey is the counts that a search has for the kernel of its last campaign.
type Survey struct {
	Kernel store.Kernel
	Census *cover.Census
	// Ranking has the blocks that the corpus reaches.
	Ranking cover.Ranking
	Denied  map[cover.Block]bool
	kind    store.Kind
	inputs  []store.Input
}

// ReadSurvey fails if there has been no campaign.
func ReadSurvey(db *store.Store, kind store.Kind) (*Survey, error) {
	past, err := db.Past(kind)
	if err != nil {
		return nil, err
	} else if past.Campaigns == 0 {
		return nil, userinput.Errorf("no campaign has run in this work directory for the search %s, so nothing is counted; one replays its corpus first", kind)
	}
	corpus, err := db.Corpus(kind, past.Kernel.BuildID)
	if err != nil {
		return nil, err
	}
	counts, err := db.Counts(kind, past.Kernel.BuildID)
	if err != nil {
		return nil, err
	}
	denials, err := db.Denials(past.Kernel.BuildID)
	census := cover.NewCensus(counts.Hits, counts.Inputs)
	// The groups of a search for races claim no blocks.
	if kind == store.Race {
		corpus.Blocks = slices.Sorted(maps.Keys(counts.Hits))
	}
	if kind != store.Fuzz {
		denials = store.Denials{}
	}
	return &Survey{past.Kernel, census, census.Rank(corpus.Blocks), denied(denials, census), kind, corpus.Inputs}, err
}

// Work is a block that deserves a look, with the first call of the corpus that reached it.
type Work struct {
	cover.Ranked
	Hash     string
	Call     int
	CallName string
}

// WorkList returns the rarest blocks and the denied ones, from the rarest on.
func (s *Survey) WorkList(db *store.Store, percent float64) (list []Work, err error) {
	reaches, err := db.Reaches(s.kind, s.Kernel.BuildID, 1)
	first, texts := map[cover.Block]*store.Reach{}, map[string][]byte{}
	for i, reach := range reaches {
		for _, b := range reach.Blocks {
			first[b] = &reaches[i]
		}
	}
	for _, in := range s.inputs {
		texts[in.Hash] = in.Text
	}
	rare := len(s.Ranking.Bottom(percent))
	for i, b := range s.Ranking {
		if reach := first[b.Block]; reach != nil && (i < rare || s.Denied[b.Block]) {
			w := Work{Ranked: b, Hash: reach.Hash, Call: reach.Call}
			if names := prog.CallNames(texts[w.Hash]); w.Call < len(names) {
				w.CallName = names[w.Call]
			}
			list = append(list, w)
		}
	}
	return list, err
}
