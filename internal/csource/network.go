package csource

import (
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
	// devices has a bit for each of guest.Devices.
	devices   uint64
	bluetooth bool
	// first is set if a call goes back to the first namespace.
	first bool
	// changes is set if a run may leave it changed, so that each needs its own.
	changes bool
}

func networkOf(steps []Step) (n network) {
	for _, step := range steps {
		for _, c := range step.Prog.Calls {
			n.bluetooth = n.bluetooth || c.Desc.Base == "syz_emit_vhci" || opens(c, "syz_init_net_socket", bluetoothFamily)
			n.first = n.first || n.bluetooth || c.Desc.Base == "syz_init_net_socket"
			n.changes = n.changes || opens(c, "socket", netlinkFamily)
			c.Walk(func(a prog.Arg, at prog.Place) bool {
				n.devices |= wire.DevicesIn(a, at)
				return true
			})
		}
	}
	n.changes = n.changes || n.bluetooth || n.devices != 0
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
	if setup&Network != 0 && w.world.first {
		lines = append(lines, w.statement("keep_first_network();"))
	}
	if setup&Network != 0 {
		lines = append(lines, w.statement("new_network();"))
	}
	if setup&Tap != 0 {
		lines = append(lines, w.statement("add_tap();"))
	}
	for i, name := range guest.Devices() {
		if w.world.devices>>i&1 != 0 {
			lines = append(lines, w.statement("add_device("+strconv.Quote(name)+");"))
		}
	}
	if w.world.bluetooth {
		lines = append(lines, w.statement("add_bluetooth();"))
	}
	return lines
}
