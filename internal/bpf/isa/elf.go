package isa

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// IsELF reports whether content starts as an ELF file does.
func IsELF(content []byte) bool { return bytes.HasPrefix(content, []byte("\x7fELF")) }

// ParseELF returns the program of an object that has one, or else the one that is named. Its type is that of
// its section, or else untyped is true.
func ParseELF(file string, content []byte, name string) (p *Program, untyped bool, err error) {
	defer func() {
		// The readers of ELF and BTF are not proof against damage.
		if r := recover(); r != nil {
			p, err = nil, fmt.Errorf("%s is a damaged ELF object: %v", file, r)
		}
	}()
	object, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(content))
	if err != nil {
		return nil, false, fmt.Errorf("%s is damaged, or is no eBPF object: %w", file, err)
	}
	names := slices.Sorted(maps.Keys(object.Programs))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	chosen := object.Programs[name]
	switch {
	case len(names) == 0:
		return nil, false, fmt.Errorf("%s has no program: each is a function in a section such as \"socket\", \"tc\" or \"xdp\"", file)
	case chosen == nil:
		return nil, false, fmt.Errorf("%s: choose a program with --program; there are %q", file, names)
	case object.ByteOrder != binary.LittleEndian:
		return nil, false, fmt.Errorf("%s is big-endian; only little-endian objects are read", file)
	}
	if p, err = fromObject(object, chosen); err != nil {
		return nil, false, fmt.Errorf("%s: %q: %w", file, name, err)
	}
	for t := range Plain {
		if t.Number() == uint32(chosen.Type) {
			p.Type = t
			return p, false, nil
		}
	}
	return p, true, nil
}

func fromObject(object *ebpf.CollectionSpec, chosen *ebpf.ProgramSpec) (*Program, error) {
	p := &Program{Privilege: Admin}
	var names []string
	for n := range chosen.Instructions {
		i := &chosen.Instructions[n]
		if btf.CORERelocationMetadata(i) != nil {
			return nil, errors.New("it has CO-RE relocations, which depend on the kernel's BTF")
		}
		if !i.IsLoadFromMap() {
			continue
		}
		if !slices.Contains(names, i.Reference()) {
			declared := object.Maps[i.Reference()]
			if declared == nil {
				return nil, fmt.Errorf("the map %q is not defined", i.Reference())
			}
			m := mapOf(declared)
			if err := m.check(); err != nil {
				return nil, fmt.Errorf("the map %q: %w", i.Reference(), err)
			}
			names, p.Maps = append(names, i.Reference()), append(p.Maps, m)
		}
		i.Constant = i.Constant&^0xffffffff | int64(slices.Index(names, i.Reference()))
	}
	var code bytes.Buffer
	if err := chosen.Instructions.Marshal(&code, binary.LittleEndian); err != nil {
		return nil, err
	}
	if p.Insns = Decode(code.Bytes()); len(p.Insns) > MaxSlots || len(p.Maps) > MaxMaps {
		return nil, fmt.Errorf("a program has at most %d instructions and %d maps", MaxSlots, MaxMaps)
	}
	return p, nil
}

func mapOf(declared *ebpf.MapSpec) Map {
	m := Map{Kind: Other, Key: declared.KeySize, Value: declared.ValueSize, Entries: declared.MaxEntries,
		ReadOnly: declared.Flags&ReadOnlyFlag != 0, WriteOnly: declared.Flags&WriteOnlyFlag != 0}
	if kind := slices.Index(mapKindNumbers, uint32(declared.Type)); kind >= 0 {
		m.Kind = MapKind(kind)
	}
	if strings.HasPrefix(declared.Name, ".rodata") && len(declared.Contents) == 1 {
		content, _ := declared.Contents[0].Value.([]byte)
		m.Frozen, m.ReadOnly = string(content), true
	}
	if value, ok := btf.As[*btf.Struct](declared.Value); ok {
		for _, member := range value.Members {
			switch name := btf.UnderlyingType(member.Type).TypeName(); {
			case name == "bpf_spin_lock":
				m.HasLock, m.Lock = true, member.Offset.Bytes()
			case strings.HasPrefix(name, "bpf_"):
				m.Kind = Other // a timer or a list, with rules of its own
			}
		}
	}
	return m
}

// The kernel's flags for Map.ReadOnly and Map.WriteOnly.
const (
	ReadOnlyFlag  = 1 << 7
	WriteOnlyFlag = 1 << 8
)
