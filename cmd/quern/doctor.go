package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/bpf/smt"
	"github.com/quern-fuzz/quern/internal/cachedir"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/vm"
)

// The room that the default kernel's source and build take, and that a long campaign's store does.
const (
	cacheRoom   = 5 << 30
	workdirRoom = 1 << 30
)

type checkStatus string

const (
	checkOK      checkStatus = "ok"
	checkWarning checkStatus = "warning"
	checkFailed  checkStatus = "failed"
)

type check struct {
	Name   string      `json:"name"`
	Status checkStatus `json:"status"`
	Detail string      `json:"detail"`
}

type diagnosis struct {
	OK     bool    `json:"ok"`
	Checks []check `json:"checks"`
	// Install has the missing packages, as Debian and Ubuntu name them.
	Install []string `json:"install"`
}

func newDoctor(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the tools, the accelerator and the disk, and say what to install",
		Example: "  quern doctor\n  quern doctor --kernel ~/linux --json",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addKernelDir(cmd)
	s.addWorkdir(cmd)
	s.addSolver(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		d := &diagnosis{OK: true, Install: []string{}}
		d.checkVMs(out, s)
		d.checkKernel(out, s.Kernel)
		if solver, err := smt.Start(s.Solver); err != nil {
			d.add("solver", checkWarning, "only 'quern bpf' needs one: "+err.Error())
			d.Install = append(d.Install, smt.DefaultCommand)
		} else {
			solver.Close()
			d.add("solver", checkOK, cmp.Or(s.Solver, smt.DefaultCommand))
		}
		if cache, err := cachedir.Path(); err != nil {
			d.add("cache", checkFailed, err.Error())
		} else {
			d.checkDisk("cache", cache, cacheRoom)
		}
		d.checkDisk("work directory", s.workdir(), workdirRoom)
		if err := out.print(d); err != nil || d.OK {
			return err
		}
		return errCheckFailed
	}
	return cmd
}

func (d *diagnosis) add(name string, status checkStatus, detail string) {
	d.Checks = append(d.Checks, check{name, status, detail})
	d.OK = d.OK && status != checkFailed
}

func (d *diagnosis) checkVMs(out *output, s *settings) {
	qemu, err := vm.FindQEMU(cmp.Or(s.VM.QEMU, vm.DefaultQEMU))
	if err != nil {
		d.add("qemu", checkFailed, err.Error())
		d.Install = append(d.Install, "qemu-system-x86")
		return
	}
	d.add("qemu", checkOK, qemu)
	switch choice := vm.KnownAccel(qemu); choice.Accel {
	case vm.Auto:
		d.add("accelerator", checkOK, "/dev/kvm opens; the first boot will tell whether a guest runs on it")
	case vm.KVM:
		d.add("accelerator", checkOK, choice.String())
	default:
		d.add("accelerator", checkWarning, choice.String()+"; it works, but slowly")
	}
	if cfg, err := s.vmSettings(out); err != nil {
		d.add("VMs", checkFailed, err.Error())
	} else {
		d.add("VMs", checkOK, fmt.Sprintf("%s with %s and %d MB", counted(cfg.Count, "VM"), counted(cfg.CPUs, "CPU"), cfg.MemoryMB))
	}
}

func (d *diagnosis) checkKernel(out *output, dir string) {
	k, source, err := openKernel(out, dir)
	if err == nil && k == nil && source == "" {
		if source, err = kernel.DistroSource(); err != nil {
			d.Install = append(d.Install, kernel.DistroPackage)
		}
	}
	switch {
	case err != nil:
		d.add("kernel", checkFailed, err.Error())
	case k == nil:
		d.add("kernel", checkOK, "is built from "+source)
	default:
		d.add("kernel", checkOK, fmt.Sprintf("Linux %s in %s", k.Release, k.Dir))
		for _, advice := range k.Advice() {
			d.add("kernel", checkWarning, advice)
		}
	}
	var missing []string
	for _, t := range kernel.Tools() {
		// With a kernel at hand, only the executor is left to compile.
		if t.Err != nil && (k == nil || t.Name == "gcc" || t.Name == "stdio.h") {
			missing, d.Install = append(missing, t.Name), append(d.Install, t.Package)
		}
	}
	if missing != nil {
		d.add("build tools", checkFailed, "missing: "+strings.Join(missing, ", "))
	} else {
		d.add("build tools", checkOK, "installed")
	}
}

func (d *diagnosis) checkDisk(name, dir string, room uint64) {
	// A directory that is yet to be made will be on its parent's disk.
	existing := dir
	for _, err := os.Stat(existing); os.IsNotExist(err) && existing != filepath.Dir(existing); _, err = os.Stat(existing) {
		existing = filepath.Dir(existing)
	}
	if info, err := os.Stat(existing); err == nil && !info.IsDir() {
		d.add(name, checkFailed, existing+" is a file")
		return
	}
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Access(existing, unix.W_OK), unix.Statfs(existing, &disk)); err != nil {
		d.add(name, checkFailed, fmt.Sprintf("%s: %v", existing, err))
		return
	}
	const gigabyte = 1 << 30
	free := disk.Bavail * uint64(disk.Bsize)
	detail := fmt.Sprintf("%s, with %.1f GB free", dir, float64(free)/gigabyte)
	if free < room {
		d.add(name, checkWarning, fmt.Sprintf("%s; it may need %d GB", detail, room/gigabyte))
	} else {
		d.add(name, checkOK, detail)
	}
}

func (d *diagnosis) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range d.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.Status, c.Name, strings.ReplaceAll(c.Detail, "\n", "\n\t\t"))
	}
	_ = table.Flush() // as unchecked as the other prints
	if len(d.Install) > 0 {
		fmt.Fprintf(w, "\nOn Debian or Ubuntu: sudo apt-get install %s\n", strings.Join(slices.Compact(d.Install), " "))
	}
}
