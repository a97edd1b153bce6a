package peer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

// details are the settings that only a run of the peer itself needs, with the manager's defaults.
type details struct {
	SSHKey  string `json:"sshkey"`
	SSHUser string `json:"ssh_user"`
	VM      struct {
		QEMUArgs      string `json:"qemu_args"`
		ImageDevice   string `json:"image_device"`
		NetworkDevice string `json:"network_device"`
		Initrd        string `json:"initrd"`
	} `json:"vm"`
	Experimental struct {
		DescriptionsMode string `json:"descriptions_mode"`
	} `json:"experimental"`
}

func detailsOf(m *syzcompat.Manager) details {
	d := details{SSHUser: "root"}
	d.VM.QEMUArgs, d.VM.ImageDevice, d.VM.NetworkDevice = "-enable-kvm -cpu host,migratable=off", "hda", "e1000"
	_ = json.Unmarshal(m.JSON, &d) // the manager will name a value of the wrong type
	return d
}

var asksForKVM = regexp.MustCompile(`-enable-kvm\b|accel[= ]+kvm\b`)

// Machine returns a VM like the manager's, for Quern's side.
func Machine(m *syzcompat.Manager, cfg vm.Config) (vm.Config, error) {
	cfg.Count, cfg.CPUs, cfg.MemoryMB, cfg.QEMU = 1, int(cmp.Or(m.VM.CPU, 1)), int(cmp.Or(m.VM.Mem, 1024)), cmp.Or(m.VM.QEMU, cfg.QEMU)
	cfg.Accel = vm.Emulated
	if asksForKVM.MatchString(detailsOf(m).VM.QEMUArgs) {
		cfg.Accel = vm.KVM
	}
	var err error
	if cfg.Sandbox, err = job.ParseSandbox(m.Sandbox); err != nil {
		return cfg, userinput.Errorf("%s: %w", m.File, err)
	}
	err = cfg.Complete()
	return cfg, err
}

// QEMU's options that give a guest a network or the host's files.
var waysOut = strings.Fields("net netdev nic virtfs fsdev drive blockdev hda hdb hdc hdd chardev readconfig vnc spice audiodev")

func (o *Options) managerBinary() string {
	return filepath.Join(o.Manager.Syzkaller, "bin", "syz-manager")
}

func (o *Options) guestBinary(name string) string {
	return filepath.Join(o.Manager.Syzkaller, "bin", "linux_amd64", name)
}

// checkManager refuses a peer that cannot be run, or not safely.
func (o *Options) checkManager() error {
	m := o.Manager
	switch {
	case m.Type != "qemu":
		return userinput.Errorf("%s: the type is %q, and only qemu can be compared", m.File, m.Type)
	case filepath.Base(m.Image) == "9p":
		return userinput.Errorf("%s: the image 9p shows the guest the host's files; give a disk image", m.File)
	case !m.Cover:
		return userinput.Errorf("%s: cover is off, so the peer would keep no corpus", m.File)
	}
	args := strings.Fields(m.VM.QEMUArgs)
	for i, arg := range args {
		isDevice := i > 0 && strings.TrimLeft(args[i-1], "-") == "device"
		if strings.HasPrefix(arg, "-") && slices.Contains(waysOut, strings.TrimLeft(arg, "-")) || isDevice && vm.CheckDevice(arg) != nil {
			return userinput.Errorf("%s: %s in qemu_args may lead out of the VM; remove it", m.File, arg)
		}
	}
	needed := []string{o.managerBinary()}
	if o.Check > 0 {
		needed = append(needed, o.guestBinary("syz-execprog"), o.guestBinary("syz-executor"))
	}
	for _, path := range needed {
		if _, err := os.Stat(path); err != nil {
			return userinput.Errorf("%s: the peer must be built already: %w", m.File, err)
		}
	}
	return nil
}

// object is a JSON object whose other keys stay as they are.
type object map[string]json.RawMessage

func set[T string | int | bool | []string | object](o object, key string, value T) {
	// The manager matches keys without regard to case.
	o.remove(func(k string) bool { return k == key })
	o[key], _ = json.Marshal(value) // these types cannot fail
}

func (o object) remove(unwanted func(key string) bool) {
	for key := range o {
		if unwanted(strings.ToLower(key)) {
			delete(o, key)
		}
	}
}

// Keys that make a manager talk to others, or spend its VM on anything but fuzzing.
var unwantedKeys = []string{"hub_", "dashboard_", "email_addrs", "asset_storage", "fuzzing_vms", "strace_bin", "memory_dump"}

// managerConfig returns the copy of the configuration that the peer runs from.
func (c *comparison) managerConfig(workdir string) ([]byte, error) {
	m := c.Manager
	top, parts := object{}, struct{ VM object }{object{}}
	if err := cmp.Or(json.Unmarshal(m.JSON, &top), json.Unmarshal(m.JSON, &parts)); err != nil || parts.VM == nil {
		return nil, userinput.Bad(fmt.Errorf("%s: vm must be an object", m.File))
	}
	top.remove(func(key string) bool {
		return slices.ContainsFunc(unwantedKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	set(top, "workdir", workdir)
	set(top, "http", "127.0.0.1:0")
	set(top, "rpc", "127.0.0.1:0")
	set(top, "reproduce", false)
	set(top, "kernel_obj", filepath.Dir(c.VM.Kernel.Vmlinux))
	enable, disable := c.callLists(m, c.Target)
	set(top, "enable_syscalls", enable)
	set(top, "disable_syscalls", disable)
	set(parts.VM, "count", 1)
	set(parts.VM, "snapshot", true) // or the image would be written to
	set(parts.VM, "kernel", c.VM.Kernel.Image)
	set(parts.VM, "cmdline", strings.TrimSpace(m.VM.Cmdline+" "+c.cmdline()))
	set(top, "vm", parts.VM)
	return json.MarshalIndent(top, "", "\t")
}
