package syzlang

import "slices"

// lack is a field that needs something that this architecture or kernel does not have.
type lack struct {
	site
	reason string
	// valueOnly is set if the field's type is known all the same, as that of a const is.
	valueOnly bool
}

// loss is what some lacks have done to a scope.
type loss struct {
	// reason is why the whole scope is lost.
	reason string
	// options are those that a union has lost, and unconditional counts the others that have no condition.
	options       map[int]bool
	unconditional int
}

// lacks notes that the field being built cannot exist.
func (c *compiler) lacks(reason string) {
	c.lacking = append(c.lacking, lack{site: c.site, reason: reason})
}

// spreadAbsence marks all that depends on a lacking field, and the part of it that has no known shape either.
func (c *compiler) spreadAbsence() {
	spread(slices.Clone(c.lacking), func(s *scope) *loss { return &s.absent })
	spread(slices.DeleteFunc(c.lacking, func(l lack) bool { return l.valueOnly }), func(s *scope) *loss { return &s.shapeless })
}

// spread follows lacks to their users. A union only loses that option, as long as another always fits.
func spread(lacking []lack, lossOf func(*scope) *loss) {
	for i := 0; i < len(lacking); i++ {
		l := lacking[i]
		lost := lossOf(l.scope)
		if lost.reason != "" || lost.dropOption(l.site) {
			continue
		}
		lost.reason = l.reason
		for _, user := range l.scope.users {
			lacking = append(lacking, lack{site: user, reason: l.reason})
		}
	}
}

// dropOption reports whether the site is an option that its union can go on without.
func (l *loss) dropOption(at site) bool {
	if _, isUnion := at.scope.typ.(*Union); !isUnion || at.field == wholeScope {
		return false
	}
	if l.options == nil {
		l.options = map[int]bool{}
		for _, f := range at.scope.fields {
			if f.Cond == nil {
				l.unconditional++
			}
		}
	}
	if !l.options[at.field] && at.scope.fields[at.field].Cond == nil {
		l.unconditional--
	}
	l.options[at.field] = true
	return l.unconditional > 0
}

// removeDropped takes the dropped options out of their unions.
func (c *compiler) removeDropped() {
	for _, s := range c.scopes {
		u, ok := s.typ.(*Union)
		if !ok || len(s.absent.options) == 0 {
			continue
		}
		u.Fields = s.shapeless.remaining(s.fields)
		// A union that is absent altogether is reached only through another's Whole.
		if present := s.absent.remaining(s.fields); s.absent.reason == "" && len(present) < len(u.Fields) {
			u.Whole = new(*u)
			u.Whole.Whole, u.Fields = u.Whole, present
		}
	}
}

func (l *loss) remaining(options []Field) (left []Field) {
	for i, f := range options {
		if !l.options[i] {
			left = append(left, f)
		}
	}
	return left
}
