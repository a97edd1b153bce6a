// Package symbols maps the addresses of a vmlinux or a module to functions, files and lines.
package symbols

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"sort"
	"strings"
)

// Frame is a place in the source.
type Frame struct {
	Function string
	File     string // relative to the source tree, or "" if it is unknown
	Line     int    // 0 if it is unknown, as for code that the compiler merged from several lines
	Inlined  bool   // into the next frame
}

// Symbol is a function, or a label in assembly code.
type Symbol struct {
	Name    string
	Address uint64
	Size    uint64 // as the kernel prints it: the distance to the next symbol, padding included
}

// Table holds the symbols and the debug information of one vmlinux or module. It is safe for concurrent use.
// A compilation unit is decoded when an address first falls in it, and then kept.
type Table struct {
	code      []Symbol // by address
	byName    map[string][]Symbol
	debug     *debugInfo
	noDetails error // why debug is nil
}

// Open reads a vmlinux. It keeps no file open. For a stripped one, its error wraps elf.ErrNoSymbols.
func Open(vmlinux string) (*Table, error) { return open(vmlinux, 0, nil) }

// open takes a module if base is not zero. It lets more, unless that is nil, read the file too.
func open(path string, base uint64, more func(*elf.File, []elf.Symbol, sectionReader) error) (_ *Table, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("reading the symbols of %s: %w", path, err)
		}
	}()
	f, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	all, err := f.Symbols()
	if err != nil {
		return nil, err
	}
	code, read := all, sectionReader((*elf.Section).Data)
	if base != 0 {
		code, read = moduleSymbols(f, all, base), func(s *elf.Section) ([]byte, error) { return relocated(f, s, all) }
	}
	if more != nil {
		if err := more(f, all, read); err != nil {
			return nil, err
		}
	}
	return newTable(f, code, read), nil
}

// A sectionReader returns a section of code or debug information, ready to decode.
type sectionReader func(*elf.Section) ([]byte, error)

func newTable(f *elf.File, all []elf.Symbol, read sectionReader) *Table {
	t := &Table{code: codeSymbols(f, all), byName: map[string][]Symbol{}}
	for _, s := range t.code {
		base := baseName(s.Name)
		t.byName[base] = append(t.byName[base], s)
	}
	t.debug, t.noDetails = readDebugInfo(f, read)
	return t
}

// MissingLines says why the table has no files, lines or inlined frames. It is nil if it has them.
func (t *Table) MissingLines() error { return t.noDetails }

// Lookup returns the symbols with exactly that name. Static functions may share one.
func (t *Table) Lookup(name string) []Symbol {
	return slices.DeleteFunc(slices.Clone(t.byName[baseName(name)]), func(s Symbol) bool { return s.Name != name })
}

// Frames returns the source of the instruction at pc, innermost first, or nothing if pc is not in
// the kernel's code. For a return address, which is what KCOV records, pass one less.
func (t *Table) Frames(pc uint64) []Frame {
	symbol, ok := t.symbolAt(pc)
	if !ok {
		return nil
	}
	frames := []Frame{{}}
	if u := t.debug.unitAt(pc); u != nil {
		frames = u.decoded().frames(pc)
	}
	if outer := &frames[len(frames)-1]; outer.Function == "" {
		outer.Function = baseName(symbol.Name)
	}
	return frames
}

func (t *Table) symbolAt(pc uint64) (Symbol, bool) {
	i := sort.Search(len(t.code), func(i int) bool { return t.code[i].Address > pc }) - 1
	if i < 0 || pc-t.code[i].Address >= t.code[i].Size {
		return Symbol{}, false
	}
	return t.code[i], true
}

// Entries returns the addresses at which a function is entered, in order: those of its symbols, the
// compiler's clones included, and of each piece of the copies that were inlined in the same units. For a
// function with no symbol it searches every unit for inlined copies, which takes seconds.
func (t *Table) Entries(function string) []uint64 {
	function = baseName(function)
	var entries []uint64
	var units []*unit
	for _, s := range t.byName[function] {
		// The cold part of a function is jumped to from its middle.
		if strings.Contains(s.Name, ".cold") {
			continue
		}
		entries = append(entries, s.Address)
		if u := t.debug.unitAt(s.Address); u != nil && !slices.Contains(units, u) {
			units = append(units, u)
		}
	}
	if len(entries) == 0 && t.debug != nil && function != "" {
		units = t.debug.units
	}
	for _, u := range units {
		entries = append(entries, t.debug.inlinedEntries(u, function)...)
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}

// Relative makes a path that the compiler saw, such as a __FILE__, relative to the source tree.
// One that it cannot place is only cleaned.
func (t *Table) Relative(file string) string {
	var paths layout
	if t.debug != nil {
		paths = t.debug.layout
	}
	return paths.relativeMacro(file)
}

// baseName drops what compilers add to the names of clones, such as ".isra.0" and ".llvm.123".
func baseName(symbol string) string {
	base, _, _ := strings.Cut(symbol, ".")
	return base
}

// codeSymbols sizes symbols as kallsyms does, so that they can be compared with a report's.
func codeSymbols(f *elf.File, all []elf.Symbol) []Symbol {
	all = slices.DeleteFunc(all, func(s elf.Symbol) bool {
		defined := s.Section != elf.SHN_UNDEF && int(s.Section) < len(f.Sections)
		return !defined || s.Name == "" || strings.HasPrefix(s.Name, ".L") || f.Sections[s.Section].Flags&elf.SHF_ALLOC == 0
	})
	// Of the symbols at one address Frames takes the last, which should be a function and not a marker.
	slices.SortStableFunc(all, func(a, b elf.Symbol) int {
		return cmp.Or(cmp.Compare(a.Value, b.Value), cmp.Compare(a.Size, b.Size))
	})
	var code []Symbol
	next := 0
	for _, s := range all {
		for next < len(all) && all[next].Value <= s.Value {
			next++
		}
		section := f.Sections[s.Section]
		if section.Flags&elf.SHF_EXECINSTR == 0 || s.Value >= section.Addr+section.Size {
			continue
		}
		end := section.Addr + section.Size
		if next < len(all) {
			end = all[next].Value
		}
		code = append(code, Symbol{Name: s.Name, Address: s.Value, Size: end - s.Value})
	}
	return code
}
