package pair

import (
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
)

// A hold nearly always ends because the peer has come, has finished, or wants the holder's lock. Else it lasts
// this multiple of the gap, or a part of that if no other access is made.
const (
	gapMultiple      = 400
	minHold, maxHold = 15 * time.Millisecond, 40 * time.Millisecond
	// Grace is the time that a kernel thread, or a call that is woken, has after the sequences.
	Grace = 2 * time.Millisecond
)

// Schedules returns the ways in which a group may make a pair meet, the likeliest first.
//
// In each, the calls before the pair run one at a time, in the order in which they were seen to. One access is then
// held, and only now does the other's call start. So the schedule does not depend on how fast anything runs.
func Schedules(group *job.Job, t Timeline, p Pair) []*job.Job {
	s := scheduler{group: group, Timeline: t, limit: min(max(gapMultiple*p.Gap, minHold), maxHold)}
	s.gated(p.First, p.Second, false)
	// A free that is held makes nothing unsafe.
	if !p.IsFree() {
		s.gated(p.Second, p.First, true)
	}
	s.gated(p.First, p.Second, true)
	if s.isLoose(p.First) || s.isLoose(p.Second) {
		if s.ungated(p.First, p.Second); !p.IsFree() {
			s.ungated(p.Second, p.First)
		}
	}
	return s.made
}

type scheduler struct {
	Timeline
	group *job.Job
	limit time.Duration
	made  []*job.Job
}

// isLoose reports whether an access may have come when its sequence had gone on.
func (s *scheduler) isLoose(e End) bool { return e.Call == job.NoCall || s.Blocked.Has(e.Call) }

// cause returns the peer's call. For a kernel thread, that is the last of another sequence to start before it.
func (s *scheduler) cause(holder, peer End) int {
	if peer.Call != job.NoCall {
		return peer.Call
	}
	for _, call := range slices.Backward(s.Order[:peer.Started]) {
		if s.group.SequenceOf(call) != s.group.SequenceOf(holder.Call) {
			return call
		}
	}
	return job.NoCall
}

// gated holds the peer's sequence back: where it was at the holder's access, or, if early, just before the peer's call.
func (s *scheduler) gated(holder, peer End, early bool) {
	cause := s.cause(holder, peer)
	if cause == job.NoCall {
		return
	}
	own, theirs := s.group.SequenceOf(holder.Call), s.group.SequenceOf(cause)
	gate, _ := s.group.Span(theirs)
	var chain []int
	for i, call := range s.Order {
		switch sequence := s.group.SequenceOf(call); {
		case sequence == own && call >= holder.Call, sequence == theirs && call >= cause:
		case sequence == theirs && (early || i < holder.Started):
			chain, gate = append(chain, call), call+1
		case i < holder.Started:
			chain = append(chain, call)
		}
	}
	if early {
		gate = cause
	}
	if holder.Call != job.NoCall {
		chain = append(chain, holder.Call)
	}
	s.add(holder, peer, chain, gate)
}

// ungated repeats the order of the calls up to the holder's access, and leaves the rest to the kernel.
func (s *scheduler) ungated(holder, peer End) {
	chain := slices.Clone(s.Order[:holder.Started])
	if !s.isLoose(holder) {
		chain = append(slices.DeleteFunc(chain, func(call int) bool { return call == holder.Call }), holder.Call)
	}
	s.add(holder, peer, chain, job.NoCall)
}

func (s *scheduler) add(holder, peer End, chain []int, gate int) {
	j := *s.group
	j.Schedule, j.Race = nil, &job.Plan{Mode: job.PeerFirst, Hold: holder.Spot, Peer: job.Spot{Site: peer.Site, Call: peer.Call}, Gate: gate, Limit: s.limit}
	if s.isLoose(holder) || s.isLoose(peer) {
		j.Race.Grace = Grace
	}
	for i := 1; i < len(chain); i++ {
		if j.SequenceOf(chain[i-1]) != j.SequenceOf(chain[i]) {
			j.Schedule = append(j.Schedule, job.Order{First: chain[i-1], Second: chain[i]})
		}
	}
	if !slices.ContainsFunc(s.made, func(o *job.Job) bool { return *o.Race == *j.Race && slices.Equal(o.Schedule, j.Schedule) }) {
		s.made = append(s.made, &j)
	}
}
