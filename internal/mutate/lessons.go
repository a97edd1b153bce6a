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
	maps.Copy(l.Calls, e.recalled)
	e.chain.mu.RLock()
	defer e.chain.mu.RUnlock()
	for _, c := range e.target.Calls {
		lesson := CallLesson{e.records[c.ID].paid.get(), e.records[c.ID].worked.get(), map[string]float64{}}
		for name, weight := range e.recalled[c.Name].Influences {
			if from := e.target.Call(name); from == nil || !e.about[from.ID].generated || !e.about[c.ID].generated {
				lesson.Influences[name] = weight
			}
		}
		for _, from := range e.chain.influences[c.ID] {
			lesson.Influences[from.call.Name] = from.weight
		}
		if lesson.Worked.Expected > 0 || len(lesson.Influences) > 0 {
			l.Calls[c.Name] = lesson
		}
	}
	return l
}

// Recall takes lessons back, before the engine is used. What it has no use for is handed on as it is.
func (e *Engine) Recall(l Lessons) {
	e.recalled = l.Calls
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
