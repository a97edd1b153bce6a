package mutate

import (
	"math"

	"github.com/quern-fuzz/quern/syzlang"
)

// survey learns from the types of the enabled calls.
type survey struct {
	// lost are the resources that only calls which are not enabled make.
	lost  map[*syzlang.Resource]bool
	types map[syzlang.Type]*facts
}

// facts say what a value that the kernel reads has in it.
type facts struct {
	needsLost, hasFilename bool
	// variety is about how many values there are that the kernel may treat differently, added up over all the parts.
	variety float64
	flags   *flagSet
	// choices has one for each option of a union, or value of flags or of a string.
	choices []choice
	// usable are the indices of those that can be filled in.
	usable []int
}

// What counts as much variety as an int32 has is changed as often as before there were priorities.
const (
	usualVariety = 8
	// Recursive types, and those that share large parts, would count without end.
	maxVariety = 4096
)

func newSurvey(target *syzlang.Target, enabled []*syzlang.Call) *survey {
	s := &survey{lost: map[*syzlang.Resource]bool{}, types: map[syzlang.Type]*facts{}}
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

func (s *survey) of(t syzlang.Type) facts {
	if known := s.types[t]; known != nil {
		return *known
	}
	entry := &facts{}
	s.types[t] = entry // a type that leads back to itself adds nothing
	var f facts
	switch t := t.(type) {
	case *syzlang.Int:
		// 5 for a byte and 10 for an int64: beyond the edges, more bits are mostly more of the same.
		if f.variety = 2*math.Log2(float64(t.Bits)) - 1; t.Bits < 3 {
			f.variety = float64(t.Mask() + 1)
		}
		if t.Ranged {
			f.variety = min(f.variety, 1+math.Log2(float64((t.Max-t.Min)/t.Step)+1))
		}
	case *syzlang.Flags:
		f.flags, f.variety = classify(t), float64(len(t.Values)+1)
		f.choose(len(t.Values))
	case *syzlang.Proc:
		f.variety = 2
	case *syzlang.Len:
		f.variety = 1
	case *syzlang.Vma:
		f.variety = usualVariety / 2
	case *syzlang.ResourceRef:
		f.needsLost, f.variety = s.lost[t.Resource], 2
	case *syzlang.Buffer:
		switch f.hasFilename = t.Kind == syzlang.Filename; {
		case len(t.Values) > 0:
			f.variety = float64(len(t.Values) - 1)
			f.choose(len(t.Values))
		case t.Varlen || t.Size > 0:
			f.variety = usualVariety
		}
	case *syzlang.Ptr:
		if t.Dir != syzlang.Out {
			elem := s.of(t.Elem)
			f = facts{needsLost: elem.needsLost, hasFilename: elem.hasFilename, variety: elem.variety}
		}
	case *syzlang.Array:
		elem := s.of(t.Elem)
		f.needsLost, f.variety = elem.needsLost && t.MinLen > 0, 2+elem.variety
	case *syzlang.Struct:
		for _, field := range t.Fields {
			if field.DirIn(syzlang.In) != syzlang.Out {
				member := s.of(field.Type)
				f.needsLost, f.variety = f.needsLost || member.needsLost, f.variety+member.variety
			}
		}
	case *syzlang.Union:
		f = s.ofUnion(t)
	}
	f.needsLost, f.variety = f.needsLost && !t.Info().Optional, min(f.variety, maxVariety)
	*entry = f
	return f
}

// choose makes room for n choices that are all alike.
func (f *facts) choose(n int) {
	f.choices, f.usable = make([]choice, n), make([]int, n)
	for i := range n {
		f.choices[i].variety, f.usable[i] = 1, i
	}
}

func (s *survey) ofUnion(t *syzlang.Union) (f facts) {
	f.choose(len(t.Fields))
	var usable []int
	for i, field := range t.Fields {
		option := s.of(field.Type)
		if f.choices[i].variety = 1 + option.variety; !option.needsLost {
			usable, f.variety = append(usable, i), f.variety+1+option.variety
		}
	}
	if f.needsLost = len(usable) == 0; !f.needsLost {
		f.usable = usable
	}
	return f
}

// anyOption picks one of a union's options, but not one that needs a resource which nothing enabled makes.
func (b *builder) anyOption(t *syzlang.Union) int {
	if f := b.types[t]; f != nil {
		return b.among(f, f.usable)
	}
	return b.IntN(len(t.Fields))
}
