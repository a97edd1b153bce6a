// Package hunt is the campaign against the eBPF verifier. Its workers make programs, put them to the VMs,
// and have a judge compare the two sides.
package hunt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/bpf/judge"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/trial"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
)

// Config says what a Hunt does.
type Config struct {
	Runner job.Runner
	VMs    int
	// Verifier has the blocks that guide the search. If it is empty, all do.
	Verifier cover.Set[cover.Block]
	Store    *store.Store
	Lease    *store.Lease
	Kernel   store.Kernel
	Machine  store.Machine
	Solver   string
	Sampling bool
	Seed     uint64
	// The limits; zero for none. Findings counts those of soundness and crashes.
	Duration     time.Duration
	Programs     uint64
	Findings     int
	Suppressions finding.Suppressions
	Note         func(string)
	// Found hears of each finding once, when it has been stored.
	Found func(f finding.Finding, report finding.Report, isNew bool)
	// Suspects, if set, has the trials in which a Solver has found something. Solvers names the queue of those, if they are to judge.
	Suspects Queue
	Solvers  string
	// Observe, if set, sees every test. Its calls do not overlap.
	Observe func(Test)
}

// Test is one program's way through the loop.
type Test struct {
	trial.Trial
	// Reply is nil if the kernel gave no verdict.
	Reply *trial.Reply
	judge.Judgement
	Origin string
	Stages Stages
	Spent  oracle.Spent
	// Seconds and Blocks are the campaign's, after it.
	Seconds float64
	Blocks  int
}

// Stages are seconds. Those of workers that share a core overlap.
type Stages struct {
	Generate float64 `json:"generate"`
	Guest    float64 `json:"guest"`
	// Log is reading the verifier's log, and following runs through it.
	Log      float64 `json:"log"`
	Concrete float64 `json:"concrete"`
	Symbolic float64 `json:"symbolic"`
	Solver   float64 `json:"solver"`
}

func (s *Stages) add(o Stages) {
	*s = Stages{s.Generate + o.Generate, s.Guest + o.Guest, s.Log + o.Log, s.Concrete + o.Concrete, s.Symbolic + o.Symbolic, s.Solver + o.Solver}
}

// Stats are a hunt's figures so far. Calls counts loads, those of minimization too.
type Stats struct {
	store.Effort
	// Verdicts are the programs on which both sides have spoken, and Unknown all others.
	Verdicts uint64 `json:"verdicts"`
	Unknown  uint64 `json:"unknown"`
	Accepted uint64 `json:"accepted"`
	// Ran counts the results that were compared.
	Ran            uint64                   `json:"ran"`
	Outcomes       map[judge.Outcome]uint64 `json:"outcomes"`
	Blocks         int                      `json:"blocks"`
	VerifierBlocks int                      `json:"verifier_blocks"`
	Corpus         int                      `json:"corpus"`
	Stages         Stages                   `json:"stage_seconds"`
	SolverRestarts int                      `json:"solver_restarts"`
	Findings       []finding.Finding        `json:"findings"`
}

func (s *Stats) add(t Test) {
	s.Programs++
	s.Outcomes[t.Outcome]++
	s.Stages.add(t.Stages)
	if t.Outcome == NoVerdict || t.Outcome == judge.Undecided {
		s.Unknown++
	} else if t.Outcome != Delegated {
		s.Verdicts++
	}
	if t.Reply != nil && t.Reply.Accepted() {
		if s.Accepted++; t.Reply.Ran {
			s.Ran++
		}
	}
}

// NoVerdict is the outcome of a test that has no Reply.
const NoVerdict judge.Outcome = "no-verdict"

const (
	// While one judges, the others keep the VM busy.
	workersPerVM    = 4
	checkpointEvery = 10 * time.Second
)

// Hunt is one campaign.
type Hunt struct {
	Config
	campaign *store.Campaign
	corpus   *corpus
	// ended is closed at a limit. Workers then finish what they have.
	ended chan struct{}
	end   func()

	mu      sync.Mutex
	stats   Stats
	started time.Time
	stopped bool
	drawn   uint64
	// repeats has each finding that a worker has taken up, with the times that are not yet stored.
	repeats   map[finding.Finding]int
	regrouped map[finding.Finding]int
}

// New records the start of a campaign, and starts no VM.
func New(cfg Config) (*Hunt, error) {
	h := &Hunt{Config: cfg, ended: make(chan struct{}), repeats: map[finding.Finding]int{}, regrouped: map[finding.Finding]int{}}
	h.end = sync.OnceFunc(func() { close(h.ended) })
	h.stats = Stats{Outcomes: map[judge.Outcome]uint64{}, Findings: []finding.Finding{}, VerifierBlocks: len(cfg.Verifier)}
	var err error
	if h.campaign, err = cfg.Lease.Begin(cfg.Kernel, cfg.Seed, time.Now()); err != nil {
		return nil, err
	}
	h.corpus, err = loadCorpus(h.campaign, cfg.Verifier)
	return h, err
}

// Run hunts until a limit is reached or ctx ends, which is no error.
func (h *Hunt) Run(ctx context.Context) error {
	err := job.Serve(ctx, h.Runner, func(ctx context.Context, session *job.Session) error {
		if err := trial.Probe(ctx, session); err != nil {
			return err
		}
		h.mu.Lock()
		h.started = time.Now()
		h.mu.Unlock()
		if h.Duration > 0 {
			defer time.AfterFunc(h.Duration, h.end).Stop()
		}
		group, ctx := errgroup.WithContext(ctx)
		for n := range workersPerVM * h.VMs {
			group.Go(func() error { return h.work(ctx, session, uint64(n)) })
		}
		group.Go(func() error { return h.checkpoints(ctx) })
		return group.Wait()
	})
	stats := h.Stats()
	h.mu.Lock()
	h.stats.Seconds, h.stopped = stats.Seconds, true
	h.mu.Unlock()
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil
	}
	return cmp.Or(err, h.checkpoint())
}

func (h *Hunt) checkpoints(ctx context.Context) error {
	for ticks := time.Tick(checkpointEvery); ; {
		select {
		case <-ticks:
			if err := h.checkpoint(); err != nil {
				return err
			}
		case <-h.ended:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (h *Hunt) checkpoint() error {
	stats := h.Stats()
	for _, f := range stats.Findings {
		h.mu.Lock()
		times := h.repeats[f]
		h.repeats[f] = 0
		h.mu.Unlock()
		if times == 0 {
			continue
		}
		if err := h.Store.CountAgain(f.ID, times, time.Now()); err != nil {
			return err
		}
	}
	return h.campaign.SetEffort(stats.Effort)
}

// Stats may be called at any time.
func (h *Hunt) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	stats := h.stats
	stats.Outcomes = maps.Clone(stats.Outcomes)
	if stats.Corpus, stats.Blocks = h.corpus.size(); !h.started.IsZero() && !h.stopped {
		stats.Seconds = time.Since(h.started).Seconds()
	}
	return stats
}

// draw returns the number of the next program, if there is to be one.
func (h *Hunt) draw() (uint64, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drawn++; h.Programs > 0 && h.drawn > h.Programs {
		h.end()
	}
	select {
	case <-h.ended:
		return 0, false
	default:
		return h.drawn, true
	}
}

func (h *Hunt) record(t Test, restarts int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stats.add(t)
	h.stats.SolverRestarts += restarts
	if h.Observe != nil {
		_, t.Blocks = h.corpus.size()
		t.Seconds = time.Since(h.started).Seconds()
		h.Observe(t)
	}
}
