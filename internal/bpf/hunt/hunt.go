// Package hunt is the campaign against the eBPF verifier. Its workers make programs, put them to the VMs,
// and have a judge compare the two sides.
package hunt

import (
	"cmp"
	"context"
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
	"github.com/quern-fuzz/quern/internal/ledger"
)

// Config says what a Hunt does.
type Config struct {
	ledger.Terms
	Runner job.Runner
	VMs    int
	// Verifier has the blocks that guide the search. If it is empty, all do.
	Verifier cover.Set[cover.Block]
	Solver   string
	Sampling bool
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
	ledger.Totals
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
}

func (s *Stats) add(t Test) {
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
	ledger *ledger.Ledger
	corpus *corpus

	mu    sync.Mutex
	stats Stats
	drawn uint64
	// repeats has each finding but crashes that a worker has taken up, with the times that are not yet stored.
	repeats   map[finding.Finding]int
	regrouped map[finding.Finding]int
}

// New records the start of a campaign, and starts no VM.
func New(cfg Config) (*Hunt, error) {
	h := &Hunt{Config: cfg, repeats: map[finding.Finding]int{}, regrouped: map[finding.Finding]int{}}
	h.stats = Stats{Outcomes: map[judge.Outcome]uint64{}, VerifierBlocks: len(cfg.Verifier)}
	var err error
	if h.ledger, err = ledger.Open(cfg.Terms); err != nil {
		return nil, err
	}
	// A finding that is being made short is worth the wait.
	h.ledger.Drains = true
	h.corpus, err = loadCorpus(h.ledger.Record, cfg.Verifier)
	return h, err
}

// Run hunts until a limit is reached or ctx ends, which is no error.
func (h *Hunt) Run(ctx context.Context) error {
	err := h.ledger.Run(ctx, func(ctx context.Context) error { return job.Serve(ctx, h.Runner, h.conduct) })
	return cmp.Or(err, h.checkpoint())
}

func (h *Hunt) conduct(ctx context.Context, session *job.Session) error {
	if err := trial.Probe(ctx, session); err != nil {
		return err
	}
	h.ledger.Begin()
	group, ctx := errgroup.WithContext(ctx)
	for n := range workersPerVM * h.VMs {
		group.Go(func() error { return h.work(ctx, session, uint64(n)) })
	}
	group.Go(func() error { return h.ledger.Every(ctx, checkpointEvery, h.checkpoint) })
	return group.Wait()
}

func (h *Hunt) checkpoint() error {
	stats := h.Stats()
	for _, f := range stats.Findings {
		h.mu.Lock()
		times := h.repeats[f.Finding]
		if times > 0 {
			h.repeats[f.Finding] = 0
		}
		h.mu.Unlock()
		if times == 0 {
			continue
		}
		if err := h.Store.CountAgain(f.ID, times, time.Now()); err != nil {
			return err
		}
	}
	return h.ledger.Record.SetEffort(stats.Effort)
}

// Stats may be called at any time.
func (h *Hunt) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	stats := h.stats
	stats.Totals, stats.Outcomes = h.ledger.Totals(), maps.Clone(stats.Outcomes)
	stats.Corpus, stats.Blocks = h.corpus.size()
	return stats
}

// draw returns the number of the next program, if there is to be one.
func (h *Hunt) draw() (uint64, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drawn++; h.Programs > 0 && h.drawn > h.Programs {
		h.ledger.End()
	}
	select {
	case <-h.ledger.Ended():
		return 0, false
	default:
		return h.drawn, true
	}
}

func (h *Hunt) record(t Test, restarts int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ledger.Ran(1, 0)
	h.stats.add(t)
	h.stats.SolverRestarts += restarts
	if h.Observe != nil {
		_, t.Blocks = h.corpus.size()
		t.Seconds = h.ledger.Elapsed().Seconds()
		h.Observe(t)
	}
}
