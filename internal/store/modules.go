package store

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/kernel"
)

// With returns the kernel that has loaded modules. To the store that is another build, as it is when
// one of them changes: the corpus stays, and its coverage is measured again.
func (k Kernel) With(modules []kernel.Module) Kernel {
	if len(modules) == 0 {
		return k
	}
	hash := sha256.New()
	k.Modules, k.Loaded = nil, modules
	for _, m := range modules {
		fmt.Fprintln(hash, m.Name, m.BuildID)
		k.Modules = append(k.Modules, cover.Module{Name: m.Name, Base: cover.Block(m.Base - cover.KernelBase), Size: cover.Block(m.Size)})
	}
	k.BuildID = fmt.Sprintf("%s+%x", k.Vmlinux(), hash.Sum(nil)[:8])
	return k
}

// Loaded returns the modules of a kernel, unless its last campaign was of format 3 or earlier.
func (s *Store) Loaded(buildID string) (modules []kernel.Module, err error) {
	err = s.each(func(rows *sql.Rows) error { return rows.Scan(inJSON(&modules)) }, `SELECT modules FROM loads WHERE kernel = ?`, buildID)
	return modules, err
}

// Vmlinux returns the build id of the vmlinux alone.
func (k Kernel) Vmlinux() string {
	id, _, _ := strings.Cut(k.BuildID, "+")
	return id
}

// byModule splits a set of blocks into sets of offsets. That of the vmlinux is always there.
func byModule(layout cover.Layout, blocks cover.Set[cover.Block]) map[string]cover.Set[cover.Block] {
	sets := map[string]cover.Set[cover.Block]{"": nil}
	for _, b := range blocks {
		module, offset := layout.Locate(b)
		sets[module] = append(sets[module], offset)
	}
	return sets
}

func hitsByModule(layout cover.Layout, hits cover.Hits) map[string]cover.Hits {
	tallies := map[string]cover.Hits{"": {}}
	for _, m := range layout {
		tallies[m.Name] = cover.Hits{}
	}
	for b, count := range hits {
		module, offset := layout.Locate(b)
		tallies[module][offset] = count
	}
	return tallies
}

// eachPlaced is each for a query of packed offsets and the base of their module.
func (s *Store) eachPlaced(visit func(packed []byte, base cover.Block) error, query string, args ...any) error {
	return s.each(func(rows *sql.Rows) error {
		var packed []byte
		var base cover.Block
		if err := rows.Scan(&packed, &base); err != nil {
			return err
		}
		return visit(packed, base)
	}, query, args...)
}
