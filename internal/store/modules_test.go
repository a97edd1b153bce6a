package store

import (
	"database/sql"
	"slices"
	"testing"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
)

// A kind of its own leaves the rest of a fixture as it is in every format.
const modular Kind = "modular"

const inCore, inDriver = cover.FirstModule + 5, cover.FirstModule + 0x2007

var (
	modules = []kernel.Module{
		{Name: "core", File: "/kernels/old/core.ko", BuildID: "c0", Base: cover.FirstModule.PC(), Size: 0x2000},
		{Name: "driver", Parameters: "a=1", Request: "/src a=1", File: "/d.ko", BuildID: "d0", Source: "/src", Base: cover.FirstModule.PC() + 0x2000, Size: 0x1000},
	}
	moduleCounts = Counts{cover.Hits{3: 1, inCore: 2, inDriver: 3}, cover.Inputs{}, map[cover.Signal]uint64{}}
)

func withModules(t *testing.T, dir string, modules []kernel.Module, use func(*Campaign)) {
	c := must(must(must(Create(dir)).Lease(modular)).Begin(oldKernel.With(modules), 1, noon))
	defer end(t, c)
	use(c)
}

func populateModules(t *testing.T, dir string) {
	withModules(t, dir, modules, func(c *Campaign) {
		must(c.AddClaim(Claim{Text: first, Blocks: []cover.Set[cover.Block]{{3, inCore, inDriver}}, Signal: cover.Set[cover.Signal]{1}}, noon))
		check(t, c.Checkpoint(moduleCounts, Effort{}))
	})
}

func verifyModules(t *testing.T, dir string) {
	withModules(t, dir, modules, func(c *Campaign) {
		past := must(c.store.Past(modular)).Kernel
		equal(t, past.Vmlinux(), oldKernel.BuildID)
		equal(t, must(c.store.Corpus(modular, past.BuildID)).Blocks, cover.Set[cover.Block]{3, inCore, inDriver})
		equal(t, must(c.Counts()), moduleCounts)
		var offsets union[cover.Block]
		check(t, c.store.each(func(rows *sql.Rows) error {
			var packed []byte
			check(t, rows.Scan(&packed))
			return offsets.add(packed, 0)
		}, `SELECT blocks FROM coverage WHERE module = 'driver'`))
		equal(t, offsets.set(), cover.Set[cover.Block]{7})
	})
}

func TestCoverageBelongsToItsModules(t *testing.T) {
	dir := t.TempDir()
	populateModules(t, dir)
	rebuilt := slices.Clone(modules)
	rebuilt[1].BuildID = "d1"
	for _, other := range [][]kernel.Module{nil, modules[:1], rebuilt} {
		withModules(t, dir, other, func(c *Campaign) {
			corpus := must(c.Corpus())
			if len(corpus.Inputs) != 1 || corpus.Inputs[0].Claimed || len(corpus.Blocks)+len(must(c.Counts()).Hits) > 0 {
				t.Errorf("with %v, got %+v", other, corpus)
			}
			equal(t, must(c.store.Loaded(oldKernel.With(other).BuildID)), other)
			equal(t, must(c.store.Loaded(oldKernel.With(modules).BuildID)), modules)
		})
	}
	verifyModules(t, dir)
}

func TestASightingHasItsWholeMachine(t *testing.T) {
	m := Machine{CPUs: 1, Sandbox: job.Setuid, Modules: modules, Devices: []string{"edu"}, Disk: "/a,b.img"}
	c := begin(t, t.TempDir(), oldKernel.With(modules))
	add(t, c.store, Sighting{Kernel: oldKernel.With(modules), Machine: m, Report: report})
	got := must(c.store.Sightings(crash.ID))[0].Machine
	equal(t, got, m)
	if got.Modules[1].File = "/moved.ko"; !got.Equal(m) {
		t.Error("a module that has only moved makes another machine")
	}
	if got.Modules[1].Parameters = "a=2"; got.Equal(m) {
		t.Error("another parameter makes the same machine")
	}
}
