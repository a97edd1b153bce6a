package rules

import (
	"slices"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// Arg says what a helper expects in a register.
type Arg uint8

// The arguments.
const (
	Any Arg = iota
	Ctx
	// A map that is an array or hash map, a queue or stack, or a ring buffer.
	KeyedMap
	ListMap
	RingMap
	// Memory of the size of that map's key or value.
	MapKey
	ValueIn
	ValueOut
	// Memory whose size is the next argument. That of InOrNull may be null if its size is 0.
	In
	InOrNull
	Out
	Size
	// LongOut is 8 bytes that are written.
	LongOut
	// Lock is the address of a spin lock, and Record that of a reserved record.
	Lock
	Record
)

// Effect is what a helper does besides using its arguments.
type Effect uint8

// The effects. A helper returns any number unless its effect says otherwise.
const (
	Pure Effect = iota
	// Word returns 32 bits, and CPU the number of one.
	Word
	CPU
	// ChangesMap needs a map that the program may write.
	ChangesMap
	// ChangesContext may change any field, and MovesPacket also ends the life of the packet.
	ChangesContext
	MovesPacket
	// ReadsKernel copies any memory of the kernel.
	ReadsKernel
	// CopiesFrame writes its buffer only if the packet has the bytes.
	CopiesFrame
	// WritesPacket changes the packet where it is.
	WritesPacket
	// Looks returns a map's value or null, and Reserves a record or null.
	Looks
	Reserves
	// These return nothing.
	Releases
	Locks
	Unlocks
)

// Helper is a helper's contract.
type Helper struct {
	ID     int32
	Types  Types
	Effect Effect
	Args   []Arg
	// Packet says that its memory may be in the packet.
	Packet bool
	// Needs is the least privilege at which Linux offers it.
	Needs isa.Privilege
}

// The helpers that others name.
const (
	MapLookup     = 1
	KtimeGetNs    = 5
	GetPrandomU32 = 7
	SkbLoadBytes  = 26
	SpinLock      = 93
	SpinUnlock    = 94
	RingReserve   = 131
	RingSubmit    = 132
	RingDiscard   = 133
	XDPGetBuffLen = 188
	XDPLoadBytes  = 189
)

// Helpers are those that are modelled, by their numbers in linux/bpf.h.
var Helpers = []Helper{
	{ID: MapLookup, Types: every, Effect: Looks, Args: []Arg{KeyedMap, MapKey}, Packet: true},
	{ID: 2, Types: every, Effect: ChangesMap, Args: []Arg{KeyedMap, MapKey, ValueIn, Any}, Packet: true}, // map_update_elem
	{ID: 3, Types: every, Effect: ChangesMap, Args: []Arg{KeyedMap, MapKey}, Packet: true},               // map_delete_elem
	{ID: KtimeGetNs, Types: every},
	{ID: GetPrandomU32, Types: every, Effect: Word},
	{ID: 8, Types: every, Effect: CPU},                                             // get_smp_processor_id
	{ID: 9, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, In, Size, Any}},  // skb_store_bytes
	{ID: 10, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, Any, Any, Any}}, // l3_csum_replace
	{ID: 11, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, Any, Any, Any}}, // l4_csum_replace
	{ID: 14, Types: every},                                                         // get_current_pid_tgid
	{ID: 17, Types: tc, Args: []Arg{Ctx}},                                          // get_cgroup_classid
	{ID: 18, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, Any}},           // skb_vlan_push
	{ID: 19, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx}},                     // skb_vlan_pop
	{ID: 23, Types: tc | xdp, Args: []Arg{Any, Any}},                               // redirect
	{ID: SkbLoadBytes, Types: skb, Args: []Arg{Ctx, Any, Out, Size}},
	{ID: 28, Types: tc | xdp, Args: []Arg{InOrNull, Size, InOrNull, Size, Any}, Packet: true},    // csum_diff
	{ID: 34, Types: tc, Effect: ChangesContext, Args: []Arg{Ctx}},                                // get_hash_recalc
	{ID: 38, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, Any}},                         // skb_change_tail
	{ID: 39, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any}},                              // skb_pull_data
	{ID: 40, Types: tc, Args: []Arg{Ctx, Any}},                                                   // csum_update
	{ID: 42, Types: every},                                                                       // get_numa_node_id
	{ID: 43, Types: tc, Effect: MovesPacket, Args: []Arg{Ctx, Any, Any}},                         // skb_change_head
	{ID: 44, Types: xdp, Effect: MovesPacket, Args: []Arg{Ctx, Any}},                             // xdp_adjust_head
	{ID: 46, Types: skb, Args: []Arg{Ctx}},                                                       // get_socket_cookie
	{ID: 47, Types: skb, Args: []Arg{Ctx}},                                                       // get_socket_uid
	{ID: 48, Types: tc, Effect: ChangesContext, Args: []Arg{Ctx, Any}},                           // set_hash
	{ID: 54, Types: xdp, Effect: MovesPacket, Args: []Arg{Ctx, Any}},                             // xdp_adjust_meta
	{ID: 65, Types: xdp, Effect: MovesPacket, Args: []Arg{Ctx, Any}},                             // xdp_adjust_tail
	{ID: 68, Types: skb, Args: []Arg{Ctx, Any, Out, Size, Any}},                                  // skb_load_bytes_relative
	{ID: 87, Types: every, Effect: ChangesMap, Args: []Arg{ListMap, ValueIn, Any}, Packet: true}, // map_push_elem
	{ID: 88, Types: every, Effect: ChangesMap, Args: []Arg{ListMap, ValueOut}},                   // map_pop_elem
	{ID: 89, Types: every, Args: []Arg{ListMap, ValueOut}},                                       // map_peek_elem
	{ID: SpinLock, Types: every, Effect: Locks, Args: []Arg{Lock}, Needs: isa.BPF},
	{ID: SpinUnlock, Types: every, Effect: Unlocks, Args: []Arg{Lock}, Needs: isa.BPF},
	{ID: 105, Types: every, Args: []Arg{In, Size, Any, LongOut}},                                  // strtol
	{ID: 106, Types: every, Args: []Arg{In, Size, Any, LongOut}},                                  // strtoul
	{ID: 113, Types: every, Effect: ReadsKernel, Args: []Arg{Out, Size, Any}, Needs: isa.Perfmon}, // probe_read_kernel
	{ID: 118, Types: every, Needs: isa.BPF},                                                       // jiffies64
	{ID: 125, Types: every},                                                                       // ktime_get_boot_ns
	{ID: 130, Types: every, Args: []Arg{RingMap, In, Size, Any}},                                  // ringbuf_output
	{ID: RingReserve, Types: every, Effect: Reserves, Args: []Arg{RingMap, Any, Any}},
	{ID: RingSubmit, Types: every, Effect: Releases, Args: []Arg{Record, Any}},
	{ID: RingDiscard, Types: every, Effect: Releases, Args: []Arg{Record, Any}},
	{ID: 134, Types: every, Args: []Arg{RingMap, Any}}, // ringbuf_query
	{ID: 160, Types: every},                            // ktime_get_coarse_ns
	{ID: XDPGetBuffLen, Types: xdp, Args: []Arg{Ctx}},
	{ID: XDPLoadBytes, Types: xdp, Effect: CopiesFrame, Args: []Arg{Ctx, Any, Out, Size}},
	{ID: 190, Types: xdp, Effect: WritesPacket, Args: []Arg{Ctx, Any, In, Size}}, // xdp_store_bytes
	{ID: 208, Types: every},                                                      // ktime_get_tai_ns
}

// HelperOf returns nil for a helper that is not modelled.
func HelperOf(id int32) *Helper {
	if i := slices.IndexFunc(Helpers, func(h Helper) bool { return h.ID == id }); i >= 0 {
		return &Helpers[i]
	}
	return nil
}

// Takes reports whether a map argument may be a map of some kind.
func (a Arg) Takes(kind isa.MapKind) bool {
	switch kind {
	case isa.Array, isa.Hash:
		return a == KeyedMap
	case isa.Queue, isa.Stack:
		return a == ListMap
	}
	return kind == isa.Ring && a == RingMap
}

// HasValueAddress reports whether a wide load can give the address of a map's value.
func HasValueAddress(m isa.Map) bool { return m.Kind == isa.Array && m.Entries == 1 }
