package vm

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
)

var kernelParameters = []string{
	"quern.guest=1",
	"console=ttyS0", "earlyprintk=serial", "printk.devkmsg=on", "sysrq_always_enabled",
	// Printing is slow under emulation. The executor raises the level once the boot is over.
	"loglevel=5",
	// With -no-reboot, QEMU exits as soon as a report is complete.
	"oops=panic", "panic=-1",
	// Only an NMI gets a stack out of a CPU that spins with interrupts off.
	"unknown_nmi_panic",
	// KASAN must stop at its first report. Where it does not, one during the boot must not be its last.
	"kasan.fault=panic", "kasan_multi_shot",
	// The same block has the same address in every boot.
	"nokaslr", "norandmaps",
	// Closing a packet socket or an inotify descriptor waits for a grace period.
	"rcupdate.rcu_expedited=1",
	// A busy host must not make the guest distrust its fast clock or its timer.
	"tsc=reliable", "no_timer_check",
}

// FindQEMU returns the path of the QEMU program with the given name.
func FindQEMU(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("QEMU is needed; on Debian and Ubuntu, install qemu-system-x86: %w", err)
	}
	return path, nil
}

// Command returns the command with which a person boots the same machine, its console on their terminal.
func (c *Config) Command(accel Accel, image, initramfs string) ([]string, error) {
	if err := c.checkHardware(); err != nil {
		return nil, err
	}
	return append(append([]string{filepath.Base(c.QEMU)}, c.machine(accel, image, initramfs)...), "-serial", "stdio"), nil
}

// machine returns the arguments that the guest can tell.
func (c *Config) machine(accel Accel, image, initramfs string) []string {
	// A plain CPU is the fastest to emulate: no SMAP, and no string instructions that copy by bytes.
	cpu, accelerator := "qemu64", "tcg,thread=multi"
	if accel == KVM {
		cpu, accelerator = "host", "kvm"
	}
	parameters := strings.Join(kernelParameters, " ")
	if c.Sandbox != job.NoSandbox {
		parameters += " quern.sandbox=" + c.Sandbox.String()
	}
	return append([]string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-accel", accelerator, "-cpu", cpu, "-smp", strconv.Itoa(c.CPUs), "-m", strconv.Itoa(c.MemoryMB),
		"-machine", fmt.Sprintf("pc,max-ram-below-4g=%d,smm=off", lowRAM),
		// Reading the ACPI tables of the hot-plug slots would take a quarter of an emulated boot.
		"-global", "PIIX4_PM.acpi-root-pci-hotplug=off", "-global", "PIIX4_PM.acpi-pci-hotplug-with-bridge-support=off",
		"-kernel", image, "-initrd", initramfs,
		"-append", strings.TrimSpace(parameters + " " + c.Cmdline),
	}, c.hardware...)
}

// harness returns the arguments that link a VM to us: its RAM is descriptor 3, and its monitor 4.
func (c *Config) harness() []string {
	return []string{
		"-machine", "memory-backend=ram",
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=/proc/self/fd/3,share=on", c.MemoryMB),
		"-chardev", "socket,id=monitor,fd=4", "-mon", "chardev=monitor,mode=control",
		// The multiplexer turns an escape on standard input into a break, for SysRq.
		"-chardev", "stdio,id=console,mux=on,signal=off", "-serial", "chardev:console",
	}
}
