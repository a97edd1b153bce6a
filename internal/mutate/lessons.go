package mutate

import (
	"maps"
	"slices"
)

// Lessons are the part of what an engine has learned that the corpus does not tell, by name.
type Lessons struct {
	Mutators map[string]Record     `json:"mutators"`
	Calls    map[string]CallLesson `json:"calls"`
}

// CallLesson is what is known of one call.
type CallLesson struct {
	Paid   Record `json:"paid"`
	Worked Record `json:"worked"`
	// Influences has the calls that minimization has shown it to depend on, and how surely.
	Influences map[string]float64 `json:"influences,omitempty"`
}

// Lessons returns what has been learned so far.
func (e *Engine) Lessons() Lessons {
	l := Lessons{Mutators: map[string]Record{}, Calls: map[string]CallLesson{}}
	for _, m := range Mutators() {
		l.Mutators[m.String()] = e.mutators[m].get()
	}
	e.chain.mu.RLock()
	defer e.chain.mu.RUnlock()
	for _, c := range e.target.Calls {
		lesson := CallLesson{e.records[c.ID].paid.get(), e.records[c.ID].worked.get(), map[string]float64{}}
		for _, from := range e.chain.influences[c.ID] {
			lesson.Influences[from.call.Name] = from.weight
		}
		if lesson.Worked.Expected > 0 || len(lesson.Influences) > 0 {
			l.Calls[c.Name] = lesson
		}
	}
	return l
}

// Recall takes lessons back, before the engine is used. It skips the names that it does not know.
func (e *Engine) Recall(l Lessons) {
	for _, m := range Mutators() {
		e.mutators[m].set(l.Mutators[m.String()])
	}
	for _, c := range e.target.Calls {
		lesson := l.Calls[c.Name]
		e.records[c.ID].paid.set(lesson.Paid)
		e.records[c.ID].worked.set(lesson.Worked)
		for _, name := range slices.Sorted(maps.Keys(lesson.Influences)) {
			if from := e.target.Call(name); from != nil {
				e.influence(from, c, lesson.Influences[name])
			}
		}
	}
}
