package race

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/store"
)

// Parcel is the candidates of one run, for another node with the same kernel and targets.
type Parcel struct {
	Group    string        `json:"group"`
	History  []string      `json:"history"`
	Timeline pair.Timeline `json:"timeline"`
	Pairs    []pair.Pair   `json:"pairs"`
	Elapsed  time.Duration `json:"elapsed"`
}

// Fleet is the other nodes of a campaign.
type Fleet interface {
	Connected() bool
	// Give reports whether the shared queue has taken a parcel.
	Give(context.Context, *Parcel) bool
	// Take returns nil if that is empty. A parcel comes again unless done is called.
	Take() (p *Parcel, done func())
	Reject(error)
	// Claim reports whether this node is to reproduce a finding, until it releases it.
	Claim(id string) bool
	Release(id string)
}

// role is the one stage that this node runs, if any. It runs both while it is cut off.
func (c *Campaign) role() Feature {
	if c.cfg.Fleet == nil || !c.cfg.Fleet.Connected() {
		return ""
	}
	return c.cfg.Role
}

// trade moves candidates between this node's queue and the shared one.
func (c *Campaign) trade(ctx context.Context, ready chan struct{}) {
	select {
	case <-ready:
	case <-ctx.Done():
	}
	for r := rand.New(rand.NewPCG(c.cfg.Seed, 1<<32)); ctx.Err() == nil; {
		traded := false
		if c.role() == Inputs {
			traded = c.give(ctx, r)
		} else if !c.cfg.Off[Scheduling] && !c.cfg.Off[Decoupling] {
			traded = c.fetch(r)
		}
		if !traded {
			time.Sleep(4 * idleNap)
		}
	}
}

func (c *Campaign) give(ctx context.Context, r *rand.Rand) bool {
	c.mu.Lock()
	t := c.queue.take(r)
	c.mu.Unlock()
	if t == nil {
		return false
	}
	p := &Parcel{Group: lab.GroupText(t.group), History: t.history, Timeline: t.timeline, Elapsed: t.elapsed}
	for _, one := range t.candidates {
		p.Pairs = append(p.Pairs, one.Pair)
	}
	given := c.cfg.Fleet.Give(ctx, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	// It counts as a failure here, so that the same pair is given ever more rarely.
	if given {
		c.queue.finish(t, func(int) bool { return false })
	} else {
		c.queue.putBack(t)
	}
	return given
}

// fetch keeps enough for the best to be chosen from. A node that makes inputs itself fetches only when it has run out.
func (c *Campaign) fetch(r *rand.Rand) bool {
	c.mu.Lock()
	wants := c.queue.pending < hungry || c.cfg.Role == Scheduling && len(c.queue.tasks) < maxTasks/4
	c.mu.Unlock()
	if !wants {
		return false
	}
	p, done := c.cfg.Fleet.Take()
	if p == nil {
		return false
	}
	group, err := lab.ParseGroup(c.cfg.Descriptions, p.Group)
	if err == nil && (!c.canRun(group) || slices.ContainsFunc(p.Pairs, func(one pair.Pair) bool { return !one.Fits(group, p.Timeline) })) {
		err = errors.New("its pairs or its target do not fit its group")
	}
	if err != nil {
		c.cfg.Fleet.Reject(err)
		done()
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Pairs that are known are passed over, so a parcel may come twice.
	c.queue.offer(r, &task{group: group, timeline: p.Timeline, history: p.History, elapsed: p.Elapsed}, p.Pairs)
	c.unsettled = append(c.unsettled, done)
	return true
}

// Offer takes a stored group of another node, at any time.
func (c *Campaign) Offer(in store.Travelling) {
	if group, err := lab.ParseGroup(c.cfg.Descriptions, string(in.Text)); err == nil && c.canRun(group) && c.cfg.Role != Scheduling && !c.cfg.Off[Inputs] {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.arrived = append(c.arrived, group)
	}
}

// Learn takes note of a stored finding that another node may have changed, or left unfinished.
func (c *Campaign) Learn(f store.Finding) {
	k, err := c.knownOf(f)
	c.mu.Lock()
	defer c.mu.Unlock()
	// If the store cannot be read, the campaign will say so.
	if old := c.races[f.Title]; err == nil && k != nil && (old == nil || !old.busy) {
		c.races[f.Title] = k
	}
}
