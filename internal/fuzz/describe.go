package fuzz

import (
	"cmp"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

// What each search says of itself is put in common terms here.

func figuresOf(e store.Effort, blocks, corpus, findings int) status.Figures {
	return status.Figures{Seconds: e.Seconds, Programs: e.Programs, Calls: e.Calls, Blocks: blocks, Corpus: corpus, Findings: findings}
}

func byTime(uses []status.Use) []status.Use {
	uses = slices.DeleteFunc(uses, func(u status.Use) bool { return u == status.Use{Name: u.Name} })
	slices.SortFunc(uses, func(a, b status.Use) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.Name, b.Name))
	})
	return uses
}

func appendEnabled(to []status.Call, choice *calls.Choice) []status.Call {
	for _, c := range choice.Enabled {
		to = append(to, status.Call{Name: c.Name, Errors: []status.Error{}})
	}
	return to
}

func appendDisabled(to []status.Call, reasons map[string]string) []status.Call {
	for name, why := range reasons {
		to = append(to, status.Call{Name: name, Errors: []status.Error{}, Disabled: why})
	}
	return to
}

// Describe implements Search.
func (r *Run) Describe(s *status.Status) {
	now := r.Campaign.Stats()
	s.Figures, s.Accel, s.Mutators = figuresOf(now.Effort, now.Blocks, now.Corpus, len(now.Findings)), string(r.Pool.Accel()), now.Mutators
	uses := []status.Use{{Name: "reproduction", Seconds: r.ReproTime().Seconds()}}
	for name, y := range now.Origins {
		uses = append(uses, status.Use{Name: name, Seconds: y.Seconds, Programs: y.Programs, Kept: y.Kept, Blocks: y.Blocks})
	}
	s.Uses, s.Queued = byTime(uses), now.Candidates
}

// Detail implements Search.
func (r *Run) Detail(d *status.Details) {
	if choice := r.choice.Load(); choice != nil {
		d.Calls = appendDisabled(appendEnabled(nil, choice), choice.Disabled())
	}
	if r.cfg.Focus != nil {
		d.Focus = r.cfg.Focus.Judge(r.Campaign.Census())
	}
}

// Describe implements Search.
func (r Race) Describe(s *status.Status) {
	const longestQueue = 100
	now := r.Stats()
	s.Figures, s.Accel = figuresOf(now.Effort, now.Blocks, now.Corpus, len(now.Findings)), string(r.Pool.Accel())
	s.Queued, s.ThresholdMillis = now.Pending, now.ThresholdMillis
	s.Race = &status.Race{
		Groups: now.Groups, Attempts: now.Attempts, Pairs: now.Pairs, Confirmed: now.Confirmed, Refused: now.Refused, FullLogs: now.FullLogs, Queue: r.Queue(longestQueue),
	}
	uses := []status.Use{}
	for activity, seconds := range now.Time {
		uses = append(uses, status.Use{Name: string(activity), Seconds: seconds})
	}
	s.Uses = byTime(uses)
}

// Detail implements Search.
func (r Race) Detail(d *status.Details) {
	for _, choice := range r.Choices() {
		d.Calls = appendDisabled(appendEnabled(d.Calls, choice), choice.Dropped)
	}
}

// Describe implements Search.
func (h Hunt) Describe(s *status.Status) {
	s.Accel = string(h.Pool.Accel())
	describeHunt(s, h.Stats())
}

// Describe implements Search.
func (h Solver) Describe(s *status.Status) { describeHunt(s, h.Stats()) }

// Detail implements Search.
func (Solver) Detail(*status.Details) {}

func describeHunt(s *status.Status, now hunt.Stats) {
	s.Figures = figuresOf(now.Effort, now.Blocks, now.Corpus, len(now.Findings))
	s.Verifier = &status.Verifier{Outcomes: map[string]uint64{}, Accepted: now.Accepted, Unknown: now.Unknown, Blocks: now.VerifierBlocks}
	for outcome, n := range now.Outcomes {
		s.Verifier.Outcomes[string(outcome)] = n
	}
	t := now.Stages
	s.Uses = byTime([]status.Use{
		{Name: "generating", Seconds: t.Generate}, {Name: "the verifier", Seconds: t.Guest}, {Name: "reading its log", Seconds: t.Log},
		{Name: "concrete runs", Seconds: t.Concrete}, {Name: "symbolic runs", Seconds: t.Symbolic}, {Name: "the solver", Seconds: t.Solver},
	})
}

// Detail implements Search.
func (Hunt) Detail(*status.Details) {}
