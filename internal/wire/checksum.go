package wire

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A pseudo-header takes its addresses from the nearest struct that has fields with these names.
var addressFields = [][2]string{{"saddr", "daddr"}, {"src_ip", "dst_ip"}}

// checksummer knows where each value of one call lies.
type checksummer struct {
	*Encoded
	places map[prog.Arg]prog.Place
}

// fillChecksums computes a call's checksums, the last first, as an outer one may cover an inner.
// They do not cover the values of variables, which only the guest knows.
func (e *Encoded) fillChecksums(c *prog.Call) {
	s := checksummer{e, map[prog.Arg]prog.Place{}}
	var sums []*prog.Int
	c.Walk(func(a prog.Arg, at prog.Place) bool {
		s.places[a] = at
		if n, ok := a.(*prog.Int); ok && at.Base != nil && at.Dir != syzlang.Out {
			if _, ok := n.Of.(*syzlang.Csum); ok {
				sums = append(sums, n)
			}
		}
		return true
	})
	for _, n := range slices.Backward(sums) {
		t := n.Of.(*syzlang.Csum)
		covered := s.bytesOf(s.resolve(n, t.Path))
		total := onesSum(0, covered)
		if t.Pseudo {
			from, to := s.addresses(n)
			total = onesSum(onesSum(total+t.Protocol+uint64(len(covered)), from), to)
		}
		for total > 0xffff {
			total = total>>16 + total&0xffff
		}
		if dst := s.bytesOf(n); len(dst) >= 2 {
			binary.BigEndian.PutUint16(dst, ^uint16(total))
		}
	}
}

func onesSum(total uint64, data []byte) uint64 {
	for i, b := range data {
		total += uint64(b) << (8 * (1 - i%2))
	}
	return total
}

func (s checksummer) bytesOf(a prog.Arg) []byte {
	at, ok := s.places[a]
	if !ok {
		return nil
	}
	content := s.content(at.Base)
	end := min(at.Offset+a.Size(), uint64(len(content)))
	return content[min(at.Offset, end):end]
}

func fieldOf(a prog.Arg, name string) prog.Arg {
	if g, ok := a.(*prog.Group); ok {
		if t, ok := g.Of.(*syzlang.Struct); ok {
			if i := slices.IndexFunc(t.Fields, func(f syzlang.Field) bool { return f.Name == name }); i >= 0 {
				return g.Elems[i]
			}
		}
	}
	return nil
}

func (s checksummer) resolve(from prog.Arg, path syzlang.Path) prog.Arg {
	at := s.places[from].Parent
	if sibling := fieldOf(at, path[0]); sibling != nil {
		at = sibling
	} else if path[0] != syzlang.PathParent {
		for ; at != nil; at = s.places[at].Parent {
			if name, _, _ := strings.Cut(at.Type().Info().Name, "["); name == path[0] {
				break
			}
		}
	}
	for _, name := range path[1:] {
		if name == syzlang.PathParent {
			at = s.places[at].Parent
		} else {
			at = fieldOf(at, name)
		}
	}
	return at
}

// addresses finds the IP header: an enclosing struct, or a field of one.
func (s checksummer) addresses(from prog.Arg) (source, destination []byte) {
	for outer := s.places[from].Parent; outer != nil; outer = s.places[outer].Parent {
		g, ok := outer.(*prog.Group)
		if !ok {
			continue
		}
		for _, header := range append([]prog.Arg{g}, g.Elems...) {
			for _, names := range addressFields {
				if a, b := fieldOf(header, names[0]), fieldOf(header, names[1]); a != nil && b != nil {
					return s.bytesOf(a), s.bytesOf(b)
				}
			}
		}
	}
	return nil, nil
}
