package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

const defaultWorkdir = "workdir"

// settings are a command's flags over its configuration file.
type settings struct {
	config.Config
	file  string
	debug bool
	// seenModules are those of a sighting, if Modules is taken from it.
	seenModules []kernel.Module
	// volumes are those of a sighting, or of the race targets.
	volumes []job.Volume
	// For each flag, what puts its value over the file's.
	overrides map[string]func(*config.Config)
}

// newSettings gives cmd its --config flag, and reads the file before cmd runs.
func newSettings(cmd *cobra.Command) *settings {
	s := &settings{overrides: map[string]func(*config.Config){}}
	cmd.Flags().StringVar(&s.file, "config", "", "read settings from `FILE` (default "+config.DefaultFile+", if it exists)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return s.load(cmd) }
	return s
}

// setting defines a flag that overrides one field of the file.
func setting[T any](s *settings, define func(*T, string, T, string), name, usage string, field func(*config.Config) *T) {
	var unset T
	define(field(&s.Config), name, unset, usage)
	s.overrides[name] = func(c *config.Config) { *field(c) = *field(&s.Config) }
}

func (s *settings) addWorkdir(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringVar, "workdir", "the `DIR` of the corpus and findings (default "+defaultWorkdir+"; in a kernel tree, ../TREE-"+defaultWorkdir+")",
		func(c *config.Config) *string { return &c.Workdir })
}

func (s *settings) workdir() string {
	if s.Workdir != "" {
		return s.Workdir
	}
	return outsideTree(defaultWorkdir)
}

// outsideTree places a directory here, or beside here if that is a kernel tree, which is never written to.
func outsideTree(name string) string {
	if here, err := os.Getwd(); err == nil && kernel.IsSourceTree(here) {
		return here + "-" + name
	}
	return name
}

func (s *settings) addDescriptions(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringArrayVar, "descriptions", "use the descriptions in `DIR`; may be repeated (default: the built-in ones)",
		func(c *config.Config) *[]string { return &c.Descriptions })
}

func (s *settings) addKernelDir(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringVar, "kernel", "the `DIR` of a built kernel or a source tree (default: the current tree, else the distribution's source)",
		func(c *config.Config) *string { return &c.Kernel })
}

// addKernel adds the flags of a command that boots a kernel.
func (s *settings) addKernel(cmd *cobra.Command) {
	s.addKernelDir(cmd)
	setting(s, cmd.Flags().StringVar, "accel", "`auto`, kvm or tcg, which is emulation (default auto)",
		func(c *config.Config) *string { return &c.VM.Accel })
	setting(s, cmd.Flags().StringVar, "cmdline", "add `TEXT` to the kernel's command line", func(c *config.Config) *string { return &c.VM.Cmdline })
	setting(s, cmd.Flags().StringVar, "sandbox", "run programs as root (`none`), as nobody (setuid), or as root of a user namespace (namespace) (default none)",
		func(c *config.Config) *string { return &c.Sandbox })
	setting(s, cmd.Flags().StringArrayVar, "module", "load a `MODULE`: a name, a .ko file or a directory of source, and then any NAME=VALUE parameters; may be repeated",
		func(c *config.Config) *[]string { return &c.Modules })
	setting(s, cmd.Flags().StringArrayVar, "device", "give QEMU one more -device, by its `SPEC`, such as edu; may be repeated",
		func(c *config.Config) *[]string { return &c.VM.Devices })
	setting(s, cmd.Flags().StringVar, "disk", "attach a raw or qcow2 `IMAGE` as /dev/vda; it is never changed", func(c *config.Config) *string { return &c.VM.Disk })
	cmd.Flags().BoolVar(&s.debug, "debug", false, "show the QEMU command and the console")
}

func (s *settings) addVMs(cmd *cobra.Command) {
	setting(s, cmd.Flags().Uint16Var, "vms", "run `N` VMs (default: as many as cores and memory allow)",
		func(c *config.Config) *uint16 { return &c.VMs })
}

// vmSettings returns the checked configuration of the VMs, without a kernel.
func (s *settings) vmSettings(out *output) (vm.Config, error) {
	cfg := vm.Config{
		Count:          int(s.VMs),
		CPUs:           int(s.VM.CPUs),
		MemoryMB:       int(s.VM.MemoryMB),
		Accel:          vm.Accel(s.VM.Accel),
		QEMU:           s.VM.QEMU,
		Cmdline:        s.VM.Cmdline,
		Devices:        s.VM.Devices,
		Disk:           s.VM.Disk,
		Volumes:        s.volumes,
		RebootAfter:    int(s.VM.RebootAfter),
		ProgramTimeout: s.VM.ProgramTimeout.Duration,
		Silence:        s.VM.SilenceTimeout.Duration,
		IsReport:       finding.IsReport,
		Note:           out.note,
	}
	if s.debug {
		cfg.Debug = out
	}
	var err error
	if cfg.Sandbox, err = job.ParseSandbox(s.Sandbox); err != nil {
		return cfg, userinput.Bad(err)
	}
	err = cfg.Complete()
	return cfg, err
}

// vmConfig also finds the kernel and the modules, building them if need be, once the rest is known to be right.
func (s *settings) vmConfig(ctx context.Context, out *output) (vm.Config, error) {
	cfg, err := s.vmSettings(out)
	if err == nil {
		cfg.Kernel, err = resolveKernel(ctx, out, s.Kernel)
	}
	if err == nil {
		cfg.Modules, err = cfg.Kernel.Modules(ctx, s.Modules, &buildProgress{out: out})
	}
	return cfg, err
}

func (s *settings) addFailOnFinding(cmd *cobra.Command) {
	setting(s, cmd.Flags().BoolVar, "fail-on-finding", "exit with status 1 if there is a finding",
		func(c *config.Config) *bool { return &c.FailOnFinding })
}

// addFindingFlags adds the flags of a command that may store findings.
func (s *settings) addFindingFlags(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringArrayVar, "suppress", "store no crash whose title or any line of whose report matches `REGEXP`; may be repeated",
		func(c *config.Config) *[]string { return &c.Suppress })
	s.addHook(cmd)
}

func (s *settings) addHook(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringVar, "on-finding", "run this shell `COMMAND` for each new finding, with the report as its input, and QUERN_ID and QUERN_TITLE set",
		func(c *config.Config) *string { return &c.OnFinding })
}

func (s *settings) hook(out *output) fuzz.Hook {
	return fuzz.Hook{Command: s.OnFinding, Workdir: s.workdir(), Output: out}
}

// announcer returns what tells the user and their command of a stored finding, and what waits until all are told.
func (s *settings) announcer(out *output, db *store.Store, machine vm.Config) (found func(ledger.Found), wait func()) {
	desk := &fuzz.Desk{Store: db, Kernel: machine.Kernel, Modules: machine.Modules, Hook: s.hook(out), Note: out.note}
	return func(f ledger.Found) {
		if f.First {
			out.note(announcementOf(f))
			desk.Take(f.Finding, f.Report, f.New)
		}
	}, desk.Wait
}

func announcementOf(f ledger.Found) string {
	return fmt.Sprintf("Finding %s: %s%s", f.ID, f.Title, garbledMark(f.Report.Garbled != ""))
}

// likeSighting makes the VM that of a sighting, as far as the user has not said otherwise.
func (s *settings) likeSighting(cmd *cobra.Command, m store.Machine) {
	s.VM.CPUs = cmp.Or(s.VM.CPUs, uint8(m.CPUs))
	s.VM.MemoryMB = cmp.Or(s.VM.MemoryMB, uint32(m.MemoryMB))
	s.Sandbox = cmp.Or(s.Sandbox, string(m.Sandbox))
	if len(s.Modules) == 0 {
		s.Modules, s.seenModules = kernel.Requests(m.Modules), m.Modules
	}
	s.volumes = m.Volumes
	if len(s.VM.Devices) == 0 {
		s.VM.Devices = m.Devices
	}
	if !cmd.Flags().Changed("disk") {
		s.VM.Disk = cmp.Or(s.VM.Disk, m.Disk)
	}
	if !cmd.Flags().Changed("cmdline") {
		s.VM.Cmdline = cmp.Or(s.VM.Cmdline, m.Cmdline)
	}
}

// printFindings prints a result that has some number of findings.
func (s *settings) printFindings(out *output, r result, findings int) error {
	if err := out.print(r); err != nil || findings == 0 || !s.FailOnFinding {
		return err
	}
	return errCheckFailed
}
