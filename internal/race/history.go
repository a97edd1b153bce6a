package race

import "slices"

// maxSecondChances bounds the tasks that wait for their history, which come far faster than they are run.
const maxSecondChances = 256

// addSecondChance keeps a task whose pairs did not come back, to run after its history. Its candidates are not pending:
// the wait is long, and must keep neither their families nor any other from being tried in other groups.
func (q *queue) addSecondChance(t *task) {
	for _, c := range t.candidates {
		c.family.awaitsHistory = true
	}
	t.needsHistory, q.secondChances = true, append(q.secondChances, t)
}

// takeSecondChance returns the best of them, or nil. Its history is the cost, so none of its candidates is put off.
func (q *queue) takeSecondChance() *task {
	for len(q.secondChances) > 0 {
		t := q.removeSecondChance(q.rankSecondChances(+1))
		if t.candidates = slices.DeleteFunc(t.candidates, func(c candidate) bool { return c.family.Confirmed }); len(t.candidates) > 0 {
			q.running = append(q.running, t)
			return t
		}
	}
	return nil
}

// rankSecondChances returns the index of the best for +1, and of the worst for -1. Without back-off, that is the oldest.
func (q *queue) rankSecondChances(sign float64) (index int) {
	if q.noBackOff {
		return 0
	}
	most := sign * q.bestPromise(q.secondChances[0])
	for i, t := range q.secondChances {
		if promise := sign * q.bestPromise(t); promise > most {
			index, most = i, promise
		}
	}
	return index
}

func (q *queue) removeSecondChance(i int) *task {
	t := q.secondChances[i]
	for _, c := range t.candidates {
		c.family.awaitsHistory = false
	}
	q.secondChances = slices.Delete(q.secondChances, i, i+1)
	return t
}
