package spec

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

type kind uint8

const (
	// Only a stack can hold pointers, and has unwritten bytes.
	stack kind = iota
	// These start with any content, and keep what is written.
	context
	packet
	record
	private
	// A map's value may be changed by others at any time, so each load gives a new input.
	shared
	// A map itself has no bytes.
	handle
)

type object struct {
	kind    kind
	address rules.Key
	// Its bytes are at the offsets from -before to size. Only a packet has any before 0: its metadata.
	before, size *term.Term
	dead         bool
	of           *isa.Map
	// content is what it starts with, if that is known.
	content string
	known   []span
	cells   []cell
}

// A span is what some bytes were last seen to hold.
type span struct {
	offset *term.Term
	size   int
	bits   *term.Term
}

// A cell is a byte of a stack: byte n of a value, or else any number if it has been written at all.
type cell struct {
	of      *value
	n       uint8
	written bool
}

type element struct {
	*object
	index *term.Term
}

func (o *object) at(offset *term.Term) value { return value{offset, o} }

func (m *machine) newObject(k kind, size *term.Term) *object {
	return &object{kind: k, address: m.key(rules.Address, int(k)), before: m.Const(0), size: size}
}

func (m *machine) newPacket() { m.packet = m.newObject(packet, m.input(rules.Length, 16)) }

func (m *machine) handle(index int32) *object {
	if m.handles[index] == nil {
		m.handles[index] = m.newObject(handle, m.Const(0))
		m.handles[index].of = &m.Maps[index]
	}
	return m.handles[index]
}

func (m *machine) newValue(of *isa.Map) *object {
	o := m.newObject(shared, m.Int(int(of.Value)))
	o.of, o.content = of, of.Frozen
	return o
}

// element returns the same object for the same index of an array.
func (m *machine) element(of *isa.Map, index *term.Term) *object {
	for _, e := range m.elements {
		if e.of == of && m.holds(m.Equal(e.index, index)) {
			return e.object
		}
	}
	o := m.newValue(of)
	m.elements = append(m.elements, element{o, index})
	return o
}

// fetch returns what some bytes hold, in little-endian order.
func (m *machine) fetch(at value, size int) value {
	o := at.object
	if o.kind == stack {
		return m.fill(m.cells(at, size))
	}
	bytes := make([]*term.Term, size)
	var whole *term.Term
	if o.content != "" {
		offset := m.path.Decide(at.bits)
		for n := range bytes {
			bytes[n] = m.Int(int(o.content[offset+uint64(n)]))
		}
		whole = m.Join(bytes)
	} else {
		whole = m.Low(m.input(rules.Memory, 64), 8*size)
	}
	candidates := []*term.Term{whole}
	for n := range bytes {
		bytes[n] = m.Byte(whole, n)
		for _, s := range o.known {
			into := m.Op(term.Sub, 64, m.Plus(at.bits, n), s.offset)
			if overlaps := m.Op(term.ULt, 64, into, m.Int(s.size)); !overlaps.Is(0) {
				bytes[n] = m.Ite(overlaps, m.Low(m.Op(term.LShr, 64, s.bits, m.Op(term.Shl, 64, into, m.Int(3))), 8), bytes[n])
				candidates = append(candidates, s.bits)
			}
		}
	}
	loaded := m.join(bytes, candidates[len(candidates)-1])
	o.remember(at.bits, size, loaded)
	return value{bits: loaded}
}

// join is Join, but spares the solver the bytes if they are just the lowest of one term.
func (m *machine) join(bytes []*term.Term, likely *term.Term) *term.Term {
	for n, b := range bytes {
		if b != m.Byte(likely, n) {
			return m.Join(bytes)
		}
	}
	return m.Low(likely, 8*len(bytes))
}

func (o *object) remember(offset *term.Term, size int, bits *term.Term) {
	if o.kind != shared {
		o.known = slices.DeleteFunc(o.known, func(s span) bool { return s.offset == offset && s.size <= size })
		o.known = append(o.known, span{offset, size, bits})
	}
}

// cells takes a path for each offset that a place on the stack can have.
func (m *machine) cells(at value, size int) []cell {
	if at.object.cells == nil {
		at.object.cells = make([]cell, rules.StackSize)
	}
	return at.object.cells[m.path.Decide(at.bits):][:size]
}

func (m *machine) spill(at value, size int, v value) {
	cells := m.cells(at, size)
	for n := range cells {
		cells[n] = cell{&v, uint8(n), true}
	}
}

// fill gives a pointer back only if it is read whole. A part of one is a part of its address.
func (m *machine) fill(cells []cell) value {
	whole := len(cells) == 8 && cells[0].of != nil
	for n, c := range cells {
		whole = whole && c == cell{cells[0].of, uint8(n), true}
	}
	if whole {
		return *cells[0].of
	}
	m.expose(cells)
	bytes := make([]*term.Term, len(cells))
	var source *term.Term
	for n, c := range cells {
		if c.of == nil {
			c = cell{&value{bits: m.input(rules.Memory, 64)}, uint8(n), true}
			cells[n] = c
		}
		source = m.number(*c.of)
		bytes[n] = m.Byte(source, int(c.n))
	}
	return value{bits: m.join(bytes, source)}
}

// expose has the rules of data for bytes of the stack that are read as numbers.
func (m *machine) expose(cells []cell) {
	for _, c := range cells {
		switch {
		case !c.written:
			m.protect(rules.Initialised)
		case c.of != nil && c.of.object != nil:
			m.protect(rules.Secret)
		}
	}
}

// scramble is a helper's write. Outside the stack it forgets the whole object.
func (m *machine) scramble(at value, size *term.Term) {
	if at.object.kind != stack {
		at.object.known = nil
		return
	}
	cells := m.cells(at, int(m.path.Decide(size)))
	for n := range cells {
		cells[n] = cell{written: true}
	}
}
