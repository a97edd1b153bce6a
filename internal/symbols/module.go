package symbols

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

const pageSize = 4096

// PlaceModule gives the code sections of a .ko the addresses that the kernel's loader does, if it puts
// the first at base. It returns their size in whole pages. The code that is freed after loading follows.
func PlaceModule(f *elf.File, base uint64) (size uint64) {
	size, _ = placeModule(f, base)
	return size
}

func placeModule(f *elf.File, base uint64) (lasting, all uint64) {
	align := func(n, to uint64) uint64 { return (n + to - 1) / to * to }
	for _, init := range []bool{false, true} {
		lasting = all
		for _, s := range f.Sections {
			if isCode(s) && strings.HasPrefix(s.Name, ".init") == init {
				all = align(all, min(max(s.Addralign, 1), pageSize))
				s.Addr, all = base+all, all+s.Size
			}
		}
		all = align(all, pageSize)
	}
	return lasting, all
}

func isCode(s *elf.Section) bool {
	return s.Flags&(elf.SHF_ALLOC|elf.SHF_EXECINSTR) == elf.SHF_ALLOC|elf.SHF_EXECINSTR
}

// OpenModule reads a .ko as PlaceModule places it. Its files have the paths that the compiler saw.
func OpenModule(path string, base uint64) (*Table, error) { return open(path, base, nil) }

// moduleSymbols places the symbols of code, and returns them.
func moduleSymbols(f *elf.File, all []elf.Symbol, base uint64) []elf.Symbol {
	lasting, size := placeModule(f, base)
	var code []elf.Symbol
	for i := range all {
		if s := &all[i]; int(s.Section) < len(f.Sections) && isCode(f.Sections[s.Section]) {
			s.Value += f.Sections[s.Section].Addr
			code = append(code, *s)
		}
	}
	// To the kernel, the last function of each part reaches to the end of its page.
	if len(code) > 0 {
		for _, end := range []uint64{lasting, size} {
			first := slices.IndexFunc(f.Sections, isCode)
			code = append(code, elf.Symbol{Name: "end", Section: elf.SectionIndex(first), Value: base + end})
		}
	}
	return code
}

var errRelocation = errors.New("a relocation is damaged")

// relocated returns a section with its addresses and offsets filled in.
// elf.File.DWARF would put every section at zero, where they overlap.
func relocated(f *elf.File, s *elf.Section, all []elf.Symbol) ([]byte, error) {
	const entrySize = 24
	data, err := s.Data()
	if err != nil {
		return nil, err
	}
	le := binary.LittleEndian
	for _, r := range f.Sections {
		if r.Type != elf.SHT_RELA || int(r.Info) >= len(f.Sections) || f.Sections[r.Info] != s { //nolint:misspell // ELF spells it so
			continue
		}
		entries, err := r.Data()
		if err != nil {
			return nil, err
		}
		for ; len(entries) >= entrySize; entries = entries[entrySize:] {
			at, info, value := le.Uint64(entries), le.Uint64(entries[8:]), le.Uint64(entries[16:])
			symbol := int(elf.R_SYM64(info))
			if symbol > len(all) || at > uint64(len(data)) {
				return nil, errRelocation
			}
			if symbol > 0 {
				value += all[symbol-1].Value
			}
			switch place, kind := data[at:], elf.R_X86_64(elf.R_TYPE64(info)); {
			case kind == elf.R_X86_64_64 && len(place) >= 8:
				le.PutUint64(place, value)
			case kind == elf.R_X86_64_32 && len(place) >= 4:
				le.PutUint32(place, uint32(value))
			case (kind == elf.R_X86_64_PC32 || kind == elf.R_X86_64_PLT32) && len(place) >= 4:
				le.PutUint32(place, uint32(value-s.Addr-at))
			}
		}
	}
	return data, nil
}
