package race

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/pair"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/syzlang"
)

func empty() *queue {
	return new(newQueue(func(p pair.Pair) string { return fmt.Sprint(p.Family()) }, func(string) bool { return false }))
}

func pairOf(site job.Site, stack uint32) pair.Pair {
	return pair.Pair{First: pair.End{Spot: job.Spot{Site: site, Stack: stack}}, Second: pair.End{Spot: job.Spot{Site: 1000, Call: 1}}}
}

func never(int) bool { return false }

func TestOnlyWhatIsNewIsQueued(t *testing.T) {
	q, r := empty(), rand.New(rand.NewPCG(1, 1))
	for stack := range uint32(2 * maxStacks) {
		if n := q.offer(r, &task{}, []pair.Pair{pairOf(1, stack), pairOf(1, 0)}); n.isNew != (stack < maxStacks) || len(n.families) != 1 {
			t.Fatalf("stack %d: %+v", stack, n)
		}
	}
	if q.pending != maxStacks || !q.tasks[0].candidates[0].NewFamily || q.tasks[1].candidates[0].NewFamily {
		t.Fatalf("%d are pending", q.pending)
	}
	q.families[pairOf(1, 0).Family()].Confirmed = true
	if q.take(r) != nil || q.pending != 0 {
		t.Errorf("a confirmed family is scheduled, or %d of it are left", q.pending)
	}
}

func TestBackOffFollowsItsFormula(t *testing.T) {
	const trials = 4000
	r := rand.New(rand.NewPCG(1, 1))
	for failures, want := range map[int]float64{0: 0, 1: 0.7125, 3: 0.83125, 100: 0.9} {
		// Beside a family that has failed once, so that the task as a whole is put off too.
		one, other := &family{Failures: failures}, &family{Failures: 1}
		skipped := 0.0
		for range trials {
			if _, later := empty().backOff(r, []candidate{{family: one}, {family: other}}); len(later) > 0 && later[0].family == one {
				skipped++
			}
		}
		if math.Abs(skipped/trials-want) > 0.03 {
			t.Errorf("after %d failures, %.3f are skipped, not %.3f", failures, skipped/trials, want)
		}
	}
}

func TestUntriedPairsGoFirstUnlessBackOffIsOff(t *testing.T) {
	for noBackOff, want := range map[bool]job.Site{false: 2, true: 1} {
		q, r := empty(), rand.New(rand.NewPCG(1, 1))
		q.offer(r, &task{}, []pair.Pair{pairOf(1, 0)})
		q.offer(r, &task{}, []pair.Pair{pairOf(2, 0)})
		q.noBackOff, q.tasks[0].candidates[0].family.Failures = noBackOff, 2
		if got := q.take(r).candidates[0].First.Site; got != want {
			t.Errorf("without back-off: %t: site %d is first", noBackOff, got)
		}
	}
}

func TestASiteThatKeepsFailingGoesLast(t *testing.T) {
	q, r := empty(), rand.New(rand.NewPCG(1, 1))
	var pairs []pair.Pair
	for site := range job.Site(40) {
		pairs = append(pairs, pairOf(site, 0))
	}
	pairs[39].Second.Site = 2000
	q.offer(r, &task{}, pairs)
	first := q.take(r)
	q.finish(first, never)
	if next := q.take(r); len(first.candidates) > 10 || next.candidates[0].Second.Site != 2000 {
		t.Errorf("after %d candidates came %+v", len(first.candidates), next.candidates[0])
	}
}

func TestTheQueueKeepsCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, r := empty(), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 1))
		for range 60 {
			q.offer(r, &task{}, []pair.Pair{pairOf(job.Site(r.IntN(9)), r.Uint32N(4)), pairOf(job.Site(r.IntN(9)), r.Uint32N(4))})
			take := []func() *task{func() *task { return q.take(r) }, q.takeSecondChance}[r.IntN(3)/2]
			if taken := take(); taken != nil {
				taken.candidates[0].family.Confirmed = r.IntN(9) == 0
				q.finish(taken, func(int) bool { return r.IntN(2) == 0 })
			}
		}
		held, byFamily := 0, 0
		for _, one := range q.tasks {
			held += len(one.candidates)
		}
		for _, f := range q.families {
			byFamily += f.pending
		}
		if held != q.pending || byFamily != held || q.produced-q.consumed != held || len(q.running) > 0 {
			t.Fatalf("%d are held, and it counts %d, %d and %d", held, q.pending, byFamily, q.produced-q.consumed)
		}
	})
}

func TestWaitingForHistoryHoldsNothingBack(t *testing.T) {
	q, r := empty(), rand.New(rand.NewPCG(1, 1))
	always := func(int) bool { return true }
	for site := range job.Site(maxTasks) {
		q.offer(r, &task{}, []pair.Pair{pairOf(site, 0)})
		q.finish(q.take(r), always)
	}
	if q.pending != 0 || q.isCrowded() || len(q.secondChances) != maxSecondChances {
		t.Fatalf("%d are pending, and %d wait", q.pending, len(q.secondChances))
	}
	waiting, attempts := q.secondChances[0].candidates[0], 0
	for range 500 {
		q.offer(r, &task{}, []pair.Pair{waiting.Pair})
		if taken := q.take(r); taken != nil {
			attempts++
			q.finish(taken, always)
		}
	}
	chances := 0
	for taken := q.takeSecondChance(); taken != nil; taken = q.takeSecondChance() {
		if q.finish(taken, never); taken.candidates[0].family == waiting.family {
			chances++
		}
	}
	if attempts == 0 || chances != 1 {
		t.Errorf("a pair that waits got %d attempts in other groups, and %d second chances", attempts, chances)
	}
}

func TestAFullQueueRefusesAndForgets(t *testing.T) {
	q, r := empty(), rand.New(rand.NewPCG(1, 1))
	for site := range job.Site(maxTasks + 1) {
		q.offer(r, &task{}, []pair.Pair{pairOf(site, 0)})
	}
	q.finish(q.take(r), never)
	if n := q.offer(r, &task{}, []pair.Pair{pairOf(maxTasks, 0)}); q.refused != 1 || !n.isNew || q.pending != maxTasks {
		t.Errorf("%d are refused and %d pending", q.refused, q.pending)
	}
}

func TestTheThresholdFollowsTheQueue(t *testing.T) {
	for name, c := range map[string]struct {
		produced, consumed, pending int
		once, atLast                time.Duration
	}{
		"swamped":   {500, 10, 5000, 1250 * time.Microsecond, minThreshold},
		"empty":     {500, 500, 0, 2975 * time.Microsecond, maxThreshold},
		"draining":  {10, 500, 100, 2975 * time.Microsecond, maxThreshold},
		"recovered": {10, 50, 5000, firstThreshold, firstThreshold},
		"filling":   {500, 400, 100, firstThreshold, firstThreshold},
	} {
		th := threshold{Gap: firstThreshold}
		th.adjust(c.produced, c.consumed, c.pending)
		once := th.Gap
		for range 50 {
			th.adjust(c.produced, c.consumed, c.pending)
		}
		if once != c.once || th.Gap != c.atLast {
			t.Errorf("%s: %v, and at last %v", name, once, th.Gap)
		}
	}
}

func campaignOf(d *syzlang.Target, name string) *Campaign {
	return &Campaign{queue: *empty(), cfg: Config{Descriptions: d, Subjects: []*breed.Subject{{Target: &target.Target{Name: name}, Sequences: 2}}}}
}

// The fixture is the first format of the queue, which every later release is to read.
func TestTheStoredQueueOpensWhole(t *testing.T) {
	d, err := syzlang.Load(descriptions.Source())
	if err != nil {
		t.Fatal(err)
	}
	stored, err := os.ReadFile("testdata/queue.json")
	if err != nil {
		t.Fatal(err)
	}
	var want savedQueue
	if err := json.Unmarshal(stored, &want); err != nil {
		t.Fatal(err)
	}
	// A campaign of another target runs none of it, and loses none.
	for name, waiting := range map[string]int{"pipe": 1, "tty": 0} {
		c := campaignOf(d, name)
		if err := c.restore(stored); err != nil || len(c.queue.secondChances) != waiting {
			t.Fatalf("%d wait for their history: %v", len(c.queue.secondChances), err)
		}
		c.queue.takeSecondChance()
		got, err := c.save()
		if err != nil || string(got)+"\n" != string(stored) {
			t.Errorf("%v\n%s", err, got)
		}
	}
	for _, damage := range []func(*savedTask){
		func(s *savedTask) { s.Group = 9 }, func(s *savedTask) { s.History = []int{-1} },
		func(s *savedTask) { s.Timeline.Order = []int{7} }, func(s *savedTask) { s.Timeline.Order = nil },
	} {
		damaged, one := want, want.Tasks[0]
		damage(&one)
		damaged.Tasks = []savedTask{one}
		text, _ := json.Marshal(damaged)
		if err := campaignOf(d, "pipe").restore(text); !errors.Is(err, errDamagedQueue) {
			t.Errorf("got %v for %s", err, text)
		}
	}
}
