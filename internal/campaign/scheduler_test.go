package campaign

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/mutate"
)

// spend runs jobs that take a fixed time for each lane, and returns how many each got.
func spend(s *scheduler, jobs int, takes map[string]time.Duration) map[string]float64 {
	got := map[string]float64{}
	for range jobs {
		j, t := s.next(nil, job.Features{})
		s.settle(t, &job.Result{Job: j, Elapsed: takes[t.lane.name]})
		got[t.lane.name]++
	}
	return got
}

func testLane(name string, share float64, explores bool, hasWork *bool) *lane {
	return &lane{name: name, share: share, explores: explores, capped: !explores, next: func(*rand.Rand, job.Features) *job.Job {
		if !*hasWork {
			return nil
		}
		return &job.Job{}
	}}
}

func TestLanesShareTime(t *testing.T) {
	always, sometimes := true, false
	s := &scheduler{lanes: []*lane{testLane("triage", 0.3, false, &sometimes)}}
	s.open([]*lane{testLane("quick", 0.5, true, &always), testLane("slow", 0.2, true, &always)}, nil)
	takes := map[string]time.Duration{"triage": 2 * time.Millisecond, "quick": time.Millisecond, "slow": 10 * time.Millisecond}

	got := spend(s, 10_000, takes)
	if ratio := got["quick"] / (10 * got["slow"]); math.Abs(ratio-2.5) > 0.1 {
		t.Errorf("the lanes' times are %.2f to 1, want 2.5", ratio)
	}
	// It has saved nothing up while it was idle.
	sometimes = true
	got = spend(s, 2000, takes)
	if ratio := 2 * got["triage"] / got["quick"]; math.Abs(ratio-0.6) > 0.1 {
		t.Errorf("triage had %.2f of the quick lane's time, want 0.6", ratio)
	}
	takes["triage"] = time.Microsecond
	got = spend(s, 100_000, takes)
	if all := float64(s.triaged) / float64(s.issued); got["triage"] == 0 || all > maxTriagePercent/100.0+0.001 {
		t.Errorf("triage had %.3f of the programs", all)
	}
}

func TestBacklogKeepsTheRichest(t *testing.T) {
	b, r := newBacklog(), rand.New(rand.NewPCG(1, 1))
	for _, size := range r.Perm(maxBacklog + 10) {
		if dropped := b.push(&candidate{signal: make(cover.Set[cover.Signal], size)}); dropped != nil && len(dropped.signal) >= 10 {
			t.Fatalf("dropped a candidate with %d signals", len(dropped.signal))
		}
	}
	b.push(&candidate{stored: []byte("first")})
	if c, _ := b.pop(t.Context()); c.stored == nil {
		t.Error("a stored input did not go first")
	}
	for want := maxBacklog + 9; want >= 10; want-- {
		if c, _ := b.pop(t.Context()); len(c.signal) != want {
			t.Fatalf("got %d signals, want %d", len(c.signal), want)
		}
	}
}

func TestTimeGoesToTheLaneThatPays(t *testing.T) {
	always := true
	open := func(records map[string]mutate.Record) *scheduler {
		lanes := []*lane{testLane("rich", 0.1, true, &always), testLane("poor", 0.3, true, &always), testLane("fixed", 0.1, true, &always)}
		lanes[0].adapts, lanes[0].judged, lanes[1].adapts, lanes[1].judged = true, true, true, true
		s := &scheduler{}
		s.open(lanes, records)
		return s
	}
	run := func(s *scheduler, jobs int) map[string]float64 {
		got := map[string]float64{}
		for range jobs {
			j, t := s.next(nil, job.Features{})
			r := &job.Result{Job: j, Elapsed: time.Millisecond, Calls: make([]job.Call, 1)}
			if t.lane.name == "rich" {
				r.Calls[0].NewBlocks = 1
			}
			s.settle(t, r)
			got[t.lane.name] += 1 / float64(jobs)
		}
		return got
	}
	first := open(nil)
	run(first, 3000)
	if got := run(open(first.records()), 100); got["rich"] < 0.4 || got["poor"] < 0.1 || math.Abs(got["fixed"]-0.2) > 0.02 {
		t.Errorf("the next campaign starts with the shares %v", got)
	}
}

func TestAQuotaGoesFirstAndNoFurther(t *testing.T) {
	always, sometimes := true, true
	first := testLane("first", 0, true, &sometimes)
	first.quota = func(float64) float64 { return 0.2 }
	s := &scheduler{}
	s.open([]*lane{testLane("rest", 0.01, true, &always), first}, nil)
	takes := map[string]time.Duration{"first": 2 * time.Millisecond, "rest": time.Millisecond}
	if got := spend(s, 9000, takes); math.Abs(got["first"]-1000) > 10 {
		t.Errorf("it ran %v jobs of 9000, and a fifth of the time is 1000", got["first"])
	}
	sometimes = false
	spend(s, 5000, takes)
	sometimes = true
	if atOnce, later := spend(s, 20, takes), spend(s, 900, takes); atOnce["first"] != 20 || later["first"] > 150 {
		t.Errorf("after a rest it ran %v of 20 jobs, and then %v of 900", atOnce["first"], later["first"])
	}
}
