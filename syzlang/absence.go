package syzlang

// lack is a field that needs something that this architecture or kernel does not have.
type lack struct {
	site
	reason string
}

// lacks notes that the field being built cannot exist.
func (c *compiler) lacks(reason string) { c.lacking = append(c.lacking, lack{c.site, reason}) }

// spreadAbsence marks all that depends on a lacking field. A union only loses that option, as long
// as another always fits.
func (c *compiler) spreadAbsence() {
	for i := 0; i < len(c.lacking); i++ {
		l := c.lacking[i]
		s := l.scope
		if s.absent != "" || s.dropOption(l.field) {
			continue
		}
		s.absent = l.reason
		for _, user := range s.users {
			c.lacking = append(c.lacking, lack{user, l.reason})
		}
	}
}

// dropOption reports whether s is a union that can go on without the given field.
func (s *scope) dropOption(field int) bool {
	if _, isUnion := s.typ.(*Union); !isUnion || field == wholeScope {
		return false
	}
	if s.dropped == nil {
		s.dropped = map[int]bool{}
		for _, f := range s.fields {
			if f.Cond == nil {
				s.unconditional++
			}
		}
	}
	if !s.dropped[field] && s.fields[field].Cond == nil {
		s.unconditional--
	}
	s.dropped[field] = true
	return s.unconditional > 0
}

// removeDropped takes the dropped options out of their unions.
func (c *compiler) removeDropped() {
	for _, s := range c.scopes {
		u, ok := s.typ.(*Union)
		if !ok || len(s.dropped) == 0 {
			continue
		}
		u.Fields = nil
		for i, f := range s.fields {
			if !s.dropped[i] {
				u.Fields = append(u.Fields, f)
			}
		}
	}
}
