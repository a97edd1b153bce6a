package interp

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

// Scene is what BPF_PROG_TEST_RUN gives a program, on a machine where nothing else happens.
type Scene struct {
	// Frame is the packet, from its Ethernet header on.
	Frame []byte
	// Context is the start of a struct __sk_buff, with only mark, priority and cb set. XDP has none.
	Context [68]byte
	// Value is the start of what each array and hash map has under the key 0. All else in a map is 0, or absent.
	Value []byte
}

// The fields of Scene.Context, as ranges of bytes.
var sceneFields = [][2]int64{{8, 12}, {32, 36}, {48, 68}}

// IsValid reports whether NewScene could have made it, by its sizes.
func (s *Scene) IsValid() bool {
	return len(s.Frame) >= 2*rules.EthernetHeader && len(s.Frame) < 2*rules.EthernetHeader+maxPayload && len(s.Value) == valueSize
}

const maxPayload, valueSize = 100, 64

// NewScene makes a scene of words that lie at the edges of ranges.
func NewScene(r *rand.Rand) Scene {
	words := func(size int) (b []byte) {
		for len(b) < size {
			b = binary.LittleEndian.AppendUint64(b, Edge(r))
		}
		return b[:size]
	}
	s := Scene{Frame: words(2*rules.EthernetHeader + r.IntN(maxPayload)), Value: words(valueSize)}
	// An EtherType for experiments, of which the kernel expects no header.
	s.Frame[12], s.Frame[13] = 0x88, 0xb5
	for _, f := range sceneFields {
		copy(s.Context[f[0]:], words(int(f[1]-f[0])))
	}
	return s
}

// Edge returns a number that is often at or beside the edge of some range.
func Edge(r *rand.Rand) uint64 {
	beside := uint64(r.IntN(3) - 1)
	switch r.IntN(8) {
	case 0, 1:
		return r.Uint64()
	case 2:
		return r.Uint64N(64)
	case 3:
		return beside
	case 4:
		return []uint64{1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 63}[r.IntN(7)] + beside
	case 5:
		return -(1 << r.IntN(64)) + beside
	case 6:
		return 1<<r.IntN(64) + beside
	}
	return r.Uint64() >> r.IntN(64)
}

func (c *cpu) setUp() {
	c.maps, c.arrays = map[int32]*region{}, map[entry]*region{}
	c.newFrame()
	if c.Type == isa.Plain {
		given := c.newRegion(givenMemory, int64(len(c.Memory)))
		given.scene = c.Memory
		c.regs[isa.R1], c.regs[isa.R2] = given.pointer(0), number(uint64(len(c.Memory)))
		return
	}
	frame := c.Scene.Frame
	if c.Type == isa.SocketFilter {
		frame = frame[min(len(frame), rules.EthernetHeader):]
	}
	c.newPacket(is(uint64(len(frame))))
	_, size := rules.Context(c.Type)
	c.packet.scene, c.ctx = frame, c.newRegion(contextFields, int64(size))
	c.regs[isa.R1] = c.ctx.pointer(0)
	if c.Type == isa.XDP || c.Choose != nil {
		return
	}
	c.ctx.scene = binary.LittleEndian.AppendUint32(nil, uint32(len(frame)))
	for _, f := range sceneFields {
		for offset := f[0]; offset < f[1]; offset++ {
			c.ctx.bytes[offset] = octet{content: is(uint64(c.Scene.Context[offset]))}
		}
	}
}

func (c *cpu) newPacket(length fact) {
	// A socket filter has no pointer to it, so its length is no input worth showing.
	if c.Type != isa.SocketFilter {
		length.value = c.draw(c.here(rules.Length, 0), 16, length)
	}
	c.packet = c.newRegion(packetData, int64(length.value))
}

// packetBytes returns nil if the packet is too short.
func (c *cpu) packetBytes(offset, size uint64) (bytes []byte, known bool) {
	if known = c.packet.scene != nil; offset+size > uint64(c.packet.high) {
		return nil, known
	}
	bytes = make([]byte, size)
	for n := range bytes {
		content := c.packet.octet(int64(offset) + int64(n)).content
		bytes[n], known = byte(content.value), known && content.known
	}
	return bytes, known
}

type entry struct {
	of    *isa.Map
	index uint64
}

func (c *cpu) newValue(of *isa.Map, first bool) *region {
	r := c.newRegion(mapValue, int64(of.Value))
	r.of, r.zeroed = of, true
	if of.Frozen != "" {
		r.scene = []byte(of.Frozen)
	} else if first {
		r.scene = c.Scene.Value
	}
	return r
}

func (c *cpu) arrayValue(of *isa.Map, index uint64) *region {
	key := entry{of, index}
	if c.arrays[key] == nil {
		c.arrays[key] = c.newValue(of, index == 0)
	}
	return c.arrays[key]
}

// hashValue is a new object each time, since others may replace an element. In a Scene nobody does, so all
// have the same bytes.
func (c *cpu) hashValue(of *isa.Map) *region {
	r := c.newValue(of, true)
	r.bytes = c.arrayValue(of, 0).bytes
	return r
}
