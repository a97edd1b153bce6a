package csource

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Setup is a set of things that the executor gives a program, and that a reproducer may need.
type Setup uint16

// The parts of a Setup.
const (
	// FixedAddresses puts all data where the executor does, so that it overlaps and overruns alike.
	FixedAddresses Setup = 1 << iota
	// Sysctls make the kernel panic at a report, and look for hung tasks often.
	Sysctls
	// Entropy keeps getrandom from blocking.
	Entropy
	// Network is a new network namespace with its loopback device up.
	Network
	// Directory is an empty tmpfs to work in, and a umask of zero.
	Directory
	// IPC is a new IPC namespace.
	IPC
	// Session makes the process a session's leader, without a terminal.
	Session
	// Signals are ignored, and a few blocked.
	Signals
	// Limits are those on descriptors, file size and address space.
	Limits
	// RealTime pins the threads to one CPU, with a real-time priority.
	RealTime
	// Capabilities drops those that the executor withholds.
	Capabilities
	// Descriptors puts 0 to 2 on /dev/null, and closes the rest.
	Descriptors
	// Thread makes the calls in a second thread, which shares its descriptors and is not the leader.
	Thread
	// Tap is the device syz_tun, with its addresses and routes.
	Tap

	// FullSetup is all of them.
	FullSetup = Tap<<1 - 1
)

type part struct {
	Setup
	name string
	// code brings it about: once if global, and otherwise in each process that makes calls.
	code   string
	global bool
}

// parts are in the order that they are set up.
var parts = []part{
	{FixedAddresses, "addresses", "", false},
	{Sysctls, "sysctls", "set_sysctls();", true},
	{Entropy, "entropy", "seed_random();", true},
	{Network, "network", "", false},
	{Tap, "tap", "", false},
	{Directory, "directory", "enter_empty_directory();", false},
	{IPC, "ipc", "new_ipc_namespace();", false},
	{Session, "session", "setsid();", false},
	{Signals, "signals", "ignore_signals();", false},
	{Limits, "limits", "set_limits(256 << 20);", false},
	{RealTime, "realtime", "run_undisturbed();", false},
	{Capabilities, "capabilities", "", false},
	{Descriptors, "descriptors", "reset_descriptors();", false},
	{Thread, "thread", "", false},
}

// Parts returns each part of s alone.
func (s Setup) Parts() []Setup {
	var list []Setup
	for _, p := range parts {
		if s&p.Setup != 0 {
			list = append(list, p.Setup)
		}
	}
	return list
}

func (s Setup) String() string {
	var names []string
	for _, p := range parts {
		if s&p.Setup != 0 {
			names = append(names, p.name)
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

// statement notes the helper that a line of set-up calls.
func (w *writer) statement(code string) string {
	name, _, _ := strings.Cut(code, "(")
	w.use(name)
	return code
}

func (w *writer) globalSetup(setup Setup) []string {
	var lines []string
	for _, p := range parts {
		if setup&p.Setup != 0 && p.global {
			lines = append(lines, w.statement(p.code))
		}
	}
	if w.used["enable_faults"] {
		lines = append(lines, "enable_faults();")
	}
	if w.sandbox == job.Namespace {
		lines = append(lines, w.statement("enter_user_namespace();"))
	}
	if !w.world.changes {
		lines = append(lines, w.networkSetup(setup)...)
	}
	return lines
}

func (w *writer) processSetup(setup Setup, who *job.Credentials) []string {
	if who != nil {
		setup |= Capabilities
	} else {
		who = &job.Credentials{Capabilities: math.MaxUint64}
	}
	var lines []string
	if w.world.changes {
		lines = w.networkSetup(setup)
	}
	for _, p := range parts {
		switch {
		case p.Setup == Capabilities && w.sandbox == job.Setuid:
			lines = append(lines, w.statement("become_nobody();"))
		case setup&p.Setup == 0 || p.global:
		case p.Setup == Capabilities:
			if who.UID != 0 || who.GID != 0 {
				lines = append(lines, w.statement(fmt.Sprintf("set_ids(/* uid */ %d, /* gid */ %d);", who.UID, who.GID)))
			}
			lines = append(lines, w.statement("set_capabilities("+number(who.Capabilities)+");"))
		case p.code != "":
			lines = append(lines, w.statement(p.code))
		}
	}
	return lines
}

// hints are the calls that suggest a part, by the start of their names.
var hints = map[Setup][]string{
	// The kernel knows a futex or a request by its address, from one call to the next.
	FixedAddresses: {"futex", "io_cancel", "set_robust_list"},
	Entropy:        {"getrandom"},
	Network | Tap:  {"syz_emit_ethernet", "syz_extract_tcp_res"},
	Directory:      {"syz_read_part_table"},
	IPC:            {"msg", "sem", "shm", "mq_"},
	Signals:        {"kill", "tkill", "tgkill", "rt_sig", "rt_tgsig", "signalfd", "pidfd_send_signal"},
}

// Likely returns the least that the calls suggest.
func Likely(steps []Step) Setup {
	var setup Setup
	for _, step := range steps {
		// Write reports what is wrong with a program.
		calls, _ := surveyAll(step.Prog)
		for _, c := range calls {
			setup |= c.suggests()
		}
	}
	return setup
}

func (c *call) suggests() Setup {
	var setup Setup
	for part, starts := range hints {
		if slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(c.Desc.Base, start) }) {
			setup |= part
		}
	}
	if len(c.pointers) == 0 {
		setup &^= FixedAddresses
	}
	if c.overruns() {
		setup |= FixedAddresses
	}
	if c.Props.Async {
		setup |= RealTime
	}
	if c.Desc.Base == "socket" && len(c.Args) > 0 {
		if family, ok := c.Args[0].(*prog.Int); !ok || family.Value() != unixFamily {
			setup |= Network
		}
	}
	for a := range c.places {
		switch a := a.(type) {
		case *prog.Data:
			if a.Of.Kind == syzlang.Filename && !bytes.HasPrefix(a.Bytes, []byte("/")) || bytes.HasPrefix(a.Bytes, []byte("./")) {
				setup |= Directory
			}
		case *prog.Res:
			if c.places[a].Dir != syzlang.Out && a.Use == prog.NoVar && a.Val < 3 && isDescriptor(a.Of.Resource) {
				setup |= Descriptors
			}
		}
	}
	return setup
}

func isDescriptor(r *syzlang.Resource) bool {
	for r.Parent != nil {
		r = r.Parent
	}
	return r.Name == "fd"
}
