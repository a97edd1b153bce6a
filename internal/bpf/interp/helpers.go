package interp

import (
	"cmp"
	"syscall"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
)

type invocation struct {
	*rules.Helper
	of *isa.Map
	// The buffer that it fills, and what the Scene puts there.
	buffer  Word
	size    uint64
	content []byte
}

func (c *cpu) helper(id int32) Word {
	call := &invocation{Helper: rules.HelperOf(id)}
	switch {
	case id <= 0 || id > isa.LastHelper():
		c.broke(rules.Defined, "there is no helper %d", id)
	case call.Helper == nil:
		c.unknown("the helper " + isa.HelperName(id))
	}
	for n, arg := range call.Args {
		c.pass(call, arg, isa.Reg(n+1))
	}
	result := c.perform(call)
	if call.size > 0 {
		overwrite(call.buffer, call.size, call.content)
		// Another pointer to the element may not see the bytes as lost.
		c.out.Guessed = c.out.Guessed || c.Choose == nil && call.buffer.in.sort == mapValue
	}
	return result
}

func (c *cpu) pass(call *invocation, arg rules.Arg, r isa.Reg) {
	w := c.get(r)
	switch arg {
	case rules.Any, rules.Size:
		c.bits(w)
	case rules.Ctx:
		if !call.Types.Has(c.Type) {
			c.broke(rules.Argument, "the helper takes the context of another type of program")
		}
		c.exactly(r, contextFields, 0)
	case rules.KeyedMap, rules.ListMap, rules.RingMap:
		if call.of = c.exactly(r, mapItself, 0).of; !arg.Takes(call.of.Kind) {
			c.broke(rules.Argument, "the helper takes no map of the kind %s", call.of.Kind)
		}
	case rules.Record:
		c.exactly(r, ringRecord, 0)
	case rules.Lock:
		if held := c.pointerIn(r); held.sort != mapValue || !held.of.HasLock {
			c.broke(rules.Argument, "r%d points to %s, which has no lock", r, held.sort)
		}
		c.exactly(r, mapValue, uint64(w.in.of.Lock))
	case rules.MapKey:
		c.passMemory(call, r, uint64(call.of.Key), false)
	case rules.ValueIn, rules.ValueOut:
		c.passMemory(call, r, uint64(call.of.Value), arg == rules.ValueOut)
	case rules.LongOut:
		c.passMemory(call, r, 8, true)
	default:
		if size := c.bits(c.get(r + 1)); arg != rules.InOrNull || w != number(0) || size != 0 {
			c.passMemory(call, r, size, arg == rules.Out)
		}
	}
}

func (c *cpu) pointerIn(r isa.Reg) *region {
	w := c.get(r)
	if w.in == nil {
		c.broke(rules.Pointer, "r%d is the number %#x", r, w.n)
	}
	return w.in
}

func (c *cpu) exactly(r isa.Reg, want sort, offset uint64) *region {
	switch got := c.pointerIn(r); {
	case got.sort != want:
		c.broke(rules.Argument, "r%d points to %s, and not to %s", r, got.sort, want)
	case got.gone:
		c.broke(rules.Live, "it uses %s after its end", got.sort)
	case c.regs[r].n != offset:
		c.broke(rules.Argument, "r%d points to offset %d of %s, and not to %d", r, int64(c.regs[r].n), want, offset)
	}
	return c.regs[r].in
}

func (c *cpu) passMemory(call *invocation, r isa.Reg, size uint64, written bool) {
	if s := c.pointerIn(r).sort; s == contextFields || s == mapItself || s == packetData && !call.Packet {
		c.broke(rules.Argument, "r%d points to %s, which the helper cannot use as memory", r, s)
	}
	if size == 0 {
		return
	}
	if c.reach(c.regs[r], size, !written, written); written {
		call.buffer, call.size = c.regs[r], size
	} else {
		c.vet(c.regs[r], size)
	}
}

func (c *cpu) result(bits int, scene fact) uint64 {
	return c.draw(c.here(rules.Result, 0), bits, scene)
}

func (c *cpu) succeeds(scene fact) bool { return c.draw(c.here(rules.Success, 0), 1, scene) == 1 }

func (c *cpu) perform(call *invocation) Word {
	switch first := c.regs[isa.R1].in; call.Effect {
	case rules.Word:
		return number(c.result(32, fact{}))
	case rules.CPU:
		return number(c.result(16, fact{}) % uint64(cmp.Or(c.CPUs, rules.MaxCPUs)))
	case rules.Looks:
		return c.lookUp(call.of, c.regs[isa.R2])
	case rules.Reserves:
		return c.reserve(call.of, c.bits(c.regs[isa.R2]), c.bits(c.regs[isa.R3]))
	case rules.Releases:
		first.gone = true
		c.records--
		return Word{}
	case rules.Locks, rules.Unlocks:
		c.lock(first, call.Effect == rules.Locks)
		return Word{}
	case rules.CopiesFrame:
		return c.copyFrame(call)
	case rules.ChangesMap:
		if call.of.ReadOnly {
			c.broke(rules.Permitted, "the map is read-only")
		}
	case rules.ReadsKernel:
		if c.guarded() {
			c.broke(rules.Secret, "the helper reads the kernel's memory")
		}
	case rules.MovesPacket:
		c.packet.gone = true
		c.newPacket(fact{})
		c.ctx.forget()
	case rules.ChangesContext:
		c.ctx.forget()
	case rules.WritesPacket:
		c.packet.forget()
	}
	return number(c.result(64, c.sceneResult(call)))
}

func errno(e syscall.Errno) uint64 { return -uint64(e) }

func (c *cpu) sceneResult(call *invocation) fact {
	switch call.ID {
	case rules.XDPGetBuffLen:
		return is(uint64(c.packet.high))
	case rules.SkbLoadBytes:
		bytes, known := c.packetBytes(uint64(uint32(c.bits(c.regs[isa.R2]))), call.size)
		if call.content = bytes; bytes == nil {
			call.content = make([]byte, call.size)
			return fact{errno(syscall.EFAULT), known}
		}
		return fact{0, known}
	}
	return fact{}
}

func (c *cpu) lock(r *region, take bool) {
	switch {
	case take && r.locked:
		c.broke(rules.Paired, "the lock is held already")
	case !take && !r.locked:
		c.broke(rules.Paired, "the lock is not held")
	case take:
		c.locks++
	default:
		c.locks--
	}
	r.locked = take
}

func (c *cpu) lookUp(of *isa.Map, key Word) Word {
	if of.Kind == isa.Array {
		if index := c.read(key, 4).n; index < uint64(of.Entries) {
			return c.arrayValue(of, index).pointer(0)
		}
		return number(0)
	}
	zero, known := true, true
	for n := range int64(of.Key) {
		o := key.in.octet(int64(key.n) + n)
		zero, known = zero && o.content.value == 0, known && o.content.known && o.pointer == nil
	}
	if c.succeeds(whether(zero, known)) {
		return c.hashValue(of).pointer(0)
	}
	return number(0)
}

func (c *cpu) reserve(ring *isa.Map, size, flags uint64) Word {
	const header = 16 // with padding
	c.reserved += min(size, 1<<32) + header
	if !c.succeeds(whether(flags == 0, c.reserved < uint64(ring.Entries))) || size >= uint64(ring.Entries) {
		return number(0)
	}
	c.records++
	return c.newRegion(ringRecord, int64(size)).pointer(0)
}

func (c *cpu) copyFrame(call *invocation) Word {
	offset := uint64(uint32(c.bits(c.regs[isa.R2])))
	bytes, known := c.packetBytes(offset, call.size)
	if bytes != nil || offset+call.size <= rules.EthernetHeader || c.succeeds(fact{0, known}) {
		if known {
			call.content = bytes
		}
		return number(0)
	}
	cause := syscall.EINVAL
	if offset > 0xffff || call.size > 0xffff {
		cause = syscall.EFAULT
	}
	call.size = 0
	return number(c.result(12, is(errno(cause))) | errno(1<<12))
}
