package campaign

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
)

// A lane is a source of jobs with a share of the VMs' time. What it leaves unused goes to the others.
type lane struct {
	name  string
	share float64
	// next returns nil if there is no job just now. It may be called for several VMs at once.
	next func(*rand.Rand, job.Features) *job.Job
	// explores is set if the jobs are new inputs, and judged if their signal can be trusted to repeat.
	explores, judged bool
	// capped lanes together run at most maxTriagePercent of the programs, unless the others have none.
	capped bool
	// adapts is set if its share follows what it gives for its time.
	adapts bool
	// quota is set instead of share for a lane that goes first. It returns the most that it may have of all the time.
	quota func(yield float64) float64

	paid mutate.Record
	// factor multiplies its share.
	factor float64
	// spent is the time that its jobs took, over its share.
	spent float64
	// credit is the time that is left of its quota.
	credit float64
}

const (
	// Replacing a worker costs about as much as this many ordinary programs, on any host.
	workerCost = 3
	// A lane that had no work may catch up by this many programs, and no more.
	maxCredit = 64
	// How slowly a lane's share follows its gains, and how many typical programs the average follows.
	laneDoubt, laneMemory, averageMemory = 40, 1500, 1000
)

// scheduler gives each lane its share by always asking the one that is furthest behind.
type scheduler struct {
	mu    sync.Mutex
	lanes []*lane
	// typical follows the median time of a job.
	typical time.Duration
	// Jobs count against the limit once fuzzing is open.
	opened        bool
	limit, issued uint64
	triaged       uint64
	// average is the recent gain of the lanes that may adapt, and as Expected their cost.
	average mutate.Record
}

// A ticket is a lane's claim on one job.
type ticket struct {
	lane    *lane
	paid    time.Duration
	counted bool
	// capped is set if the job has nothing new in it.
	capped bool
}

func (s *scheduler) open(lanes []*lane, records map[string]mutate.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		l.spent = 0
	}
	s.lanes, s.opened = append(s.lanes, lanes...), true
	for _, l := range lanes {
		l.paid = records[l.name]
	}
	s.adapt()
}

// adapt moves time between the lanes that adapt, and leaves their total alone.
func (s *scheduler) adapt() {
	var given, wanted float64
	for _, l := range s.lanes {
		if l.adapts {
			ratio := l.paid.Ratio(1, laneDoubt)
			l.factor = min(max(ratio*ratio, leastFactor), mostFactor)
			given, wanted = given+l.share, wanted+l.share*l.factor
		}
	}
	for _, l := range s.lanes {
		if l.adapts {
			l.factor *= given / wanted
		}
	}
}

func (l *lane) currentShare() float64 { return l.share * cmp.Or(l.factor, 1) }

// records returns how the lanes that adapt have paid, or nil before they are open.
func (s *scheduler) records() map[string]mutate.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.opened {
		return nil
	}
	records := map[string]mutate.Record{}
	for _, l := range s.lanes {
		if l.adapts || l.quota != nil {
			records[l.name] = l.paid
		}
	}
	return records
}

// next returns a job of the neediest lane that has one.
func (s *scheduler) next(r *rand.Rand, has job.Features) (*job.Job, ticket) {
	var buf [16]*lane
	order, counted := s.reserve(buf[:0])
	for _, l := range order {
		if j := l.next(r, has); j != nil {
			return j, s.issue(l, counted, l.capped && j.Tail == 0)
		}
	}
	if counted {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.issued--
	}
	return nil, ticket{}
}

// reserve counts a job against the limit, and lists the lanes that may supply it.
func (s *scheduler) reserve(order []*lane) (lanes []*lane, counted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened && s.limit != 0 && s.issued >= s.limit {
		return nil, false
	}
	// Triage's programs are short, so a share of time alone would let them be the most.
	overdrawn := s.opened && s.triaged*100 >= s.issued*maxTriagePercent
	order = append(order, s.lanes...)
	rank := func(l *lane) int {
		switch {
		case l.quota != nil && l.credit >= 0:
			return -1
		case l.quota != nil:
			return 2
		case l.capped && overdrawn:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(order, func(a, b *lane) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.spent, b.spent)) })
	if s.opened {
		s.issued++
	}
	return order, s.opened
}

// issue charges a guess at once, or one lane would fill the VM's queue before its first result.
func (s *scheduler) issue(l *lane, counted, capped bool) ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Fuzzing may have opened since the job was asked for.
	if !counted && s.opened {
		counted, s.issued = true, s.issued+1
	}
	s.typical = cmp.Or(s.typical, time.Millisecond)
	for _, other := range s.lanes {
		if other.quota == nil {
			other.spent = max(other.spent, l.spent-maxCredit*float64(s.typical))
		}
	}
	s.charge(l, float64(s.typical))
	if capped && counted {
		s.triaged++
	}
	return ticket{l, s.typical, counted, capped}
}

// charge adds to the time that a lane has had, of which each quota earns its part.
func (s *scheduler) charge(l *lane, nanoseconds float64) {
	if l.quota == nil {
		l.spent += nanoseconds / l.currentShare()
	} else {
		l.credit -= nanoseconds
	}
	for _, other := range s.lanes {
		if other.quota != nil {
			other.credit = min(other.credit+nanoseconds*other.quota(other.paid.Ratio(1, laneDoubt)), maxCredit*float64(s.typical))
		}
	}
}

// refund takes a job that never ran off the count. Its lane stays charged, so that others get a turn.
func (s *scheduler) refund(t ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.counted {
		s.issued--
	}
	if t.capped && t.counted {
		s.triaged--
	}
}

// settle charges what a job really took.
func (s *scheduler) settle(t ticket, r *job.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cost := costOf(r)
	if t.lane.explores && r.Ending == job.Clean {
		s.typical = max(s.typical+s.typical/256*time.Duration(cmp.Compare(r.Elapsed, s.typical)), 10*time.Microsecond)
	}
	cost.Retires = cost.Retires || r.Job.Isolation != job.AnyWorker
	// A tail is not triage's to pay for.
	own := 1.0
	if r.Job.Tail > 0 {
		own -= float64(r.Job.Tail) / float64(len(r.Calls))
	}
	s.charge(t.lane, own*s.weigh(cost)*float64(s.typical)-float64(t.paid))
	gain, programs := gainOf(r), s.weigh(cost)
	if t.lane.adapts || t.lane.quota != nil {
		t.lane.paid = t.lane.paid.Plus(gain, programs*s.average.Ratio(1, 1), laneMemory)
	}
	if t.lane.explores && t.lane.judged && t.lane.quota == nil {
		s.average = s.average.Plus(gain, programs, averageMemory+s.average.Gained)
		s.adapt()
	}
}

func gainOf(r *job.Result) (gain float64) {
	for i := range r.Calls {
		gain += mutate.Worth(r.Calls[i].NewBlocks)
	}
	return gain
}

func costOf(r *job.Result) store.Cost {
	return store.Cost{Elapsed: r.Elapsed, Retires: r.Ending != job.Clean}
}

func (s *scheduler) workerTime() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return workerCost * s.typical
}

// programs returns a cost as a number of typical programs.
func (s *scheduler) programs(cost store.Cost) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.weigh(cost)
}

func (s *scheduler) weigh(cost store.Cost) float64 {
	n := float64(cost.Elapsed) / float64(cmp.Or(s.typical, time.Millisecond))
	if cost.Retires {
		n += workerCost
	}
	return n
}
