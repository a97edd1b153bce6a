package csource

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A call is a program's call with what has to be known before any of it is written.
type call struct {
	*prog.Call
	// passed are the arguments that the kernel takes.
	passed []prog.Arg
	places map[prog.Arg]prog.Place
	images map[*prog.Pointer][]byte
	// inside has the pointers in each pointee.
	inside map[*prog.Pointer][]*prog.Pointer
	// These are in the order that the executor meets them.
	pointers, vmas []*prog.Pointer
	resources      []*prog.Res
	lengths        []*prog.Int
	// overlaps is set if two of its pointees share bytes.
	overlaps bool
}

func survey(pc *prog.Call) (*call, error) {
	if err := wire.CanRun(pc.Desc); err != nil {
		return nil, err
	}
	pc, err := withPieces(pc)
	if err != nil {
		return nil, err
	}
	images, err := wire.Pointees(pc)
	if err != nil {
		return nil, err
	}
	c := &call{
		Call: pc, passed: passed(pc), images: images,
		places: map[prog.Arg]prog.Place{}, inside: map[*prog.Pointer][]*prog.Pointer{},
	}
	pc.Walk(func(a prog.Arg, at prog.Place) bool {
		if slices.Contains(pc.Args[len(c.passed):], a) {
			return false
		}
		c.places[a] = at
		switch a := a.(type) {
		case *prog.Pointer:
			if a.Elem != nil {
				c.pointers, c.inside[at.Base] = append(c.pointers, a), append(c.inside[at.Base], a)
			} else if !a.Special {
				c.vmas = append(c.vmas, a)
			}
		case *prog.Res:
			c.resources = append(c.resources, a)
		case *prog.Int:
			if _, ok := a.Of.(*syzlang.Len); ok {
				c.lengths = append(c.lengths, a)
			}
		}
		return true
	})
	var end uint64
	for _, ptr := range slices.SortedFunc(slices.Values(c.pointers), func(a, b *prog.Pointer) int { return cmp.Compare(a.Addr, b.Addr) }) {
		if size := ptr.Elem.Size(); size > 0 {
			c.overlaps, end = c.overlaps || ptr.Addr < end, max(end, ptr.Addr+size)
		}
	}
	return c, nil
}

// withPieces returns a call whose disk images are plain bytes, in the form that the executor is sent.
func withPieces(c *prog.Call) (*prog.Call, error) {
	if !slices.ContainsFunc(c.Args, func(a prog.Arg) bool { return wire.ImageOf(c, a) != nil }) {
		return c, nil
	}
	c = c.Clone()
	for _, a := range c.Args {
		if d := wire.ImageOf(c, a); d != nil {
			pieces, err := wire.Pieces(d.Bytes)
			if err != nil {
				return nil, err
			}
			*d = prog.Data{Of: &syzlang.Buffer{Shape: d.Of.Shape}, Bytes: pieces}
		}
	}
	c.Pack()
	return c, nil
}

// isOverlaid reports whether a lies in the output half of an out_overlay, which has no members in C.
func (c *call) isOverlaid(a prog.Arg) bool {
	for at := c.places[a]; at.Base != nil && at.Parent != prog.Arg(at.Base); a, at = at.Parent, c.places[at.Parent] {
		if t, ok := at.Parent.Type().(*syzlang.Struct); ok && t.Overlay > 0 &&
			slices.Contains(at.Parent.(*prog.Group).Elems[t.Overlay:], a) {
			return true
		}
	}
	return false
}

// isPatched reports whether a variable goes into memory by a statement, not by an initializer.
func (c *call) isPatched(res *prog.Res) bool {
	return c.places[res].Base != nil && (c.overlaps || res.Of.Format > syzlang.BigEndian || c.isOverlaid(res))
}

// nameOf returns the name of the field or argument that a is, or is in.
func (c *call) nameOf(a prog.Arg) string {
	for {
		at := c.places[a]
		if _, option := at.Parent.(*prog.Union); at.Field != nil && !option {
			return at.Field.Name
		}
		a = at.Parent
	}
}

// needsAddresses reports whether variables cannot stand for the calls' pointees.
func needsAddresses(calls []*call) bool {
	var vmas []*prog.Pointer
	for _, c := range calls {
		vmas = append(vmas, c.vmas...)
	}
	return slices.ContainsFunc(calls, func(c *call) bool {
		return c.overlaps || slices.ContainsFunc(c.pointers, func(ptr *prog.Pointer) bool {
			return c.isOverlaid(ptr) || c.isOverwritten(ptr) || slices.ContainsFunc(vmas, func(vma *prog.Pointer) bool {
				return vma.Addr < ptr.Addr+ptr.Elem.Size() && ptr.Addr < vma.Addr+vma.Span
			})
		})
	})
}

// isOverwritten reports whether another field spoils the pointer's address.
func (c *call) isOverwritten(ptr *prog.Pointer) bool {
	at := c.places[ptr]
	return at.Base != nil && binary.LittleEndian.Uint64(c.images[at.Base][at.Offset:]) != ptr.Address()
}

// overruns reports whether a length tells the kernel to go past the end of a pointee.
func (c *call) overruns() bool {
	right := c.Clone()
	right.FixLengths()
	i, over := 0, false
	right.Walk(func(a prog.Arg, _ prog.Place) bool {
		if n, ok := a.(*prog.Int); ok && i < len(c.lengths) && n.Of == c.lengths[i].Of {
			over, i = over || c.lengths[i].Value() > n.Value(), i+1
		}
		return true
	})
	return over && len(c.pointers) > 0
}
