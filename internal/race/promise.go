package race

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
)

// A record counts the families of one site, or of one pair of functions, by how their first attempt went.
type record struct{ met, failed float64 }

// rate is about the chance that another of its families meets. A site that fills in a new object has hundreds of
// pairs and none is a race, while one that takes no lock races with nearly all.
func (r *record) rate() float64 {
	const hope = 0.3
	// One that has never been tried may be a new bug, where another pair of a known one is seldom news.
	if r.met+r.failed == 0 {
		return 1
	}
	return (r.met + hope) / (r.met + r.failed + 1 + hope)
}

func recordOf[K comparable](records map[K]*record, key K) *record {
	if records[key] == nil {
		records[key] = &record{}
	}
	return records[key]
}

// enrol joins a family to its records. One that is restored brings its past.
func (q *queue) enrol(f *family) {
	f.records = []*record{recordOf(q.bySite, f.Sites[0]), recordOf(q.bySite, f.Sites[1]), recordOf(q.byTitle, f.title)}
	f.score(min(f.Failures, 1), f.Confirmed)
}

func (f *family) score(failures int, met bool) {
	for _, r := range f.records {
		if r.failed += float64(failures); met {
			r.met++
		}
	}
}

func (f *family) confirm() {
	f.Confirmed = true
	f.score(0, true)
}

func (f *family) fail() {
	if f.Failures++; f.Failures == 1 {
		f.score(1, false)
	}
}

// promise is highest for a pair like those that have met, of two calls, in functions that have no finding.
func (q *queue) promise(c candidate) float64 {
	// What a kernel thread does is mostly ordered after the call that asked for it.
	const knownTitle, kernelThread = 0.1, 0.4
	f := c.family
	if f.Confirmed || f.records == nil {
		return 0
	}
	promise := (1 - f.skipChance()) * math.Sqrt(f.records[0].rate()*f.records[1].rate())
	if q.found(f.title) {
		promise *= knownTitle
	} else {
		promise /= 1 + f.records[2].failed/2
	}
	if min(c.First.Call, c.Second.Call) == job.NoCall {
		promise *= kernelThread
	}
	return promise
}

// thrift is 1 for a group of the usual length, and less for a slow one.
func thrift(elapsed time.Duration) float64 {
	const usual = 4 * time.Millisecond
	return float64(usual) / float64(max(elapsed, usual))
}

func (q *queue) bestPromise(t *task) (best float64) {
	for _, c := range t.candidates {
		best = max(best, q.promise(c))
	}
	return best
}

// priority is the best promise for the time that an attempt takes.
func (q *queue) priority(t *task) float64 {
	best := q.bestPromise(t)
	if best == 0 {
		return 1 // to be rid of it
	}
	return thrift(t.elapsed) * best / float64(1+t.deferrals)
}

// isRich reports whether the candidates that were taken last were likely to be news.
func (q *queue) isRich() bool { return q.outlook > 0.15 }

// split takes off a few candidates that are nearly as good as any. What comes of them tells what the rest are worth.
func (q *queue) split(all []candidate) (best, rest []candidate) {
	const few = 8
	if q.noBackOff {
		return all, nil
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(q.promise(b), q.promise(a)) })
	if len(all) > 0 {
		q.outlook += (q.promise(all[0]) - q.outlook) / 8
	}
	for _, c := range all {
		// Those with no promise go too, to be dropped.
		if promise := q.promise(c); promise == 0 || len(best) < few && promise >= q.promise(all[0])/3 {
			best = append(best, c)
		} else {
			rest = append(rest, c)
		}
	}
	return best, rest
}
