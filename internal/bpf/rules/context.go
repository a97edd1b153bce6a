package rules

import "github.com/quern-fuzz/quern/internal/bpf/isa"

// Types is a set of program types.
type Types uint8

// The sets.
const (
	filter Types = 1 << isa.SocketFilter
	tc     Types = 1 << isa.TrafficControl
	xdp    Types = 1 << isa.XDP
	skb          = filter | tc
	every        = skb | xdp | 1<<isa.Plain
)

// Has reports whether t is in the set.
func (s Types) Has(t isa.Type) bool { return s&(1<<t) != 0 }

// Holds says what a field of a context is.
type Holds uint8

// The contents of fields.
const (
	Number Holds = iota
	// Narrowed is a number of which the kernel keeps only a part, so it does not read back as written.
	Narrowed
	// Scratch is bytes for the program's own use.
	Scratch
	PacketStart
	PacketEnd
	PacketMetadata
	// Socket is a pointer to what is not modelled.
	Socket
)

// Field is a member of struct __sk_buff or struct xdp_md.
type Field struct {
	Name           string
	Offset, Size   int
	Holds          Holds
	Reads, Writers Types
}

var skbFields = []Field{
	{"len", 0, 4, Number, skb, 0},
	{"pkt_type", 4, 4, Number, skb, 0},
	{"mark", 8, 4, Number, skb, tc},
	{"queue_mapping", 12, 4, Narrowed, skb, tc},
	{"protocol", 16, 4, Number, skb, 0},
	{"vlan_present", 20, 4, Number, skb, 0},
	{"vlan_tci", 24, 4, Number, skb, 0},
	{"vlan_proto", 28, 4, Number, skb, 0},
	{"priority", 32, 4, Number, skb, tc},
	{"ingress_ifindex", 36, 4, Number, skb, 0},
	{"ifindex", 40, 4, Number, skb, 0},
	{"tc_index", 44, 4, Narrowed, skb, tc},
	{"cb", 48, 20, Scratch, skb, skb},
	{"hash", 68, 4, Number, skb, 0},
	{"tc_classid", 72, 4, Narrowed, tc, tc},
	{"data", 76, 4, PacketStart, tc, 0},
	{"data_end", 80, 4, PacketEnd, tc, 0},
	{"napi_id", 84, 4, Number, skb, 0},
	{"data_meta", 140, 4, PacketMetadata, tc, 0},
	{"tstamp", 152, 8, Narrowed, tc, tc},
	{"wire_len", 160, 4, Number, tc, 0},
	{"gso_segs", 164, 4, Number, skb, 0},
	{"sk", 168, 8, Socket, skb, 0},
	{"gso_size", 176, 4, Number, skb, 0},
	{"tstamp_type", 180, 1, Number, tc, 0},
	{"hwtstamp", 184, 8, Number, tc, 0},
}

var xdpFields = []Field{
	{"data", 0, 4, PacketStart, xdp, 0},
	{"data_end", 4, 4, PacketEnd, xdp, 0},
	{"data_meta", 8, 4, PacketMetadata, xdp, 0},
	{"ingress_ifindex", 12, 4, Number, xdp, 0},
	{"rx_queue_index", 16, 4, Number, xdp, 0},
}

// Context returns the fields of a type's context, and its size.
func Context(t isa.Type) ([]Field, int) {
	if t == isa.XDP {
		return xdpFields, 24
	}
	return skbFields, 192
}

// FieldAt returns the field that a load or store may use. The kernel rewrites each access into one of its own
// structures, so only these have a meaning.
func FieldAt(t isa.Type, offset int, access isa.Insn) (Field, bool) {
	fields, _ := Context(t)
	size, writes := access.Size(), access.Class() != isa.LDX
	for _, f := range fields {
		if offset < f.Offset || offset+size > f.Offset+f.Size {
			continue
		}
		allowed := f.Reads.Has(t) && !writes || f.Writers.Has(t) && writes
		whole := size == f.Size
		if f.Holds > Scratch {
			whole = whole && access.Mode() == isa.Mem
		}
		partial := f.Holds == Scratch || f.Holds < Scratch && !writes && f.Size == 4 && t != isa.XDP
		return f, allowed && !access.IsAtomic() && offset%size == 0 && (whole || partial)
	}
	return Field{}, false
}
