package campaign

import (
	"maps"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// Stats say how a campaign is going. Blocks and Corpus include earlier campaigns; the rest do not.
type Stats struct {
	// Totals count the calls that reached the kernel, each once.
	ledger.Totals
	Blocks int `json:"blocks"`
	Corpus int `json:"corpus"`
	// NewInputs are the programs that were not run only for triage or to collect comparisons.
	NewInputs uint64 `json:"new_inputs"`
	// Origins tell where the programs came from.
	Origins map[string]Yield `json:"origins"`
	// Mutators tell what each way to change a program gave.
	Mutators map[string]mutate.Yield `json:"mutators"`
	// Endings count the programs by how they ended. After any but "clean", the worker was replaced.
	Endings map[string]uint64 `json:"endings"`
	// Of the calls: those that succeeded, that blocked, and whose trace was cut short.
	Succeeded  uint64 `json:"succeeded_calls"`
	Blocked    uint64 `json:"blocked_calls"`
	Overflowed uint64 `json:"overflowed_calls"`
	// Refused calls were not made.
	Refused uint64 `json:"refused_calls"`
	// HeldBack programs were not run, because they looked like those of a known crash.
	HeldBack uint64 `json:"held_back"`
	// CountingSeconds is the host's time for reading traces, counting blocks and storing the counts.
	CountingSeconds float64 `json:"counting_seconds"`
	// Candidates wait for triage.
	Candidates int `json:"candidates"`
	// FirstProgram is when the first program finished; zero until then.
	FirstProgram time.Time `json:"-"`
}

// Yield is what one origin's programs took and gave.
type Yield struct {
	Programs uint64  `json:"programs"`
	Seconds  float64 `json:"guest_seconds"`
	Kept     uint64  `json:"kept"`
	// Blocks counts those that nothing had reached, before triage.
	Blocks uint64 `json:"blocks"`
}

type stats struct {
	mu sync.Mutex
	Stats
}

// Stats may be called at any time.
func (c *Campaign) Stats() Stats {
	s := c.stats.snapshot()
	// Later, so that no part exceeds its total.
	s.Totals = c.ledger.Totals()
	s.Corpus, s.Blocks = c.corpus.size()
	s.Candidates = c.batches.size() + c.backlog.size() + c.detours.size() + c.rechecks.size()
	if s.Mutators = map[string]mutate.Yield{}; c.engine.Load() != nil {
		s.Mutators = c.engine.Load().Yields()
	}
	return s
}

func (s *stats) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Origins == nil {
		s.Origins, s.Endings = map[string]Yield{}, map[string]uint64{}
	}
	do()
}

func (s *stats) snapshot() (copied Stats) {
	s.locked(func() {
		copied = s.Stats
		copied.Origins, copied.Endings = maps.Clone(s.Origins), maps.Clone(s.Endings)
	})
	return copied
}

func wasMade(s job.Status) bool { return s.Has(job.Started) && !s.Has(job.Refused) }

func made(r *job.Result) (calls uint64) {
	for i := range r.Calls {
		count(&calls, wasMade(r.Calls[i].Status))
	}
	return calls
}

func (s *stats) ran(r *job.Result, explores bool, now time.Time) {
	s.locked(func() {
		if s.FirstProgram.IsZero() {
			s.FirstProgram = now
		}
		count(&s.NewInputs, explores && r.Job.Collect == job.Blocks || r.Job.Tail > 0)
		y := s.Origins[r.Job.Origin]
		y.Programs, y.Seconds = y.Programs+1, y.Seconds+r.Elapsed.Seconds()
		s.Origins[r.Job.Origin] = y
		y = s.Origins[originOf(r.Job)]
		s.Endings[r.Ending.String()]++
		for i := range r.Calls {
			y.Blocks += uint64(r.Calls[i].NewBlocks)
			status := r.Calls[i].Status
			count(&s.Succeeded, wasMade(status) && status.Has(job.Returned) && r.Calls[i].Errno == 0)
			count(&s.Blocked, status.Has(job.Blocked))
			count(&s.Overflowed, status.Has(job.Overflowed))
			count(&s.Refused, status.Has(job.Refused))
		}
		s.Origins[originOf(r.Job)] = y
	})
}

func count(n *uint64, happened bool) {
	if happened {
		*n++
	}
}

func (s *stats) kept(origin string) {
	s.locked(func() {
		y := s.Origins[origin]
		y.Kept++
		s.Origins[origin] = y
	})
}

// counting is to be deferred.
func (s *stats) counting(since time.Time, now func() time.Time) {
	s.locked(func() { s.CountingSeconds += now().Sub(since).Seconds() })
}
