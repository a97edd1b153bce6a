package prog

import "slices"

// Clone returns a copy that shares nothing mutable with p. Variables keep their numbers.
func (p *Prog) Clone() *Prog {
	var n census
	for _, c := range p.Calls {
		n.addAll(c.Args)
	}
	s := n.allocate()
	calls := make([]Call, len(p.Calls))
	clone := &Prog{Target: p.Target, Calls: make([]*Call, len(calls)), Comments: slices.Clone(p.Comments)}
	for i, c := range p.Calls {
		calls[i] = *c
		calls[i].Args = s.cloneAll(c.Args)
		clone.Calls[i] = &calls[i]
	}
	return clone
}

// Clone returns a copy that shares nothing mutable with c. Variables keep their numbers.
func (c *Call) Clone() *Call {
	var n census
	n.addAll(c.Args)
	s := n.allocate()
	clone := *c
	clone.Args = s.cloneAll(c.Args)
	return &clone
}

// CloneArg returns a copy that shares nothing mutable with a. Variables keep their numbers.
func CloneArg(a Arg) Arg {
	var n census
	n.add(a)
	s := n.allocate()
	return s.clone(a)
}

// census counts what values are made of, so that a copy takes one allocation for each kind of part
// instead of one for each part.
type census struct {
	ints, resources, pointers, buffers, groups, unions int
	slots, bytes                                       int
}

func (n *census) values() int {
	return n.ints + n.resources + n.pointers + n.buffers + n.groups + n.unions
}

func (n *census) addAll(args []Arg) {
	n.slots += len(args)
	for _, a := range args {
		n.add(a)
	}
}

func (n *census) add(a Arg) {
	switch a := a.(type) {
	case *Int:
		n.ints++
	case *Res:
		n.resources++
	case *Pointer:
		n.pointers++
		n.add(a.Elem)
	case *Data:
		n.buffers++
		n.bytes += len(a.Bytes)
	case *Group:
		n.groups++
		n.addAll(a.Elems)
	case *Union:
		n.unions++
		n.add(a.Option)
	}
}

func (n *census) allocate() slabs {
	return slabs{
		ints:      make([]Int, n.ints),
		resources: make([]Res, n.resources),
		pointers:  make([]Pointer, n.pointers),
		buffers:   make([]Data, n.buffers),
		groups:    make([]Group, n.groups),
		unions:    make([]Union, n.unions),
		slots:     make([]Arg, n.slots),
		bytes:     make([]byte, n.bytes),
	}
}

// slabs hold the unused parts of a copy.
type slabs struct {
	ints      []Int
	resources []Res
	pointers  []Pointer
	buffers   []Data
	groups    []Group
	unions    []Union
	slots     []Arg
	bytes     []byte
}

func (s *slabs) cloneAll(args []Arg) []Arg {
	clones := carve(&s.slots, len(args))
	for i, a := range args {
		clones[i] = s.clone(a)
	}
	return clones
}

func (s *slabs) clone(a Arg) Arg {
	switch a := a.(type) {
	case *Int:
		return shallowCopy(&s.ints, a)
	case *Res:
		return shallowCopy(&s.resources, a)
	case *Pointer:
		p := shallowCopy(&s.pointers, a)
		p.Elem = s.clone(a.Elem)
		return p
	case *Data:
		d := shallowCopy(&s.buffers, a)
		d.Bytes = carve(&s.bytes, len(a.Bytes))
		copy(d.Bytes, a.Bytes)
		return d
	case *Group:
		g := shallowCopy(&s.groups, a)
		g.Elems = s.cloneAll(a.Elems)
		return g
	case *Union:
		u := shallowCopy(&s.unions, a)
		u.Option = s.clone(a.Option)
		return u
	}
	return nil
}

func shallowCopy[T Int | Res | Pointer | Data | Group | Union](slab *[]T, from *T) *T {
	to := &(*slab)[0]
	*to, *slab = *from, (*slab)[1:]
	return to
}

// carve takes n elements with no spare capacity, so that an append cannot reach their neighbours.
func carve[T any](slab *[]T, n int) []T {
	if n == 0 {
		return nil
	}
	part := (*slab)[:n:n]
	*slab = (*slab)[n:]
	return part
}
