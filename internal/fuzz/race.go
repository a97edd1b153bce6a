package fuzz

import (
	"context"
	"slices"

	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/race"
	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/vm"
)

// NewLab returns a lab of real VMs, and their pool.
func NewLab(ctx context.Context, machine vm.Config) (*lab.Lab, *vm.Pool, error) {
	pool, err := vm.NewPool(ctx, machine)
	if err != nil {
		return nil, nil, err
	}
	table, err := symbols.Open(machine.Kernel.Vmlinux)
	if err != nil {
		return nil, nil, err
	}
	return &lab.Lab{NewVM: func() job.Runner { return pool.Single() }, Names: lab.NewNames(table.Frames, machine.Kernel.Source)}, pool, nil
}

// Race is a search for races on real VMs.
type Race struct {
	*race.Campaign
	Pool *vm.Pool
}

// NewRace is race.New on real VMs.
func NewRace(ctx context.Context, cfg race.Config, machine vm.Config, st *Station) (*Race, error) {
	l, pool, err := NewLab(ctx, machine)
	if err != nil {
		return nil, err
	}
	cfg.NewVM = func() job.Runner { return st.watched(l.NewVM()) }
	cfg.Names, cfg.VMs = l.Names, pool.Count()
	cfg.Emulated = func() bool { return pool.Accel() != vm.KVM }
	if cfg.Kernel, cfg.Machine, err = Identify(machine); err != nil {
		return nil, err
	}
	if node := st.fleet(); node != nil {
		var targets []string
		for _, s := range cfg.Subjects {
			targets = append(targets, s.Name)
		}
		cfg.Fleet, cfg.Role = raceFleet{cluster.NewQueue[race.Parcel](node, "race", machineKey(cfg.Kernel, cfg.Machine, slices.Sorted(slices.Values(targets))...)), node}, race.Feature(st.Role)
	}
	c, err := race.New(cfg)
	return &Race{c, pool}, err
}
