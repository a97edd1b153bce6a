package mutate

import "github.com/quern-fuzz/quern/syzlang"

// survey learns from the types of the enabled calls.
type survey struct {
	// lost are the resources that only calls which are not enabled make.
	lost map[*syzlang.Resource]bool
	seen map[syzlang.Type]facts
	// options has those that can be filled in, for each union that has others too.
	options map[*syzlang.Union][]int
}

// facts say what a value that the kernel reads has in it.
type facts struct{ needsLost, hasFilename bool }

func newSurvey(target *syzlang.Target, enabled []*syzlang.Call) *survey {
	s := &survey{lost: map[*syzlang.Resource]bool{}, seen: map[syzlang.Type]facts{}, options: map[*syzlang.Union][]int{}}
	for i, calls := range [][]*syzlang.Call{target.Calls, enabled} {
		for _, c := range calls {
			for _, r := range c.Makes {
				for ; r != nil; r = r.Parent {
					s.lost[r] = i == 0
				}
			}
		}
	}
	return s
}

func (s *survey) of(t syzlang.Type) (f facts) {
	if known, ok := s.seen[t]; ok {
		return known
	}
	s.seen[t] = f // a type that leads back to itself adds nothing
	switch t := t.(type) {
	case *syzlang.ResourceRef:
		f.needsLost = s.lost[t.Resource]
	case *syzlang.Buffer:
		f.hasFilename = t.Kind == syzlang.Filename
	case *syzlang.Ptr:
		if t.Dir != syzlang.Out {
			f = s.of(t.Elem)
		}
	case *syzlang.Array:
		f.needsLost = s.of(t.Elem).needsLost && t.MinLen > 0
	case *syzlang.Struct:
		for _, field := range t.Fields {
			if field.DirIn(syzlang.In) != syzlang.Out {
				f.needsLost = s.of(field.Type).needsLost || f.needsLost
			}
		}
	case *syzlang.Union:
		var usable []int
		for i, field := range t.Fields {
			if !s.of(field.Type).needsLost {
				usable = append(usable, i)
			}
		}
		if f.needsLost = len(usable) == 0; !f.needsLost && len(usable) < len(t.Fields) {
			s.options[t] = usable
		}
	}
	f.needsLost = f.needsLost && !t.Info().Optional
	s.seen[t] = f
	return f
}

// anyOption picks one of a union's options, but not one that needs a resource which nothing enabled makes.
func (b *builder) anyOption(t *syzlang.Union) int {
	if usable, ok := b.options[t]; ok {
		return pick(b.dice, usable)
	}
	return b.IntN(len(t.Fields))
}
