package store

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/prog"
)

const learner Kind = "learner"

var lessons = Lessons{map[string]mutate.Record{"deep": {Gained: 3, Expected: 2}}, mutate.Lessons{
	Mutators: map[string]mutate.Record{"graft": {Gained: 0.5, Expected: 4}},
	Calls:    map[string]mutate.CallLesson{"listen": {Worked: mutate.Record{Gained: 1, Expected: 2}, Influences: map[string]float64{"bind": 8}}},
}}

func withSignal(t *testing.T, dir string, signal cover.Kind, use func(*Campaign)) {
	c := must(must(must(Create(dir)).Lease(learner)).Begin(oldKernel, 1, noon))
	c.Signal = signal
	use(c)
	end(t, c)
}

func populateLearning(t *testing.T, dir string) {
	withSignal(t, dir, cover.Counts, func(c *Campaign) {
		claim := Claim{Text: second, Blocks: []cover.Set[cover.Block]{{1, 2}, {2, 3}}, Signal: cover.Set[cover.Signal]{5}, Outcomes: []job.Outcome{job.Worked, job.Failed}}
		must(c.AddClaim(claim, noon))
		check(t, c.SetLessons(Lessons{}))
		check(t, c.SetLessons(lessons))
	})
}

func verifyLearning(t *testing.T, dir string) {
	withSignal(t, dir, cover.Counts, func(c *Campaign) {
		equal(t, must(c.Corpus()).Inputs[0].Signal, cover.Set[cover.Signal]{5})
		equal(t, must(c.Observed())[prog.Hash(second)], Observed{[]job.Outcome{job.Worked, job.Failed}, map[int]cover.Set[cover.Block]{0: {1, 2}, 1: {3}}})
		equal(t, must(c.Lessons()), lessons)
		equal(t, must(c.store.Lessons(Fuzz)), Lessons{})
	})
	withSignal(t, dir, cover.Edges, func(c *Campaign) {
		equal(t, must(c.Corpus()), &Corpus{[]Input{{Hash: prog.Hash(second), Text: second}}, cover.Set[cover.Block]{1, 2, 3}})
	})
}

func TestEveryFormatIsReadWhereItCannotBeWritten(t *testing.T) {
	for version := range must(migrations.ReadDir("migrations")) {
		s := &Store{db: must(sql.Open("sqlite", fmt.Sprintf("file:testdata/v%d/%s?immutable=1", version+1, File)))}
		s.db.SetMaxOpenConns(1)
		check(t, s.migrate(true))
		equal(t, must(s.Corpus(Fuzz, oldKernel.BuildID)).Blocks, cover.Set[cover.Block]{1, 2, 1 << 31})
		equal(t, len(must(s.Observed(Fuzz, oldKernel.BuildID))), 2)
		equal(t, must(s.Lessons(Fuzz)), Lessons{})
		equal(t, must(s.Counts(Fuzz, oldKernel.BuildID)), someCounts)
		equal(t, len(must(s.Denials(oldKernel.BuildID)).Denied), 0)
		equal(t, must(s.Finding(crash.ID)).Title, crash.Title)
		check(t, s.Close())
	}
}
