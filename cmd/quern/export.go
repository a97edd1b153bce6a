package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

const (
	exportedImage     = "bzImage"
	exportedInitramfs = "initramfs.cpio"
)

type exported struct {
	Dir   string   `json:"dir"`
	Files []string `json:"files"`
}

func newFindingsExport(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export ID [DIR]",
		Short: "Write a folder with all that a maintainer needs",
		Long: "Write a folder with the report as a mail draft, both reproducers, the kernel's configuration and image,\n" +
			"and a script that boots it in QEMU and runs the C reproducer. The folder must be new or empty, and is\n" +
			"finding-ID by default; beside a kernel tree, never in it. Nothing is sent.",
		Example: "  quern findings export 3f9a\n  quern findings export 3f9a ~/reports/eventfd",
		Args:    cobra.RangeArgs(1, 2),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	dir := cmd.Flags().StringP("out", "o", "", "the `DIR` to write, if it is not given after the id")
	cmd.RunE = s.withStore(func(cmd *cobra.Command, args []string, db *store.Store) error {
		e, err := loadEvidence(db, args[0])
		if err != nil {
			return err
		}
		result := exported{Dir: *dir}
		if len(args) == 2 {
			result.Dir = args[1]
		} else if result.Dir == "" {
			result.Dir = outsideTree("finding-" + e.ID)
		}
		dossier, err := e.dossier(cmd.Context(), out, db)
		if err != nil {
			return err
		}
		if result.Files, err = dossier.Export(result.Dir); err != nil {
			return err
		}
		return out.print(result)
	})
	return cmd
}

func (e *evidence) dossier(ctx context.Context, out *output, db *store.Store) (d explain.Dossier, err error) {
	seen := e.Seen
	d = explain.Dossier{
		Finding: e.Finding.Finding, Garbled: seen.Report.Garbled, Release: seen.Kernel.Release, BuildID: seen.Kernel.Vmlinux(),
		Modules: moduleNames(seen.Machine.Modules), Devices: seen.Machine.Devices, Sandbox: string(seen.Machine.Sandbox),
		Cmdline: seen.Machine.Cmdline, Config: []byte(seen.Kernel.Config), Log: seen.Log, Running: seen.Program,
		Program: e.Repro.Program, C: e.Repro.C, Rate: e.Repro.Rate(), Extra: map[string][]byte{},
	}
	if d.Explanation, err = e.explain(db); err != nil {
		return d, err
	}
	if writeup.KindOf(d.C) != "" {
		d.Listing, d.Program, d.Selftest = d.Program, nil, []byte(writeup.SelftestOf(d.Report))
	}
	if !e.Reproduced {
		out.note(fmt.Sprintf("There is no reproducer, so the folder has the programs since the boot; 'quern repro %s' tries to make one", e.ID))
		if d.History, err = e.History(); err != nil {
			return d, err
		}
	}
	// Only the executor can follow a schedule, so there is nothing for a bare VM to run.
	if e.Race != nil {
		return d, nil
	}
	m := seen.Machine
	machine := vm.Config{QEMU: vm.DefaultQEMU, CPUs: m.CPUs, MemoryMB: m.MemoryMB, Cmdline: m.Cmdline, Modules: m.Modules, Devices: m.Devices, Disk: m.Disk}
	if gone := e.checkModules(); gone != nil {
		out.note(fmt.Sprintf("The folder's %s has no modules: %v", exportedInitramfs, gone))
		machine.Modules = nil
	}
	if m.Disk != "" {
		d.Disk = filepath.Base(m.Disk)
		out.note(fmt.Sprintf("The disk image is not copied; run-qemu.sh names %s", m.Disk))
	}
	// Emulation works on every reader's machine.
	if d.QEMU, err = machine.Command(vm.Emulated, exportedImage, exportedInitramfs); err != nil {
		out.note(fmt.Sprintf("The folder has no run-qemu.sh: %v", err))
	}
	if k, gone := e.kernel(); gone != nil {
		out.note(fmt.Sprintf("The folder has no %s, so build one from kernel.config: %v", exportedImage, gone))
	} else if d.Extra[exportedImage], err = os.ReadFile(k.Image); err != nil {
		return d, err
	}
	d.Extra[exportedInitramfs], err = machine.Initramfs(ctx, e.Repro.C)
	return d, err
}

func (e exported) writeText(w io.Writer) {
	for _, file := range e.Files {
		fmt.Fprintln(w, file)
	}
	fmt.Fprintf(w, "\n%s", explain.BeforeSending)
}
