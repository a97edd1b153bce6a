package syzcompat

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// ownDir is Quern's work directory inside a manager's, which neither looks at nor removes it.
const ownDir = "quern"

const bootImage = "/arch/x86/boot/bzImage"

// What becomes of each key of a manager's file.
var (
	usedKeys = []string{
		"target", "type", "http", "workdir", "syzkaller", "kernel_obj", "sandbox", "reproduce", "cover", "enable_syscalls", "disable_syscalls",
		"suppressions", "ignores", "vm", "vm.count", "vm.cpu", "vm.mem", "vm.kernel", "vm.cmdline", "vm.qemu", "vm.qemu_args", "experimental",
	}
	// These serve ssh, the root file system and the like, or ask for what Quern does anyway.
	needlessKeys = []string{
		"name", "rpc", "image", "sshkey", "ssh_user", "procs", "kernel_src", "kernel_build_src", "tag", "max_crash_logs", "raw_cover",
		"preserve_corpus", "execprog_bin_on_target", "executor_bin_on_target", "vm.initrd", "vm.image_device", "vm.network_device",
		"vm.snapshot", "experimental.remote_cover", "experimental.cover_edges",
	}
	// The rest cannot be honoured. Some have a word of advice.
	advice = map[string]string{
		"module_obj":                     "name modules with --module",
		"fuzzing_vms":                    "see --repro-share",
		"email_addrs":                    "see --on-finding",
		"interests":                      "every crash is kept",
		"experimental.descriptions_mode": "automatic calls are off unless --calls names them",
	}
)

// Config returns the settings that a manager's file stands for, and notes on what they leave out.
// Only the devices that allows accepts are taken.
func (m *Manager) Config(allows func(device string) bool) (config.Config, []string, error) {
	if m.Target != "linux/amd64" && m.Target != "linux/amd64/amd64" && m.Target != "" {
		return config.Config{}, nil, userinput.Errorf("%s: the target is %.80q, and Quern fuzzes only linux/amd64", m.File, m.Target)
	}
	for key, patterns := range map[string][]string{"suppressions": m.Suppressions, "ignores": m.Ignores} {
		for _, pattern := range patterns {
			if _, err := regexp.Compile(pattern); err != nil {
				return config.Config{}, nil, userinput.Errorf("%s: %s: %w", m.File, key, err)
			}
		}
	}
	t := &translation{Config: config.Config{
		Kernel: m.KernelObj, Sandbox: m.Sandbox, Suppress: slices.Concat(m.Suppressions, m.Ignores),
		// Quern's patterns are a superset.
		Calls: m.EnableSyscalls, SkipCalls: m.DisableSyscalls,
	}}
	t.noteKeys(m)
	t.takeHTTP(m.HTTP)
	if m.Workdir != "" {
		t.Workdir, t.ManagerCorpus = filepath.Join(m.Workdir, ownDir), filepath.Join(m.Workdir, CorpusFile)
	}
	if dir := m.Descriptions(); dir != "" {
		if files, _ := Files(dir); slices.ContainsFunc(files, func(f string) bool { return filepath.Ext(f) == ".txt" }) {
			t.Descriptions = []string{dir}
		} else {
			t.note("there are no descriptions in %s, so the built-in ones are used unless --descriptions names others", dir)
		}
	}
	if !m.Reproduce {
		t.ReproShare = new(0.0)
	}
	if !m.Cover {
		t.note("cover is false, but Quern always uses KCOV")
	}
	if m.Sandbox == "android" {
		t.note("Quern has no sandbox android; --sandbox setuid is the nearest")
	}
	if len(m.Ignores) > 0 {
		t.note("ignores are taken as suppressions: the report is not kept, but the VM is replaced")
	}
	if m.Type == "qemu" || m.Type == "" {
		t.takeVM(m.VM)
		t.takeQEMUArgs(m.VM.QEMUArgs, allows)
	} else {
		t.note("the type is %.80q, but Quern runs QEMU on this machine, and leaves out vm", m.Type)
	}
	return t.Config, t.notes, nil
}

type translation struct {
	config.Config
	notes []string
}

func (t *translation) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

// takeHTTP keeps to loopback, since a manager's page needs no token.
func (t *translation) takeHTTP(address string) {
	host, port, err := net.SplitHostPort(address)
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return
	}
	if t.HTTP = port; host != "localhost" && !net.ParseIP(host).IsLoopback() {
		t.note("the dashboard takes the port of http, on loopback; --http and a token let it listen further")
	}
}

// noteKeys shows no values, since some are secrets.
func (t *translation) noteKeys(m *Manager) {
	var notNeeded, notHonoured []string
	for _, key := range slices.Sorted(maps.Keys(m.values)) {
		switch {
		case slices.Contains(usedKeys, key):
		case slices.Contains(needlessKeys, key) || asksForNothing(key, m.values[key]):
			notNeeded = append(notNeeded, key)
		case advice[key] != "":
			notHonoured = append(notHonoured, key+" ("+advice[key]+")")
		default:
			notHonoured = append(notHonoured, key)
		}
	}
	if len(notNeeded) > 0 {
		t.note("Quern does not need %s", listed(notNeeded))
	}
	if len(notHonoured) > 0 {
		t.note("Quern cannot honour %s", listed(notHonoured))
	}
}

func asksForNothing(key string, value json.RawMessage) bool {
	text := strings.Join(strings.Fields(string(value)), "")
	return slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, text) || key == "experimental.descriptions_mode" && text == `"manual"`
}

// These words of a kernel's command line would take the initramfs or the console from the executor.
var ownCmdline = regexp.MustCompile(`^(root\w*|init|rdinit|initrd|noinitrd|console|earlyprintk|ip|nfsroot|ro|rw)(=|$)`)

func (t *translation) takeVM(vm ManagerVM) {
	t.VMs, t.VM.CPUs, t.VM.MemoryMB, t.VM.QEMU = max(vm.Count, 1), vm.CPU, vm.Mem, vm.QEMU
	tree, inTree := strings.CutSuffix(strings.Replace(vm.Kernel, "/arch/x86_64/boot/", "/arch/x86/boot/", 1), bootImage)
	switch {
	case t.Kernel == "" && inTree:
		t.Kernel = tree
	case t.Kernel == "":
		t.note("there is no kernel_obj, so the default kernel is used unless --kernel names another")
	case vm.Kernel != "" && tree != t.Kernel:
		t.note("Quern boots the kernel that was built in kernel_obj, not vm.kernel")
	}
	var kept, dropped []string
	for word := range strings.FieldsSeq(vm.Cmdline) {
		if ownCmdline.MatchString(word) {
			dropped = append(dropped, word)
		} else {
			kept = append(kept, word)
		}
	}
	if t.VM.Cmdline = strings.Join(kept, " "); len(dropped) > 0 {
		t.note("left out of vm.cmdline: %s", listed(dropped))
	}
}

var emulated = regexp.MustCompile(`^-accel tcg\b|^-(machine|M) .*\baccel=tcg(,|$)`)

// takeQEMUArgs keeps the devices, and the choice of emulation. No back end of a device is ever kept.
func (t *translation) takeQEMUArgs(args string, allows func(device string) bool) {
	var flags, dropped []string
	for word := range strings.FieldsSeq(args) {
		if strings.HasPrefix(word, "-") || len(flags) == 0 {
			// QEMU takes one dash or two.
			flags = append(flags, "-"+strings.TrimLeft(word, "-"))
		} else {
			flags[len(flags)-1] += " " + word
		}
	}
	for _, flag := range flags {
		if emulated.MatchString(flag) {
			t.VM.Accel = "tcg"
		}
		switch device, isDevice := strings.CutPrefix(flag, "-device "); {
		case isDevice && allows(device):
			if t.VM.Devices = append(t.VM.Devices, device); strings.Contains(device, ",drive=") {
				t.note("the device %.120q gets a blank drive", device)
			}
		case flag == "-enable-kvm", flag == "-accel kvm", flag == "-accel tcg":
			// KVM is used wherever it works.
		default:
			dropped = append(dropped, flag)
		}
	}
	if len(dropped) > 0 {
		t.note("left out of vm.qemu_args, of which only devices that do not reach the host are taken: %s", listed(dropped))
	}
}
