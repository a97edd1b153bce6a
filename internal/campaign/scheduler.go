package campaign

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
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

	// spent is the time that its jobs took, over its share.
	spent float64
}

const (
	// Replacing a worker costs about as much as this many ordinary programs, on any host.
	workerCost = 3
	// A lane that had no work may catch up by this many programs, and no more.
	maxCredit = 64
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
}

// A ticket is a lane's claim on one job.
type ticket struct {
	lane    *lane
	paid    time.Duration
	counted bool
}

func (s *scheduler) open(lanes []*lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		l.spent = 0
	}
	s.lanes, s.opened = append(s.lanes, lanes...), true
}

// next returns a job of the neediest lane that has one.
func (s *scheduler) next(r *rand.Rand, has job.Features) (*job.Job, ticket) {
	var buf [16]*lane
	order, counted := s.reserve(buf[:0])
	for _, l := range order {
		if j := l.next(r, has); j != nil {
			return j, s.issue(l, counted)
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
	if s.opened && s.limit != 0 && s.issued == s.limit {
		return nil, false
	}
	// Triage's programs are short, so a share of time alone would let them be the most.
	overdrawn := s.opened && s.triaged*100 >= s.issued*maxTriagePercent
	order = append(order, s.lanes...)
	slices.SortStableFunc(order, func(a, b *lane) int {
		if overdrawn && a.capped != b.capped {
			if b.capped {
				return -1
			}
			return 1
		}
		return cmp.Compare(a.spent, b.spent)
	})
	if s.opened {
		s.issued++
	}
	return order, s.opened
}

// issue charges a guess at once, or one lane would fill the VM's queue before its first result.
func (s *scheduler) issue(l *lane, counted bool) ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.typical = cmp.Or(s.typical, time.Millisecond)
	for _, other := range s.lanes {
		other.spent = max(other.spent, l.spent-maxCredit*float64(s.typical))
	}
	l.spent += float64(s.typical) / l.share
	if l.capped && counted {
		s.triaged++
	}
	return ticket{l, s.typical, counted}
}

// refund takes a job that never ran off the count. Its lane stays charged, so that others get a turn.
func (s *scheduler) refund(t ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.counted {
		s.issued--
	}
	if t.lane.capped && t.counted {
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
	t.lane.spent += (s.weigh(cost)*float64(s.typical) - float64(t.paid)) / t.lane.share
}

func costOf(r *job.Result) store.Cost {
	return store.Cost{Elapsed: r.Elapsed, Retires: r.Ending != job.Clean}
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
