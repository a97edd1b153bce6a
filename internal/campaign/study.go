package campaign

import (
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Study teaches an engine what a campaign that resumes on the last kernel would, and returns the inputs.
// It skips those for which parse returns nil.
func Study(engine *mutate.Engine, db *store.Store, parse func(text []byte) *prog.Prog) (inputs []mutate.Input, err error) {
	past, err := db.Past(store.Fuzz)
	if err != nil {
		return nil, err
	}
	corpus, err := db.Corpus(store.Fuzz, "")
	if err != nil {
		return nil, err
	}
	observed, err := db.Observed(store.Fuzz, past.Kernel.BuildID)
	if err != nil {
		return nil, err
	}
	lessons, err := db.Lessons(store.Fuzz)
	if err != nil {
		return nil, err
	}
	engine.Recall(lessons.Lessons)
	for _, stored := range corpus.Inputs {
		if in := (mutate.Input{Prog: parse(stored.Text), Outcomes: observed[stored.Hash].Outcomes}); in.Prog != nil {
			engine.Add(in, observed[stored.Hash].Openers(len(in.Prog.Calls)))
			inputs = append(inputs, in)
		}
	}
	return inputs, nil
}
