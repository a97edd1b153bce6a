package campaign

import (
	"math/rand/v2"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// Search is a source of jobs that the loop does not know. Its jobs go before all others, within its share of the
// time, and what is new in their results goes to triage. After Start, its methods are called from any goroutine.
type Search interface {
	// Name is the origin of its jobs.
	Name() string
	Start(Host) error
	// Reaches tells of blocks that a call of the corpus has reached in two runs. It may keep the input, but not change it.
	Reaches(in mutate.Input, call int, blocks cover.Set[cover.Block])
	// Next returns nil if there is no job just now.
	Next(*rand.Rand) *job.Job
	// Share returns its part of the time, given the new coverage that it has had for its cost, where the other lanes have 1.
	// It must not wait for Next.
	Share(yield float64) float64
	Checkpoint() error
}

// SeedsPerBlock is how many of the stored inputs that reach a block a Search is told of.
const SeedsPerBlock = 3

// Host is what a campaign lends a Search.
type Host struct {
	Engine *mutate.Engine
	Census *cover.Census
	Store  *store.Campaign
	Has    func(Feature) bool
	// Warm reports whether the seeds and the stored inputs have been counted.
	Warm func() bool
	// HoldsBack is true of a program that looks like those of a known crash.
	HoldsBack func(*prog.Prog) bool
	// Cuts returns ever larger parts of an input that one of its calls may need. The last has all the calls before it.
	Cuts func(in mutate.Input, call int) []prog.Mask
	// FollowUp gives a call the mutants, comparisons and faults of a new input.
	FollowUp func(in mutate.Input, call int)
}

// startSearches returns their lanes.
func (c *Campaign) startSearches(engine *mutate.Engine) (lanes []*lane, err error) {
	host := Host{
		Engine: engine, Census: c.census, Store: c.ledger.Record, Has: c.has, Cuts: c.cuts,
		Warm:      func() bool { return c.warm.Load() || c.rechecks.size() == 0 && !c.warm.Swap(true) },
		HoldsBack: func(p *prog.Prog) bool { return c.has(Avoid) && c.known.holdsBack(p, c.Now()) },
		FollowUp:  func(in mutate.Input, call int) { c.followUps.add(in, call, true, &c.Config) },
	}
	for _, s := range c.Searches {
		if err := s.Start(host); err != nil {
			return nil, err
		}
		next := func(r *rand.Rand, _ job.Features) *job.Job { return s.Next(r) }
		lanes = append(lanes, &lane{name: s.Name(), quota: s.Share, next: next, explores: true, judged: true})
	}
	return lanes, nil
}

func (c *Campaign) cuts(in mutate.Input, call int) []prog.Mask {
	all := make(prog.Mask, len(in.Prog.Calls))
	for i := range all {
		// A call that slept may have been woken by any later one.
		all[i] = i <= call || call < len(in.Outcomes) && in.Outcomes[call] == job.Waited
	}
	likely := c.likelyFor(in, call)
	return slices.CompactFunc([]prog.Mask{in.Prog.WithSources(likely), in.Prog.WithNeighbours(likely, all), all}, slices.Equal)
}

func (c *Campaign) tellSearches(in mutate.Input, call int, blocks cover.Set[cover.Block]) {
	for _, s := range c.Searches {
		s.Reaches(in, call, blocks)
	}
}

// Census returns the counts of the blocks. Hits come in some seconds late.
func (c *Campaign) Census() *cover.Census { return c.census }

// Covered returns the blocks that the corpus reaches.
func (c *Campaign) Covered() cover.Set[cover.Block] { return c.corpus.covered() }
