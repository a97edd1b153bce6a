package spec

import (
	"cmp"
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// A call is a helper with the arguments that have been checked so far.
type call struct {
	*rules.Helper
	of *isa.Map
	// out is the memory that it writes, if any.
	out     value
	outSize *term.Term
}

// callHelper is 4.3.1.
func (m *machine) callHelper(id int32) {
	m.insist(id > 0 && id <= isa.LastHelper(), rules.Defined)
	c := &call{Helper: rules.HelperOf(id)}
	if c.Helper == nil {
		m.unmodelled("the helper " + isa.HelperName(id))
	}
	for n, arg := range c.Args {
		m.argument(c, arg, isa.R1+isa.Reg(n))
	}
	result := m.effect(c)
	if c.out.object != nil {
		m.scramble(c.out, c.outSize)
	}
	m.returned(result)
}

func (m *machine) argument(c *call, arg rules.Arg, r isa.Reg) {
	v := m.read(r)
	switch arg {
	case rules.Any, rules.Size:
		m.number(v)
	case rules.Ctx:
		m.insist(c.Types.Has(m.Type), rules.Argument)
		m.needContext(v)
	case rules.KeyedMap, rules.ListMap, rules.RingMap:
		c.of = m.need(v, handle, 0).of
		m.insist(arg.Takes(c.of.Kind), rules.Argument)
	case rules.MapKey:
		m.buffer(c, v, m.Int(int(c.of.Key)), reads)
	case rules.ValueIn:
		m.buffer(c, v, m.Int(int(c.of.Value)), reads)
	case rules.ValueOut:
		m.buffer(c, v, m.Int(int(c.of.Value)), writes)
	case rules.LongOut:
		m.buffer(c, v, m.Int(8), writes)
	case rules.Out:
		m.buffer(c, v, m.number(m.read(r+1)), writes)
	case rules.In, rules.InOrNull:
		size := m.number(m.read(r + 1))
		if arg == rules.In || v.object != nil || !m.holds(m.Equal(m.Op(term.Or, 64, v.bits, size), m.Const(0))) {
			m.buffer(c, v, size, reads)
		}
	case rules.Lock:
		m.insist(v.object != nil, rules.Pointer)
		m.insist(v.object.kind == shared && v.object.of.HasLock, rules.Argument)
		m.need(v, shared, int(v.object.of.Lock))
	case rules.Record:
		m.need(v, record, 0)
	}
}

// need returns the object of an argument that must point to one place in one kind of object.
func (m *machine) need(v value, k kind, offset int) *object {
	m.insist(v.object != nil, rules.Pointer)
	m.insist(v.object.kind == k, rules.Argument)
	m.insist(!v.object.dead, rules.Live)
	m.require(m.Equal(v.bits, m.Int(offset)), rules.Argument)
	return v.object
}

func (m *machine) needContext(v value) { m.need(v, context, 0) }

// buffer checks memory that a helper reads or writes. None is touched if its size is 0.
func (m *machine) buffer(c *call, at value, size *term.Term, how access) {
	m.insist(at.object != nil, rules.Pointer)
	k := at.object.kind
	m.insist(k != context && k != handle && (k != packet || c.Packet), rules.Argument)
	if m.holds(m.Equal(size, m.Const(0))) {
		return
	}
	m.check(at, size, how)
	switch {
	case how == writes:
		c.out, c.outSize = at, size
	case k == stack && m.Privilege < isa.Perfmon:
		m.expose(m.cells(at, int(m.path.Decide(size))))
	}
}

// effect returns r0.
func (m *machine) effect(c *call) value {
	first := m.regs[isa.R1].object
	switch c.Effect {
	case rules.Word:
		return value{bits: m.input(rules.Result, 32)}
	case rules.CPU:
		return value{bits: m.Op(term.URem, 32, m.input(rules.Result, 16), m.Int(cmp.Or(m.CPUs, rules.MaxCPUs)))}
	case rules.Looks:
		return m.lookUp(c.of)
	case rules.Reserves:
		return m.reserve(c.of, m.number(m.regs[isa.R2]))
	case rules.Releases:
		first.dead = true
		return value{}
	case rules.Locks:
		m.insist(!slices.Contains(m.locks, first), rules.Paired)
		m.locks = append(m.locks, first)
		return value{}
	case rules.Unlocks:
		m.insist(slices.Contains(m.locks, first), rules.Paired)
		m.locks = slices.DeleteFunc(m.locks, func(o *object) bool { return o == first })
		return value{}
	case rules.ChangesMap:
		m.insist(!c.of.ReadOnly, rules.Permitted)
	case rules.ReadsKernel:
		m.protect(rules.Secret)
	case rules.MovesPacket:
		m.packet.dead, m.context.known = true, nil
		m.newPacket()
	case rules.ChangesContext:
		m.context.known = nil
	case rules.WritesPacket:
		m.packet.known = nil
	case rules.CopiesFrame:
		return m.copyFrame(c)
	}
	return value{bits: m.input(rules.Result, 64)}
}

// lookUp finds any index below an array's length. A hash map may or may not have any key.
func (m *machine) lookUp(of *isa.Map) value {
	if of.Kind == isa.Array {
		if index := m.number(m.fetch(m.regs[isa.R2], 4)); m.holds(m.Op(term.ULt, 64, index, m.Int(int(of.Entries)))) {
			return m.element(of, index).at(m.Const(0))
		}
	} else if m.holds(m.input(rules.Success, 1)) {
		return m.newValue(of).at(m.Const(0))
	}
	return value{bits: m.Const(0)}
}

// reserve may fail at any time, since the ring may be full.
func (m *machine) reserve(ring *isa.Map, size *term.Term) value {
	if !m.holds(m.Both(m.input(rules.Success, 1), m.Op(term.ULt, 64, size, m.Int(int(ring.Entries))))) {
		return value{bits: m.Const(0)}
	}
	m.records = append(m.records, m.newObject(record, size))
	return m.records[len(m.records)-1].at(m.Const(0))
}

// copyFrame can fail only beyond the packet's linear part. Then it returns an errno and writes nothing.
func (m *machine) copyFrame(c *call) value {
	end := m.Op(term.Add, 64, m.Low(m.number(m.regs[isa.R2]), 32), m.number(m.regs[isa.R4]))
	sure := m.Op(term.Or, 64, m.AtMost(end, m.packet.size), m.AtMost(end, m.Int(rules.EthernetHeader)))
	if m.holds(m.Op(term.Or, 64, sure, m.input(rules.Success, 1))) {
		return value{bits: m.Const(0)}
	}
	c.out = value{}
	return value{bits: m.Op(term.Or, 64, m.input(rules.Result, 12), m.Const(^term.Ones(12)))}
}
