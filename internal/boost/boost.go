// Package boost presses on the blocks that have been tested least, or on those that the user names.
//
// It works in rounds. A round takes the targets, covers them with a few calls of the corpus, checks that each
// still gets there, and gives it some mutants that keep what the target needs. The next round starts when the
// last result is in.
package boost

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// DefaultPercent is how many of the covered blocks are rare.
const DefaultPercent = 5

// Config says what the targets are.
type Config struct {
	// Percent of the covered blocks are targets, from the rarest on.
	Percent float64
	// Aim, if set, chooses the targets instead, among the covered blocks.
	Aim func(covered cover.Set[cover.Block]) []cover.Block
}

// Stats say what a Delegator has done in this campaign.
type Stats struct {
	Rounds int `json:"rounds"`
	// Targets counts the blocks that have been one, and Denied those of them that are given up.
	Targets     int     `json:"targets"`
	Denied      int     `json:"denied"`
	DeniedShare float64 `json:"denied_share"`
	// Checks and Mutants count programs, several of which may have run as one.
	Checks  Tally `json:"checks"`
	Mutants Tally `json:"mutants"`
	// Share is the part of the VMs' time that it may have now.
	Share float64 `json:"share"`
}

// Tally counts tries, and those that reached their target.
type Tally struct {
	Tried   uint64 `json:"tried"`
	Reached uint64 `json:"reached"`
}

func (t *Tally) add(reached bool) {
	if t.Tried++; reached {
		t.Reached++
	}
}

// Delegator is a campaign.Search.
type Delegator struct {
	Config
	host campaign.Host
	// percent is Stats.Share.
	percent atomic.Int32

	mu    sync.Mutex
	seeds seedMap
	deny  denyList
	// pasts are by the block that has led a task, and rounds counts those in which each target has had mutants.
	pasts  map[cover.Block]*past
	rounds map[cover.Block]uint64
	// tasks are those of this round. Each is in at most one of the queues.
	tasks, unchecked, ready []*task
	// running counts the jobs whose results are not in, and rest the turns that it lets pass before a new round.
	running, rest int
	stats         Stats
}

// New returns a Delegator for one campaign.
func New(cfg Config) *Delegator {
	return &Delegator{Config: cfg, seeds: seedMap{}, pasts: map[cover.Block]*past{}, rounds: map[cover.Block]uint64{}}
}

// Name is that of the feature.
func (*Delegator) Name() string { return string(campaign.Boost) }

// Start reads the deny list.
func (d *Delegator) Start(host campaign.Host) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.host, d.deny.census = host, host.Census
	d.deny.Denials, err = host.Store.Denials()
	return err
}

// Reaches makes a call a seed of the blocks that have few.
func (d *Delegator) Reaches(in mutate.Input, call int, blocks cover.Set[cover.Block]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seeds.add(&seed{in, call}, blocks)
}

// With the yield of the other lanes it has usualShare. A user who aims it wants those blocks more than any new ones.
const leastShare, usualShare, mostShare, aimedShare = 0.4, 0.5, 0.6, 0.6

// Share follows the yield.
func (d *Delegator) Share(yield float64) float64 {
	share := min(max(usualShare*yield, leastShare), mostShare)
	if d.Aim != nil {
		share = aimedShare
	}
	d.percent.Store(int32(100 * share))
	return share
}

// Next returns checks while there are any, and then mutants.
func (d *Delegator) Next(r *rand.Rand) *job.Job {
	const draws = 16
	for range draws {
		work := d.take(r)
		if len(work) == 0 {
			return nil
		}
		if j := d.jobOf(r, work); j != nil {
			return j
		}
	}
	return nil
}

// Checkpoint stores the deny list.
func (d *Delegator) Checkpoint() error {
	d.mu.Lock()
	d.deny.review()
	denials := d.deny.clone()
	d.mu.Unlock()
	return d.host.Store.SetDenials(denials)
}

// Stats may be called at any time.
func (d *Delegator) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.stats
	for b := range d.rounds {
		if s.Targets++; d.deny.has(b) {
			s.Denied++
		}
	}
	s.DeniedShare, s.Share = float64(s.Denied)/float64(max(s.Targets, 1)), float64(d.percent.Load())/100
	return s
}
