package race

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race/pair"
)

const (
	// maxStacks is how many variants of a family are told apart.
	maxStacks = 20
	maxTasks  = 2048
	// A candidate that back-off has passed over this often is dropped.
	maxDeferrals = 2
	// Below this many candidates, pairs that have failed are tried again in other groups.
	hungry = 64
)

// A family is all that is known of two sites.
type family struct {
	Sites     pair.Family `json:"sites"`
	Stacks    [][2]uint32 `json:"stacks"`
	Failures  int         `json:"failures"`
	Confirmed bool        `json:"confirmed"`

	// title is empty if a site is outside the targets.
	title   string
	pending int
	// awaitsHistory is set while it has a second chance.
	awaitsHistory bool
	// records are those of its two sites, and of its title.
	records []*record
	// unfiled is set for one that has met and is not stored: not yet, or because it is suppressed.
	unfiled bool
}

// skipChance is zero until an attempt has failed.
func (f *family) skipChance() float64 {
	if f.Failures == 0 {
		return 0
	}
	failures := float64(f.Failures)
	return min(0.9, 0.95*(failures+0.5)/(failures+1))
}

type candidate struct {
	pair.Pair
	// NewFamily is set if it was the first of its family.
	NewFamily bool `json:"new_family"`
	Deferrals int  `json:"deferrals"`

	family *family
}

// A task is the candidates of one run.
type task struct {
	group      *job.Job
	timeline   pair.Timeline
	history    []string
	candidates []candidate
	// needsHistory is set once they have failed to come back without.
	needsHistory bool
	deferrals    int
	elapsed      time.Duration
}

// queue holds what is known of pairs, and those that wait to be scheduled. It does no I/O, and is not safe for concurrent use.
type queue struct {
	// title names a pair's finding, or returns "" for one that is of no interest. found tells whether there is one.
	title func(pair.Pair) string
	found func(title string) bool
	// With noBackOff, it is first in, first out.
	noBackOff bool

	families map[pair.Family]*family
	bySite   map[job.Site]*record
	byTitle  map[string]*record
	tasks    []*task
	// secondChances are the tasks that need their history.
	secondChances []*task
	// running are those that have been taken and not finished. They are saved with the others.
	running []*task
	// outlook is the promise of the best candidates lately.
	outlook float64
	// Counts of candidates.
	pending, produced, consumed, refused int
}

func newQueue(title func(pair.Pair) string, found func(string) bool) queue {
	return queue{outlook: 1, title: title, found: found, families: map[pair.Family]*family{}, bySite: map[job.Site]*record{}, byTitle: map[string]*record{}}
}

func (q *queue) isFull() bool { return len(q.tasks) >= maxTasks }

// isCrowded is set well before it is full, since attempts add pairs too.
func (q *queue) isCrowded() bool { return len(q.tasks) >= maxTasks*3/4 }

// novelty is what a run has added.
type novelty struct {
	isNew    bool
	families []*family
}

func (q *queue) familyOf(p pair.Pair) (f *family, isNew bool) {
	if f = q.families[p.Family()]; f == nil {
		f, isNew = &family{Sites: p.Family()}, true
		q.families[f.Sites] = f
	}
	if f.title == "" {
		if f.title = q.title(p); f.title != "" {
			q.enrol(f)
		}
	}
	return f, isNew
}

// offer takes the pairs of a run, and queues those that are worth an attempt as the candidates of t.
func (q *queue) offer(r *rand.Rand, t *task, pairs []pair.Pair) (n novelty) {
	for _, p := range pairs {
		f, newFamily := q.familyOf(p)
		if f.title == "" {
			continue
		}
		if !slices.Contains(n.families, f) {
			n.families = append(n.families, f)
		}
		stacks := p.Identity().Stacks
		newStack := len(f.Stacks) < maxStacks && !slices.Contains(f.Stacks, stacks)
		again := f.pending == 0 && q.pending < hungry && r.Float64()*float64(1+f.Failures*f.Failures) < 1-f.skipChance()
		switch {
		case f.Confirmed || !newStack && !again:
		case q.isFull():
			// It stays unknown, to be new again when there is room.
			q.refused++
			continue
		default:
			t.candidates = append(t.candidates, candidate{Pair: p, NewFamily: newFamily || len(f.Stacks) == 0, family: f})
			f.pending++
		}
		if newStack {
			f.Stacks, n.isNew = append(f.Stacks, stacks), true
		}
	}
	if len(t.candidates) > 0 {
		t.history = slices.Clone(t.history)
		q.tasks, q.pending, q.produced = append(q.tasks, t), q.pending+len(t.candidates), q.produced+len(t.candidates)
	}
	return n
}

// best returns the index of the next task, or -1.
func (q *queue) best(r *rand.Rand) int {
	// A sample is nearly as good as a search of all, at a fixed cost.
	const sample = 48
	if len(q.tasks) == 0 {
		return -1
	} else if q.noBackOff {
		return 0
	}
	best, most, start := -1, 0.0, r.IntN(len(q.tasks))
	for n := range min(len(q.tasks), sample) {
		i := (start + n) % len(q.tasks)
		if priority := q.priority(q.tasks[i]); priority > most {
			best, most = i, priority
		}
	}
	return best
}

// take returns a task with the candidates to try now, or nil. Those that back-off passes over stay queued.
func (q *queue) take(r *rand.Rand) *task {
	for i := q.best(r); i >= 0; i = q.best(r) {
		t := q.tasks[i]
		q.tasks = slices.Delete(q.tasks, i, i+1)
		later := *t
		best, rest := q.split(t.candidates)
		if t.candidates, later.candidates = q.backOff(r, best); len(t.candidates) == 0 && len(later.candidates) > 0 {
			later.deferrals++
		}
		if later.candidates = append(later.candidates, rest...); len(later.candidates) > 0 {
			q.tasks = append(q.tasks, &later)
		}
		if len(t.candidates) > 0 {
			q.running = append(q.running, t)
			return t
		}
	}
	return nil
}

// backOff drops the candidates that are not worth keeping, and splits the others.
func (q *queue) backOff(r *rand.Rand, all []candidate) (now, later []candidate) {
	// The whole task is put off by the chance that all its candidates share.
	putOff := 1.0
	for _, c := range all {
		if !c.family.Confirmed {
			putOff = min(putOff, c.family.skipChance())
		}
	}
	skipAll := r.Float64() < putOff
	for _, c := range all {
		isTaken := slices.ContainsFunc(now, func(o candidate) bool { return o.family == c.family })
		skip := !q.noBackOff && (skipAll || isTaken || r.Float64()*(1-putOff) < c.family.skipChance()-putOff)
		switch {
		case c.family.Confirmed || skip && c.Deferrals >= maxDeferrals:
			q.drop(c)
		case skip:
			c.Deferrals++
			later = append(later, c)
		default:
			now = append(now, c)
		}
	}
	return now, later
}

func (q *queue) drop(c candidate) {
	c.family.pending--
	q.pending--
	q.consumed++
}

// finish ends a task that was taken. The candidates in retry get a second chance.
func (q *queue) finish(t *task, retry func(i int) bool) {
	q.running = slices.DeleteFunc(q.running, func(o *task) bool { return o == t })
	again := task{group: t.group, timeline: t.timeline, history: t.history, elapsed: t.elapsed}
	for i, c := range t.candidates {
		if !t.needsHistory {
			q.drop(c)
		}
		if c.family.Confirmed {
			continue
		}
		if c.family.fail(); retry(i) && !c.family.awaitsHistory {
			again.candidates, c.family.awaitsHistory = append(again.candidates, c), true
		}
	}
	if len(again.candidates) == 0 {
		return
	}
	if q.addSecondChance(&again); len(q.secondChances) > maxSecondChances {
		q.removeSecondChance(q.rankSecondChances(-1))
	}
}

// putBack returns a task that was taken, as it is.
func (q *queue) putBack(t *task) {
	q.running, q.tasks = slices.DeleteFunc(q.running, func(o *task) bool { return o == t }), append(q.tasks, t)
}

// clear forgets the tasks, and keeps the families.
func (q *queue) clear() {
	for _, t := range q.tasks {
		for _, c := range t.candidates {
			q.drop(c)
		}
	}
	q.tasks = nil
}
