package watch

import (
	"cmp"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/syzlang"
)

const (
	// A VM that has finished nothing for this long is idle or silent.
	quietAfter = 5 * time.Second
	flushEvery = 10 * time.Second
)

// A place is one VM after another. Its lock is taken after the Watch's, and nobody waits for it but a reader.
type place struct {
	watch *Watch

	mu sync.Mutex
	vm status.VM
	// unfinished counts the jobs that the VM has, and progress is when it last finished one, or got its first.
	unfinished int
	progress   time.Time
	culprit    string
	isDown     bool
	endings    [job.Invalid + 1]uint64
	calls      map[*syzlang.Call]*tally
	recorder   cover.Recorder
	flushed    time.Time
}

func newPlace(w *Watch, number int) *place {
	return &place{watch: w, vm: status.VM{Number: number, State: status.Stopped}, calls: map[*syzlang.Call]*tally{}, recorder: cover.Recorder{Kind: cover.BareBlocks}}
}

func (p *place) locked(do func(now time.Time)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do(p.watch.now())
}

func (p *place) start() (wasFree bool) {
	p.locked(func(now time.Time) {
		if wasFree = p.vm.State == status.Stopped; wasFree {
			p.vm.State, p.vm.Since, p.unfinished = status.Booting, now, 0
		}
	})
	return wasFree
}

// change ends a restart, if there is one.
func (p *place) change(to status.VMState) {
	var book func()
	p.locked(func(now time.Time) {
		if why, call, lost := p.vm.Last, p.culprit, now.Sub(p.progress); p.isDown {
			book = func() { p.watch.restarted(why, call, lost) }
		}
		p.vm.State, p.vm.Since, p.progress, p.isDown = to, now, now, false
	})
	if book != nil {
		book()
	}
}

func (p *place) stop() {
	p.locked(p.flush)
	p.change(status.Stopped)
}

func (p *place) flush(now time.Time) {
	if p.flushed = now; p.watch.census != nil {
		p.watch.census.AddHits(p.recorder.TakeHits())
	}
}

func (p *place) describe(now time.Time) status.VM {
	p.mu.Lock()
	defer p.mu.Unlock()
	vm := p.vm
	if vm.State == status.Working && now.Sub(p.progress) > quietAfter {
		if vm.State, vm.Since = status.Idle, p.progress; p.unfinished > 0 {
			vm.State = status.Silent
		}
	}
	return vm
}

func (p *place) addEndings(to map[string]uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ending, n := range p.endings {
		if n > 0 {
			to[job.Ending(ending).String()] += n
		}
	}
}

func (p *place) addCalls(to map[string]*tally) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for desc, t := range p.calls {
		to[desc.Name] = cmp.Or(to[desc.Name], &tally{})
		to[desc.Name].merge(t)
	}
}

type client struct {
	*place
	inner job.Client
}

func (c client) Up(f job.Features) {
	c.change(status.Working)
	c.inner.Up(f)
}

func (c client) Next() *job.Job {
	j := c.inner.Next()
	if j != nil {
		c.locked(func(now time.Time) {
			if c.unfinished++; c.unfinished == 1 {
				c.progress = now
			}
		})
	}
	return j
}

func (c client) Deliver(r *job.Result) {
	c.locked(func(now time.Time) {
		c.unfinished--
		c.endings[r.Ending]++
		if r.Ending == job.Lost || r.Ending == job.Invalid {
			return
		}
		c.vm.Programs++
		c.progress = now
		c.countCalls(r)
		if c.watch.census != nil {
			c.countBlocks(r, now)
		}
	})
	c.inner.Deliver(r)
}

func (p *place) countCalls(r *job.Result) {
	for i := range r.Calls {
		desc := r.Job.Prog.Calls[i].Desc
		t := p.calls[desc]
		if t == nil {
			t = &tally{}
			p.calls[desc] = t
		}
		t.add(&r.Calls[i])
	}
}

func (p *place) countBlocks(r *job.Result, now time.Time) {
	p.recorder.Begin()
	for i, input := range r.Job.Inputs() {
		p.recorder.Record(r.Calls[i].Trace, func(cover.Signal, cover.Block) bool { return false })
		p.recorder.Credit(p.watch.census, input)
	}
	if now.Sub(p.flushed) > flushEvery {
		p.flush(now)
	}
}

func (c client) Down(o *job.Outage) {
	why, culprit := status.Reason{Text: finding.Excuse(o)}, ""
	if f, crashed := finding.FromOutage(o); crashed {
		why = status.Reason{Text: f.Title, Finding: f.ID}
	} else if o.Cause == job.Planned {
		why = status.Reason{Text: "planned, for a clean kernel", Planned: true}
	}
	if i := o.Culprit(); i >= 0 && !why.Planned {
		culprit = o.Running.Prog.Calls[i].Desc.Name
	}
	c.locked(func(now time.Time) {
		// Time without work was not lost to the restart.
		if c.unfinished == 0 && o.Cause == job.Planned {
			c.progress = now
		}
		c.vm.State, c.vm.Since, c.vm.Restarts = status.Booting, now, c.vm.Restarts+1
		c.vm.Last, c.vm.LastAt, c.culprit, c.isDown = why, now, culprit, true
	})
	c.inner.Down(o)
}
