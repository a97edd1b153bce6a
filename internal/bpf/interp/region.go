package interp

import (
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

type sort uint8

// The order is that of the inputs for their addresses.
const (
	stackFrame sort = iota
	contextFields
	packetData
	ringRecord
	givenMemory
	mapValue
	mapItself
)

func (s sort) String() string {
	return [...]string{"the stack", "the context", "the packet", "a record", "the memory", "a map's value", "a map"}[s]
}

type region struct {
	sort sort
	key  rules.Key
	base uint64
	// The offsets from low up to high are inside.
	low, high int64
	gone      bool
	locked    bool
	of        *isa.Map
	// scene is what the Scene puts there, from offset 0. If zeroed, the rest is 0.
	scene  []byte
	zeroed bool
	bytes  map[int64]octet
}

// An octet that is not settled is an input when it is next read, and content is then what the Scene says.
type octet struct {
	content fact
	settled bool
	written bool
	// If it is a part of a pointer, then that, and which part.
	pointer *Word
	part    int
}

func (c *cpu) newRegion(s sort, size int64) *region {
	return &region{sort: s, key: c.here(rules.Address, int(s)), high: size, bytes: map[int64]octet{}}
}

func (r *region) pointer(offset uint64) Word { return Word{offset, r, true} }

func (r *region) octet(offset int64) octet {
	o, touched := r.bytes[offset]
	switch {
	case touched:
	case offset >= 0 && offset < int64(len(r.scene)):
		o.content = is(uint64(r.scene[offset]))
		o.settled = r.sort == givenMemory || r.of != nil && r.of.Frozen != ""
	default:
		o.content.known = r.zeroed
	}
	return o
}

// forget makes all of a region an input again.
func (r *region) forget() {
	clear(r.bytes)
	if r.sort != givenMemory {
		r.scene, r.zeroed = nil, false
	}
}

// reach stops the run unless so many bytes may be used.
func (c *cpu) reach(at Word, size uint64, reading, writing bool) {
	r, offset := at.in, int64(at.n)
	switch {
	case r == nil:
		c.broke(rules.Pointer, "the address is the number %#x", at.n)
	case r.gone:
		c.broke(rules.Live, "it uses %s after its end", r.sort)
	case r.sort == mapItself && !writing && !c.guarded():
		c.unknown("a read of the kernel's struct bpf_map")
	case offset < r.low || offset > r.high || size > uint64(r.high-offset):
		low, high := r.low, r.high
		if r.sort == stackFrame {
			offset, low, high = offset-high, -high, 0
		}
		c.broke(rules.Bounds, "%d bytes at offset %d are outside %s, which is from %d to %d", size, offset, r.sort, low, high)
	case r.sort != mapValue:
	case writing && r.of.ReadOnly:
		c.broke(rules.Permitted, "the map is read-only")
	case reading && r.of.WriteOnly:
		c.broke(rules.Permitted, "the map is write-only")
	case r.of.HasLock && offset < int64(r.of.Lock)+isa.LockSize && offset+int64(size) > int64(r.of.Lock):
		c.broke(rules.Permitted, "the bytes overlap a spin lock")
	}
}

// vet stops the run if bytes of the stack may not be read as numbers.
func (c *cpu) vet(at Word, size uint64) {
	if at.in.sort != stackFrame || !c.guarded() {
		return
	}
	for offset := int64(at.n); offset < int64(at.n+size); offset++ {
		switch o := at.in.octet(offset); {
		case !o.written:
			c.broke(rules.Initialised, "the byte at fp%+d has not been written", offset-rules.StackSize)
		case o.pointer != nil:
			c.broke(rules.Secret, "the byte at fp%+d is part of a pointer", offset-rules.StackSize)
		}
	}
}

func (c *cpu) read(at Word, size int) Word {
	r, offset := at.in, int64(at.n)
	var octets [8]octet
	parts, open, scene := 0, false, is(0)
	for n := range size {
		o := r.octet(offset + int64(n))
		if octets[n] = o; o.pointer != nil && o.pointer == octets[0].pointer && o.part == n {
			parts++
		}
		if !o.settled {
			open, scene = true, fact{scene.value | o.content.value<<(8*n), scene.known && o.content.known}
		}
	}
	if parts == 8 {
		return *octets[0].pointer
	}
	c.vet(at, uint64(size))
	var drawn, value uint64
	if open {
		drawn = c.draw(c.here(rules.Memory, 0), 8*size, scene)
	}
	for n, o := range octets[:size] {
		b := o.content.value
		switch {
		case o.pointer != nil:
			b = c.bits(*o.pointer) >> (8 * o.part) & 0xff
		case !o.settled:
			if b = drawn >> (8 * n) & 0xff; r.sort != mapValue {
				r.bytes[offset+int64(n)] = octet{content: is(b), settled: true, written: true}
			}
		}
		value |= b << (8 * n)
	}
	return number(value)
}

func (c *cpu) write(at Word, size int, w Word) {
	var pointer *Word
	value := w.n
	if w.in != nil && at.in.sort == stackFrame {
		pointer = &w
	} else {
		value = c.bits(w)
	}
	for n := range size {
		at.in.bytes[int64(at.n)+int64(n)] = octet{is(value >> (8 * n) & 0xff), at.in.sort != mapValue, true, pointer, n}
	}
}

// overwrite is a helper's write. The Scene says that it is content, unless that is nil.
func overwrite(at Word, size uint64, content []byte) {
	if at.in.sort != stackFrame {
		at.in.forget()
		return
	}
	for n := range size {
		o := octet{written: true}
		if content != nil {
			o.content = is(uint64(content[n]))
		}
		at.in.bytes[int64(at.n+n)] = o
	}
}
