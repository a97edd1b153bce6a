package job

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Queue is an Executor whose jobs wait for a client to take them.
type Queue struct {
	mu   sync.Mutex
	jobs []*Job
}

// Execute queues j and waits for its result. It sets j.Done.
func (q *Queue) Execute(ctx context.Context, j *Job) (*Result, error) {
	done := make(chan *Result, 1)
	j.Done = func(r *Result) { done <- r.Clone() }
	q.Push(j)
	select {
	case r := <-done:
		return r, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Push queues j without waiting.
func (q *Queue) Push(j *Job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs = append(q.jobs, j)
}

// Next returns the oldest job, or nil.
func (q *Queue) Next() *Job {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		return nil
	}
	j := q.jobs[0]
	q.jobs[0] = nil
	q.jobs = q.jobs[1:]
	return j
}

// Session is a Runner at the service of one function; see Serve.
type Session struct {
	Queue
	mu      sync.Mutex
	outages []*Outage
}

// Outages returns the unplanned outages so far. One is listed before its job's result arrives.
func (s *Session) Outages() []*Outage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outages
}

// TakeOutages returns those in which a job was running, or none was if it is nil, and forgets them.
func (s *Session) TakeOutages(running *Job) (taken []*Outage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var rest []*Outage
	for _, o := range s.outages {
		if o.Running == running {
			taken = append(taken, o)
		} else {
			rest = append(rest, o)
		}
	}
	s.outages = rest
	return taken
}

type sessionClient struct{ *Session }

func (sessionClient) Up(Features)       {}
func (sessionClient) Deliver(r *Result) { r.Job.Done(r) }

func (c sessionClient) Down(o *Outage) {
	if o.Cause == Planned {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outages = append(c.outages, o)
}

// Serve keeps r running for as long as use takes.
func Serve(ctx context.Context, r Runner, use func(context.Context, *Session) error) error {
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	session := &Session{}
	group.Go(func() error {
		return r.Run(running, func(int) Client { return sessionClient{session} })
	})
	group.Go(func() error {
		defer stop()
		return use(ctx, session)
	})
	return group.Wait()
}

// ExecuteAll runs jobs, enough of them at once to keep the VMs busy, and calls each with every
// result. The calls do not overlap.
func ExecuteAll(ctx context.Context, exec Executor, jobs []*Job, each func(i int, r *Result)) error {
	const atOnce = 64
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, j := range jobs {
		group.Go(func() error {
			r, err := exec.Execute(ctx, j)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			each(i, r)
			return nil
		})
	}
	return group.Wait()
}
