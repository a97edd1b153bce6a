package campaign

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// BenchmarkChoosing times all that the host does for a new input but encode it and read its traces: choosing a lane
// and an input, mutating, and learning from the result. No kernel runs, so the inputs are generated and their blocks made up.
func BenchmarkChoosing(b *testing.B) {
	target, err := syzlang.Load(descriptions.Source())
	if err != nil {
		b.Fatal(err)
	}
	for _, size := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("inputs=", size), func(b *testing.B) {
			c := &Campaign{Config: Config{Target: target, Terms: ledger.Terms{Now: time.Now}, Disabled: []Feature{Hints, Faults, Smash}}, corpus: newCorpus(&store.Corpus{})}
			engine, r := c.NewEngine(target.Calls), rand.New(rand.NewPCG(1, 1))
			c.census = cover.NewCensus(nil, nil)
			c.engine.Store(engine)
			for n := range size {
				p := engine.Generate(r).Prog
				last := make(prog.Mask, len(p.Calls))
				last[len(last)-1] = true
				p = p.Only(p.WithNeighbours(last, slices.Repeat(prog.Mask{true}, len(last))))
				claim := store.Claim{Blocks: make([]cover.Set[cover.Block], len(p.Calls)), Cost: store.Cost{Elapsed: time.Millisecond}}
				for i := range 8 {
					block := cover.Block(8*n + i)
					claim.Blocks[len(p.Calls)-1] = append(claim.Blocks[len(p.Calls)-1], block)
					c.census.AddHits(cover.Hits{block: r.Uint64N(100)})
				}
				_, targets := c.corpus.add(fmt.Sprint(n), p, claim)
				engine.Add(mutate.Input{Prog: p}, []int{len(p.Calls) - 1})
				targets[0].sought = true
				c.aim(targets[0])
			}
			c.scheduler.open(c.lanes(engine), nil)
			calls := 0
			for b.Loop() {
				j, ticket := c.scheduler.next(r, job.Features{})
				result := &job.Result{Job: j, Elapsed: time.Millisecond, Calls: make([]job.Call, len(j.Prog.Calls))}
				for i := range result.Calls {
					result.Calls[i] = job.Call{Status: job.Returned, Rarest: 1 << r.IntN(10)}
				}
				if c.scheduler.settle(ticket, result); j.Done != nil {
					j.Done(result)
				}
				calls += len(result.Calls)
			}
			b.ReportMetric(float64(calls)/float64(b.N), "calls/op")
		})
	}
}
