package symbols

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"
)

// debugInfo is the DWARF of a vmlinux, indexed by compilation unit.
type debugInfo struct {
	units  []*unit
	spans  []span[*unit] // by address
	code   []*elf.SectionHeader
	layout layout

	mu   sync.Mutex // dwarf.Data makes no promise about concurrent use
	data *dwarf.Data
}

type unit struct {
	entry   *dwarf.Entry
	decoded func() *decodedUnit
}

// span gives a value to the addresses from low up to, but not including, high.
type span[T comparable] struct {
	low, high uint64
	value     T
}

func sortSpans[T comparable](spans []span[T]) {
	slices.SortStableFunc(spans, func(a, b span[T]) int { return cmp.Compare(a.low, b.low) })
}

// spanAt searches sorted spans that do not overlap. It returns nil if none holds pc.
func spanAt[T comparable](spans []span[T], pc uint64) T {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].low > pc }) - 1
	if i < 0 || pc >= spans[i].high {
		var none T
		return none
	}
	return spans[i].value
}

var errNoDebugInfo = errors.New("the kernel was built without debug information (CONFIG_DEBUG_INFO)")

func readDebugInfo(f *elf.File, read sectionReader) (*debugInfo, error) {
	if f.Section(".debug_info") == nil {
		return nil, errNoDebugInfo
	}
	d := &debugInfo{}
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			d.code = append(d.code, &s.SectionHeader)
		}
	}
	var err error
	if d.data, err = readDWARF(f, read); err == nil {
		err = d.index()
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel's debug information cannot be read: %w", err)
	}
	if len(d.spans) == 0 {
		return nil, errNoDebugInfo
	}
	return d, nil
}

// readDWARF is elf.File.DWARF without the locations of variables, which are large and of no use here.
func readDWARF(f *elf.File, read sectionReader) (*dwarf.Data, error) {
	since5 := []string{"addr", "line_str", "str_offsets", "rnglists"}
	sections := map[string][]byte{}
	for _, name := range append([]string{"abbrev", "info", "line", "ranges", "str"}, since5...) {
		s := f.Section(".debug_" + name)
		if s == nil {
			continue
		}
		var err error
		if sections[name], err = read(s); err != nil {
			return nil, err
		}
	}
	data, err := dwarf.New(sections["abbrev"], nil, nil, sections["info"], sections["line"], nil, sections["ranges"], sections["str"])
	if err != nil {
		return nil, err
	}
	for _, name := range since5 {
		if err := data.AddSection(".debug_"+name, sections[name]); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// index reads the first entry of each unit. It cannot use .debug_aranges, which clang leaves out.
func (d *debugInfo) index() error {
	for r := d.data.Reader(); ; r.SkipChildren() {
		entry, err := r.Next()
		if err != nil {
			return err
		}
		if entry == nil {
			break
		}
		if entry.Tag != dwarf.TagCompileUnit {
			continue
		}
		u := &unit{entry: entry}
		u.decoded = sync.OnceValue(func() *decodedUnit { return d.decode(u) })
		d.units = append(d.units, u)
		for _, r := range d.ranges(entry) {
			d.spans = append(d.spans, span[*unit]{r[0], r[1], u})
		}
	}
	sortSpans(d.spans)
	d.layout = findLayout(d.units)
	return nil
}

// unitAt returns nil if no unit holds pc, or if there is no debug information at all.
func (d *debugInfo) unitAt(pc uint64) *unit {
	if d == nil {
		return nil
	}
	return spanAt(d.spans, pc)
}

// ranges leaves out the code that the linker discarded, which keeps its entries, at addresses near 0.
func (d *debugInfo) ranges(entry *dwarf.Entry) [][2]uint64 {
	ranges, err := d.data.Ranges(entry)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(ranges, func(r [2]uint64) bool { return r[0] >= r[1] || !d.isCode(r[0]) })
}

func (d *debugInfo) isCode(pc uint64) bool {
	return slices.ContainsFunc(d.code, func(s *elf.SectionHeader) bool { return pc-s.Addr < s.Size })
}

func text(entry *dwarf.Entry, attr dwarf.Attr) string {
	s, _ := entry.Val(attr).(string)
	return s
}

func number(entry *dwarf.Entry, attr dwarf.Attr) int {
	n, _ := entry.Val(attr).(int64)
	return int(n)
}
