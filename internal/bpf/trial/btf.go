package trial

import (
	"github.com/cilium/ebpf/btf"

	"github.com/quern-fuzz/quern/internal/bpf/isa"
)

// The IDs of the types in LockBTF.
const (
	BTFKey   = 1
	BTFValue = 2
)

// LockBTF describes a map's key and value, which is how the kernel learns where its lock is.
func LockBTF(m isa.Map) []byte {
	word := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	var key btf.Type = &btf.Struct{Name: "key", Size: m.Key}
	if m.Kind == isa.Array {
		key = word
	}
	lock := &btf.Struct{Name: "bpf_spin_lock", Size: isa.LockSize, Members: []btf.Member{{Name: "val", Type: word}}}
	value := &btf.Struct{Name: "value", Size: m.Value, Members: []btf.Member{{Name: "lock", Type: lock, Offset: btf.Bits(8 * m.Lock)}}}
	builder, err := btf.NewBuilder([]btf.Type{key, value}, nil)
	if err != nil {
		panic(err) // the types are fixed
	}
	encoded, err := builder.Marshal(nil, nil)
	if err != nil {
		panic(err)
	}
	return encoded
}
