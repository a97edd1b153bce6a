// Package vm runs jobs in QEMU.
//
// A VM has no network that leads out, no share, and no disk that it can change. Its RAM is a memory file that the host maps
// too; jobs go in and traces come out through pages of it, and the console is the only other link.
// Nothing that the guest writes is trusted.
package vm

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Accel is how guest code is run.
type Accel string

// The accelerators. Auto is KVM if a guest boots on it, else emulation.
const (
	Auto     Accel = "auto"
	KVM      Accel = "kvm"
	Emulated Accel = "tcg"
)

// The defaults and limits of Config.
const (
	DefaultQEMU     = "qemu-system-x86_64"
	DefaultMemoryMB = 1024

	minMemoryMB = 256
	maxCPUs     = 64
	maxVMs      = 1024
	// QEMU itself, mostly its translated code, and our share of the VM.
	overheadMB = 512
)

// Config describes a pool of like VMs. A zero field has a default.
type Config struct {
	Kernel *kernel.Kernel
	// Count is by default as many as the host's cores and memory allow.
	Count    int
	CPUs     int
	MemoryMB int
	Accel    Accel
	QEMU     string
	// Cmdline is added to the kernel's command line.
	Cmdline string
	Sandbox job.Sandbox
	// Modules are loaded at boot, as Kernel.Modules gives them.
	Modules []kernel.Module
	// Devices are values of QEMU's -device. Those that would reach the host are refused.
	Devices []string
	// Disk is a raw or qcow2 image. Each VM starts with it as it is, and never changes it.
	Disk string
	// Volumes are mounted at boot, on RAM disks.
	Volumes []job.Volume
	// RebootAfter is the number of jobs that one boot runs. It bounds a history.
	RebootAfter int
	// ProgramTimeout is how long a job may run before its worker is killed.
	ProgramTimeout time.Duration
	// Silence is how long a VM may finish no job before it is given up.
	Silence time.Duration
	// NoSnapshots makes every VM boot, rather than start as a copy of one that has just booted.
	NoSnapshots bool
	// Breakpoints are kernel addresses; see Pool.Reached.
	Breakpoints []uint64

	// IsReport tells whether a console line starts a kernel report.
	IsReport func(line []byte) bool
	// Note, if set, is told what the user should know.
	Note func(string)
	// Debug, if set, gets the QEMU commands and the consoles.
	Debug io.Writer

	// hardware is QEMU's arguments for Devices and Disk.
	hardware   []string
	virtioDisk bool
}

// Complete fills in the defaults, and checks everything but the kernel.
func (c *Config) Complete() error {
	c.CPUs = cmp.Or(c.CPUs, 1)
	c.MemoryMB = cmp.Or(c.MemoryMB, DefaultMemoryMB)
	c.Accel = cmp.Or(c.Accel, Auto)
	c.QEMU = cmp.Or(c.QEMU, DefaultQEMU)
	c.ProgramTimeout = cmp.Or(c.ProgramTimeout, time.Second)
	// The fuzz profile's detectors report a hang after 20 to 30 s, and say more than we can.
	c.Silence = cmp.Or(c.Silence, 45*time.Second)
	if c.Note == nil {
		c.Note = func(string) {}
	}
	switch {
	case c.Accel != Auto && c.Accel != KVM && c.Accel != Emulated:
		return userinput.Errorf("the accelerator is %q, not one of %s, %s and %s", c.Accel, Auto, KVM, Emulated)
	case c.CPUs < 1 || c.CPUs > maxCPUs:
		return userinput.Errorf("a VM has 1 to %d CPUs, not %d", maxCPUs, c.CPUs)
	case c.MemoryMB < minMemoryMB:
		return userinput.Errorf("a VM needs at least %d MB of memory, not %d", minMemoryMB, c.MemoryMB)
	case c.Count < 0 || c.Count > maxVMs:
		return userinput.Errorf("there can be 1 to %d VMs, not %d", maxVMs, c.Count)
	}
	err := cmp.Or(c.checkHardware(), c.checkVolumes())
	if err != nil {
		return err
	}
	if c.QEMU, err = FindQEMU(c.QEMU); err != nil || c.Count > 0 {
		return err
	}
	c.Count, err = Capacity(c.CPUs, c.MemoryMB)
	return err
}

// Capacity returns how many VMs of a size this host can run well; at least one.
func Capacity(cpus, memoryMB int) (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemAvailable == nil {
		return 0, fmt.Errorf("cannot tell how much memory is free; give --vms: %w", err)
	}
	// GOMAXPROCS heeds both the affinity mask and a container's CPU limit.
	return max(1, min(runtime.GOMAXPROCS(0)/cpus, int(*info.MemAvailable>>10)/(memoryMB+overheadMB))), nil
}

// A boot costs seconds either way, and KVM runs many more jobs in a minute.
func (c *Config) rebootAfter(accel Accel) int {
	if accel == KVM {
		return cmp.Or(c.RebootAfter, 250_000)
	}
	return cmp.Or(c.RebootAfter, 50_000)
}
