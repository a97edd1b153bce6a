package cluster

import (
	"testing"
)

func TestEachJobGoesToOneNodeOfItsQueue(t *testing.T) {
	s := newSite(t, ServerOptions{})
	var queues []*Queue[int]
	for _, key := range []string{"one", "one", "one", "other"} {
		m := s.newMember(key, "", kernel)
		queues = append(queues, NewQueue[int](m.Node, "jobs", key))
		m.run(t)
	}
	giver := queues[0]
	must(giver.node.js.Publish(t.Context(), giver.node.subject("work", giver.name), []byte("no job")))
	given := 0
	for giver.Give(t.Context(), &given) {
		given++
	}
	if given != maxJobs-1 || giver.GiveTo(t.Context(), "log.>", &given) {
		t.Fatalf("it took %d jobs", given)
	}
	taken, total := map[int]int{}, 0
	await(t, "every job", func() bool {
		for _, q := range queues[1:] {
			for job, done := q.Take(); job != nil; job, done = q.Take() {
				taken[*job], total = taken[*job]+1, total+1
				done()
			}
		}
		return len(taken) == given
	})
	one, two := queues[1].node.Link(), queues[2].node.Link()
	if total != given || one.Taken == 0 || two.Taken == 0 || queues[3].node.Link().Taken > 0 || one.Skipped[string(malformed)]+two.Skipped[string(malformed)] != 1 {
		t.Errorf("%d of %d, by %+v and %+v", total, given, one, two)
	}
	await(t, "room", func() bool { return giver.Give(t.Context(), &given) })
}
