package status

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
)

// Link is a node's connection to a cluster.
type Link struct {
	Campaign string `json:"campaign"`
	Node     string `json:"node"`
	Role     string `json:"role,omitempty"`
	// Connected has been so since Since.
	Connected bool      `json:"connected"`
	Since     time.Time `json:"since"`
	// Sent and Received count the inputs and the messages about findings.
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
	// Behind are the messages of the log that it has yet to read.
	Behind uint64 `json:"behind"`
	// Given and Taken count the jobs of the work queues.
	Given uint64 `json:"jobs_given"`
	Taken uint64 `json:"jobs_taken"`
	// Skipped counts messages by what was wrong with them.
	Skipped map[string]uint64 `json:"skipped"`
}

// Node is one campaign of a fleet, as a hub knows it.
type Node struct {
	Name    string    `json:"name"`
	Role    string    `json:"role,omitempty"`
	State   State     `json:"state"`
	Heard   time.Time `json:"heard"`
	Release string    `json:"release"`
	BuildID string    `json:"build_id"`
	VMs     int       `json:"vms"`
	// Speed is in programs a second, lately.
	Speed float64 `json:"speed"`
	Figures
	// Problem is the first of its own.
	Problem string `json:"problem,omitempty"`
}

func (a *adviser) onFleet(now time.Time) {
	if l := a.Link; l != nil && a.State(now) == Running {
		if since := a.Time.Sub(l.Since); !l.Connected && since > 6*Every {
			a.add(true, fmt.Sprintf("The cluster has been out of reach for %s. This node goes on alone, and catches up when it is back.", Lasting(since)))
		}
		var skips []string
		for _, why := range slices.Sorted(maps.Keys(l.Skipped)) {
			skips = append(skips, fmt.Sprintf("%d %s", l.Skipped[why], why))
		}
		if len(skips) > 0 {
			a.add(false, "Messages were skipped: "+strings.Join(skips, ", ")+".")
		}
	}
	troubled := slices.DeleteFunc(slices.Clone(a.Nodes), func(n Node) bool { return n.Problem == "" })
	if len(troubled) > 0 {
		a.add(true, fmt.Sprintf("%s a problem, of %d. On %s: %s", english.Plural(len(troubled), "node has", "nodes have"), len(a.Nodes), troubled[0].Name, troubled[0].Problem))
	}
}

// A node that has said nothing for this long is no longer listed.
const forgetAfter = 24 * time.Hour

// Fleet adds up the statuses of one search on many nodes. Its counters start when it does. The zero value is empty.
type Fleet struct {
	nodes           map[string]*member
	programs, calls uint64
}

type member struct {
	// Its Time is when it was heard, since the nodes' clocks may differ.
	*Status
	problem string
	speed   float64
}

// IsPlausible is false if adding it to others could give what is no number.
func (s *Status) IsPlausible() bool {
	const aeon = 1e15
	sum := math.Abs(s.Seconds)
	for _, u := range s.Uses {
		sum += math.Abs(u.Seconds)
	}
	for _, r := range s.Restarts {
		sum += math.Abs(r.Seconds) + math.Abs(r.Share)
	}
	return sum < aeon
}

// Hear takes a status that has a Link.
func (f *Fleet) Hear(s *Status, now time.Time) {
	if f.nodes == nil {
		f.nodes = map[string]*member{}
	}
	m := &member{Status: s}
	if advice := Advise(s, nil, s.Time); len(advice) > 0 && advice[0].Grave {
		m.problem = advice[0].Text
	}
	var before Figures
	if old := f.nodes[s.Link.Node]; old == nil {
		before = s.Figures
	} else if old.Started.Equal(s.Started) {
		before, m.speed = old.Figures, old.speed
	}
	if s.Programs < before.Programs || s.Calls < before.Calls {
		return // it was overtaken
	}
	// One without VMs judges programs that another has counted.
	if len(s.VMs) > 0 {
		f.programs, f.calls = f.programs+s.Programs-before.Programs, f.calls+s.Calls-before.Calls
	}
	if s.Seconds >= before.Seconds+1 {
		m.speed = float64(s.Programs-before.Programs) / (s.Seconds - before.Seconds)
	}
	s.Time, f.nodes[s.Link.Node] = now, m
}

// Describe fills in all but the times, the corpus and the findings. The kernel is the one that most VMs run.
func (f *Fleet) Describe(s *Status, now time.Time) {
	maps.DeleteFunc(f.nodes, func(_ string, m *member) bool { return now.Sub(m.Time) > forgetAfter })
	s.Programs, s.Calls, s.Blocks, s.Queued, s.Nodes = f.programs, f.calls, 0, 0, []Node{}
	weights, uses, restarts, vms := map[string]int{}, map[string]Use{}, map[Reason]Restart{}, 0
	for _, name := range slices.Sorted(maps.Keys(f.nodes)) {
		m := f.nodes[name]
		n := Node{Name: name, Role: m.Link.Role, State: m.State(now), Heard: m.Time, Release: m.Release, BuildID: m.BuildID, VMs: len(m.VMs), Figures: m.Figures}
		switch n.State {
		case Running:
			n.Speed, n.Problem, s.Queued, vms = m.speed, m.problem, s.Queued+m.Queued, vms+n.VMs
			weights[n.BuildID] += n.VMs
		case Failed:
			n.Problem = m.problem
		case Lost:
			n.Problem = "It has said nothing for " + Lasting(now.Sub(m.Time)) + "."
		}
		if s.Nodes = append(s.Nodes, n); weights[n.BuildID] > weights[s.BuildID] || s.BuildID == "" {
			s.BuildID, s.Release = n.BuildID, n.Release
		}
		m.addTo(uses, restarts, n.State == Running)
	}
	for _, n := range s.Nodes {
		if n.BuildID == s.BuildID {
			s.Blocks = max(s.Blocks, n.Blocks)
		}
	}
	slices.SortStableFunc(s.Nodes, func(a, b Node) int { return min(len(b.Problem), 1) - min(len(a.Problem), 1) })
	s.Uses = slices.SortedFunc(maps.Values(uses), func(a, b Use) int { return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.Name, b.Name)) })
	s.Restarts = slices.SortedFunc(maps.Values(restarts), func(a, b Restart) int { return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.Text, b.Text)) })
	for i := range s.Restarts {
		s.Restarts[i].Share /= float64(max(vms, 1))
	}
}

// addTo weighs the shares by its VMs.
func (m *member) addTo(uses map[string]Use, restarts map[Reason]Restart, runs bool) {
	for _, u := range m.Uses {
		sum := uses[u.Name]
		uses[u.Name] = Use{u.Name, sum.Seconds + u.Seconds, sum.Programs + u.Programs, sum.Kept + u.Kept, sum.Blocks + u.Blocks}
	}
	for _, r := range m.Restarts {
		sum := restarts[r.Reason]
		if runs {
			sum.Share += r.Share * float64(len(m.VMs))
		}
		restarts[r.Reason] = Restart{r.Reason, sum.Count + r.Count, sum.Seconds + r.Seconds, sum.Share, cmp.Or(sum.Call, r.Call)}
	}
}
