package campaign

import (
	"math/rand/v2"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A mutant may outgrow a job now and then. When all do, the descriptions are at fault.
const maxInvalid = 200

// client feeds one VM. What it does for every PC touches nothing that is shared.
type client struct {
	*Campaign
	vm       int
	rand     *rand.Rand
	features job.Features
	recorder cover.Recorder
	flushed  time.Time
	// A VM that hangs stops asking for jobs long before it goes down.
	lastAsked, wentDown time.Time
	tickets             map[*job.Job]ticket
	// invalid counts the jobs in a row that could not be run.
	invalid int
}

func (c *Campaign) connect(vm int) job.Client {
	cl := &client{Campaign: c, vm: vm, rand: rand.New(rand.NewPCG(c.Seed, uint64(vm))), flushed: c.Now(), tickets: map[*job.Job]ticket{}}
	cl.recorder.Kind = c.Signal
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients = append(c.clients, cl)
	return cl
}

func (c *client) Up(features job.Features) {
	if c.features = features; !c.wentDown.IsZero() {
		c.known.cameBack(c.Now().Sub(c.wentDown))
	}
}

func (c *client) Down(o *job.Outage) {
	c.wentDown = c.Now()
	c.down(o, c.wentDown.Sub(c.lastAsked))
}

func (c *client) Next() *job.Job {
	if c.lastAsked = c.Now(); c.vm < int(c.borrowed.Load()) {
		return nil
	}
	j, t := c.scheduler.next(c.rand, c.features)
	if j == nil {
		return nil
	}
	if j.Origin == "" {
		j.Origin = t.lane.name
	}
	c.tickets[j] = t
	return j
}

func (c *client) Deliver(r *job.Result) {
	t := c.tickets[r.Job]
	delete(c.tickets, r.Job)
	if r.Ending == job.Invalid {
		c.scheduler.refund(t)
		if c.invalid++; c.invalid == maxInvalid {
			c.ledger.Fail(userinput.Errorf("%d programs in a row could not be run; the last: %w", maxInvalid, r.Err))
		}
	} else {
		c.invalid = 0
		if t.counted {
			c.count(t.lane, r)
		}
		c.scheduler.settle(t, r)
	}
	if r.Job.Done != nil {
		r.Job.Done(r)
	}
}

func (c *client) count(from *lane, r *job.Result) {
	judged := r.Job.Tail
	if from.judged {
		judged = len(r.Calls)
	}
	if !ranWell(r) {
		judged = 0
	}
	defer c.stats.counting(c.Now(), c.Now)
	c.record(r, judged)
	now := c.Now()
	c.ledger.Ran(1, made(r))
	c.stats.ran(r, from.explores, now)
	if now.Sub(c.flushed) > checkpointEvery/3 {
		c.flushed = now
		c.flushHits()
	}
}

// ranWell is false for a program that hung or died, which would do so again as a seed.
func ranWell(r *job.Result) bool { return r.Ending == job.Clean || r.Ending == job.Retired }

// record counts the result's hits and inputs, and makes a candidate of each call with new signal among so many last ones.
func (c *client) record(r *job.Result, last int) {
	var judged bool
	var opening, detour []cover.Signal
	var leadsTo map[cover.Signal]cover.Block
	see := func(s cover.Signal, to cover.Block) bool {
		state := c.signals.see(s, judged)
		switch {
		case state != unseen || !judged:
		case c.corpus.reaches(to):
			detour = append(detour, s)
		case leadsTo == nil:
			opening, leadsTo = append(opening, s), map[cover.Signal]cover.Block{s: to}
		default:
			opening, leadsTo[s] = append(opening, s), to
		}
		return state != settled
	}
	var openings []*candidate
	c.recorder.Begin()
	for i, input := range r.Job.Inputs() {
		judged = i >= len(r.Calls)-last
		r.Calls[i].Rarest = c.recorder.Record(r.Calls[i].Trace, see)
		c.recorder.Credit(c.census, input)
		if len(opening) > 0 {
			r.Calls[i].NewBlocks = c.signals.sight(leadsTo)
			openings = append(openings, candidateOf(r, i, opening, leadsTo))
		}
		if len(detour) > 0 {
			c.propose(c.detours, candidateOf(r, i, detour, nil))
		}
		opening, detour, leadsTo = nil, nil, nil
	}
	if c.has(Batch) && c.has(Minimize) && len(openings) > 0 {
		next := c.inBulk(r, openings)
		c.weigh(next, c.sliceOf(next))
		c.propose(c.batches, next)
		return
	}
	if c.has(Bulk) && len(openings) >= minBulkCalls && c.backlog.size() >= busyBacklog {
		openings = []*candidate{c.inBulk(r, openings)}
	}
	for _, next := range openings {
		c.propose(c.backlog, next)
	}
}

func candidateOf(r *job.Result, call int, signal []cover.Signal, leadsTo map[cover.Signal]cover.Block) *candidate {
	return &candidate{
		prog: r.Job.Prog, origin: originOf(r.Job), outcomes: r.Outcomes(), call: call, signal: cover.NewSet(signal), leadsTo: leadsTo, cost: costOf(r),
		blocked: r.Calls[call].Status.Has(job.Blocked), failed: r.Calls[call].Errno != 0,
	}
}

// originOf names what made a job's new calls.
func originOf(j *job.Job) string {
	if j.Tail > 0 {
		return string(Tail)
	}
	return j.Origin
}

func (c *Campaign) propose(to *backlog, next *candidate) {
	if dropped := to.push(next); dropped != nil {
		c.signals.release(dropped.signal, false)
	}
}

func (c *client) flushHits() { c.census.AddHits(c.recorder.TakeHits()) }
