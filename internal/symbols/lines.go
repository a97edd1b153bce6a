package symbols

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sort"
)

// position is small because a kernel has millions.
type position struct {
	file int32 // in lineTable.files
	line int32
}

var nowhere = position{file: -1}

// row gives the position of the code from its address to that of the next row.
type row struct {
	address uint64
	position
}

type lineTable struct {
	files []string
	rows  []row // by address
}

// fileNames returns the files that a unit mentions, for much less than reading its lines.
func (d *debugInfo) fileNames(u *unit) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r, err := d.data.LineReader(u.entry); err == nil && r != nil {
		for _, f := range r.Files() {
			if f != nil {
				names = append(names, d.layout.relativeIn(u, f.Name))
			}
		}
	}
	return names
}

func (d *debugInfo) readLines(u *unit) lineTable {
	var table lineTable
	r, err := d.data.LineReader(u.entry)
	if err != nil || r == nil {
		return table
	}
	numbers := map[*dwarf.LineFile]int32{}
	for i, f := range r.Files() {
		name := ""
		if f != nil {
			name, numbers[f] = d.layout.relativeIn(u, f.Name), int32(i)
		}
		table.files = append(table.files, name)
	}
	var sequences [][]row
	var rows []row
	for entry := (dwarf.LineEntry{}); r.Next(&entry) == nil; {
		next := row{entry.Address, nowhere}
		if file, ok := numbers[entry.File]; ok && !entry.EndSequence {
			next.position = position{file, int32(entry.Line)}
		}
		// Of the rows at one address, only the last has any code.
		if n := len(rows); n > 0 && rows[n-1].address == next.address {
			rows = rows[:n-1]
		}
		if n := len(rows); n == 0 || rows[n-1].position != next.position {
			rows = append(rows, next)
		}
		if entry.EndSequence {
			if len(rows) > 1 {
				sequences = append(sequences, rows)
			}
			rows = nil
		}
	}
	slices.SortFunc(sequences, func(a, b []row) int { return cmp.Compare(a[0].address, b[0].address) })
	table.rows = slices.Concat(sequences...)
	return table
}

func (t lineTable) at(pc uint64) position {
	i := sort.Search(len(t.rows), func(i int) bool { return t.rows[i].address > pc }) - 1
	if i < 0 {
		return nowhere
	}
	return t.rows[i].position
}

func (t lineTable) file(p position) string {
	if p.file < 0 || int(p.file) >= len(t.files) {
		return ""
	}
	return t.files[p.file]
}
