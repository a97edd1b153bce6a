package csource

import (
	"slices"
	"strconv"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
)

const (
	unixFamily      = 1
	netlinkFamily   = 16
	bluetoothFamily = 31
)

// network is what the executor makes because of a program's calls.
type network struct {
	// devices are places in guest.Devices.
	devices   []int
	bluetooth bool
	// changes is set if a run may leave it changed, so that each needs its own.
	changes bool
}

func networkOf(steps []Step) (n network) {
	for _, step := range steps {
		for _, c := range step.Prog.Calls {
			n.bluetooth = n.bluetooth || c.Desc.Base == "syz_emit_vhci" || opens(c, "syz_init_net_socket", bluetoothFamily)
			n.changes = n.changes || opens(c, "socket", netlinkFamily)
			c.Walk(func(a prog.Arg, _ prog.Place) bool {
				if d, ok := a.(*prog.Data); ok && wire.DeviceOf(d) >= 0 {
					n.devices = append(n.devices, wire.DeviceOf(d))
				}
				return true
			})
		}
	}
	slices.Sort(n.devices)
	n.devices = slices.Compact(n.devices)
	n.changes = n.changes || n.bluetooth || len(n.devices) > 0
	return n
}

func opens(c *prog.Call, base string, family uint64) bool {
	if c.Desc.Base != base || len(c.Args) == 0 {
		return false
	}
	n, ok := c.Args[0].(*prog.Int)
	return ok && n.Value() == family
}

func (w *writer) networkSetup(setup Setup) (lines []string) {
	if setup&Network != 0 {
		lines = append(lines, w.statement("new_network();"))
	}
	if setup&Tap != 0 {
		lines = append(lines, w.statement("add_tap();"))
	}
	for _, i := range w.world.devices {
		lines = append(lines, w.statement("add_device("+strconv.Quote(guest.Devices()[i])+");"))
	}
	if w.world.bluetooth {
		lines = append(lines, w.statement("add_bluetooth();"))
	}
	return lines
}
