package race

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/model"
	"github.com/quern-fuzz/quern/internal/status"
)

// Stats is how a campaign is going.
type Stats struct {
	ledger.Totals
	Blocks int `json:"blocks"`
	Corpus int `json:"corpus"`
	// Groups are the runs of the input stage, and Attempts those of the scheduling stage.
	Groups   uint64 `json:"groups"`
	Attempts uint64 `json:"attempts"`
	// Pairs counts families of May Race Pairs, Stacks their variants, and Confirmed the families that have met.
	Pairs     int `json:"pairs"`
	Stacks    int `json:"stacks"`
	Confirmed int `json:"confirmed"`
	// Candidates have been scheduled, Pending wait, and Refused found the queue full.
	Candidates int `json:"candidates"`
	Pending    int `json:"pending"`
	Refused    int `json:"refused"`
	// Matches says how the candidates that met were found again, and AfterHistory how many met only after one.
	Matches         map[lab.Match]int `json:"matches"`
	Histories       int               `json:"histories"`
	AfterHistory    int               `json:"after_history"`
	ThresholdMillis float64           `json:"threshold_ms"`
	// Accesses were logged. Dropped found the log full, in FullLogs runs; Thinned were at a site that had run many times.
	Accesses uint64 `json:"accesses"`
	Dropped  uint64 `json:"dropped_accesses"`
	FullLogs uint64 `json:"full_logs"`
	Thinned  uint64 `json:"thinned_accesses"`
	// Time has the seconds of each activity, over all VMs.
	Time  map[activity]float64 `json:"time"`
	Model *model.Stats         `json:"model,omitempty"`
}

// An activity is something that a VM spends time on.
type activity string

const (
	makingInputs activity = "inputs"
	scheduling   activity = "scheduling"
	replaying    activity = "histories"
	reproducing  activity = "reproduction"
)

// InputSeconds returns the time of the input stage.
func (s Stats) InputSeconds() float64 { return s.Time[makingInputs] }

// Stats returns a copy.
func (c *Campaign) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.stats
	s.Totals, s.Matches, s.Time = c.ledger.Totals(), maps.Clone(s.Matches), maps.Clone(s.Time)
	s.Blocks, s.Corpus = len(c.covered), len(c.seeds)
	s.Pending, s.Refused, s.ThresholdMillis = c.queue.pending, c.queue.refused, float64(c.widestGap())/float64(time.Millisecond)
	for _, f := range c.queue.families {
		if len(f.Stacks) > 0 || f.Confirmed {
			s.Pairs, s.Stacks = s.Pairs+1, s.Stacks+len(f.Stacks)
		}
		if f.Confirmed {
			s.Confirmed++
		}
	}
	if c.cfg.Model != nil {
		s.Model = new(c.cfg.Model.Stats())
	}
	return s
}

// Queue returns the pairs of functions that have the most candidates.
func (c *Campaign) Queue(most int) []status.Queued {
	c.mu.Lock()
	defer c.mu.Unlock()
	byTitle := map[string]status.Queued{}
	for _, f := range c.queue.families {
		if q := byTitle[f.title]; f.pending > 0 {
			byTitle[f.title] = status.Queued{Title: f.title, Candidates: q.Candidates + f.pending, Failures: q.Failures + f.Failures, Found: c.races[f.title] != nil}
		}
	}
	all := slices.AppendSeq([]status.Queued{}, maps.Values(byTitle))
	slices.SortFunc(all, func(a, b status.Queued) int { return cmp.Or(b.Candidates-a.Candidates, cmp.Compare(a.Title, b.Title)) })
	return all[:min(len(all), most)]
}

// Choices returns the calls of each target, once the kernel has been asked about them.
func (c *Campaign) Choices() (all []*calls.Choice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ledger.Elapsed() == 0 {
		return nil
	}
	for _, s := range c.cfg.Subjects {
		all = append(all, s.Choice)
	}
	return all
}

// count needs the lock.
func (c *Campaign) count(t lab.Trial) {
	s, log := &c.stats, t.Accesses
	c.ledger.Ran(1, uint64(len(t.Calls)))
	s.Accesses, s.Dropped, s.Thinned = s.Accesses+uint64(len(log.Accesses)), s.Dropped+uint64(log.Dropped), s.Thinned+uint64(log.Thinned)
	if log.Dropped > 0 {
		s.FullLogs++
	}
}
