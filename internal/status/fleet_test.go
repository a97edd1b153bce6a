package status

import (
	"strings"
	"testing"
	"time"
)

func TestAFleetAddsUpItsNodesAcrossRestarts(t *testing.T) {
	var f Fleet
	hear := func(node, build string, started time.Time, seconds float64, programs uint64, at time.Duration) {
		s := &Status{Search: "fuzz", BuildID: build, FreeBytes: 1 << 40, VMs: make([]VM, len(node)), Link: &Link{Node: node, Connected: true}}
		s.Started, s.Time, s.Figures = started, started.Add(time.Hour), Figures{Seconds: seconds, Programs: programs, Blocks: int(programs)}
		s.Restarts = []Restart{{Reason: Reason{Text: "crash"}, Count: 1, Share: 0.1}}
		f.Hear(s, noon.Add(at))
	}
	hear("a", "1", noon, 100, 1000, 0)
	hear("a", "1", noon, 105, 1050, 0)
	hear("a", "1", noon, 100, 1000, 0) // late
	hear("bb", "2", noon, 5, 7, 0)
	hear("bb", "2", noon.Add(time.Minute), 2, 4, time.Minute)
	var s Status
	if f.Describe(&s, noon.Add(time.Minute)); s.Programs != 54 || s.BuildID != "2" || s.Blocks != 4 || s.Nodes[0].Speed != 10 || s.Restarts[0].Count != 2 || s.Restarts[0].Share > 0.11 {
		t.Errorf("got %+v", s)
	}
	s.Time, s.FreeBytes = noon.Add(2*time.Minute), 1<<40
	f.Describe(&s, s.Time)
	if got := Advise(&s, nil, s.Time); len(got) != 1 || !strings.Contains(got[0].Text, "1 node has a problem, of 2. On a: It has said nothing for 2 min") {
		t.Errorf("got %+v", got)
	}
	if f.Describe(&s, noon.Add(48*time.Hour)); len(s.Nodes) > 0 {
		t.Errorf("got %+v", s.Nodes)
	}
}
