package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/wire"
)

const targetsUsage = "a `LIST` of what to look for races in: names that 'quern race targets' shows, and FILE.toml of your own"

func (s *settings) addTargets(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringArrayVar, "target", targetsUsage+" (default "+target.Default+")", func(c *config.Config) *[]string { return &c.Race.Targets })
}

func (s *settings) sequences() (int, error) {
	n := cmp.Or(int(s.Race.Sequences), 2)
	if n < 2 || n > wire.MaxSequences {
		return 0, userinput.Errorf("a group has 2 to %d sequences, not %d", wire.MaxSequences, n)
	}
	return n, nil
}

// raceSettings is vmSettings with what some targets need.
func (s *settings) raceSettings(out *output, targets target.Set) (vm.Config, error) {
	sequences, err := s.sequences()
	if err != nil {
		return vm.Config{}, err
	}
	s.VM.CPUs = max(s.VM.CPUs, uint8(sequences))
	for _, device := range targets.Devices() {
		if !slices.Contains(s.VM.Devices, device) {
			s.VM.Devices = append(s.VM.Devices, device)
		}
	}
	if s.volumes == nil {
		s.volumes = targets.Volumes()
	}
	return s.vmSettings(out)
}

// raceMachine also finds the kernel, or builds one for the targets.
func (s *settings) raceMachine(ctx context.Context, out *output, targets target.Set) (vm.Config, error) {
	cfg, err := s.raceSettings(out, targets)
	if err != nil {
		return cfg, err
	}
	k, source, err := openKernel(out, s.Kernel)
	// A tree that its owner has built in is still a source.
	if err != nil && kernel.IsSourceTree(s.Kernel) || k != nil && kernel.IsSourceTree(k.Dir) {
		k, source, err = nil, cmp.Or(s.Kernel, "."), nil
	}
	if k == nil && err == nil {
		k, err = (&buildProgress{out: out}).build(ctx, targets.Spec(kernel.Spec{Source: source}))
	}
	if err == nil {
		cfg.Kernel, err = k, targets.Check(k)
	}
	if err == nil {
		cfg.Modules, err = k.Modules(ctx, s.Modules, &buildProgress{out: out})
	}
	return cfg, err
}

type targetList struct {
	Targets target.Set `json:"targets"`
}

func newRaceTargets(out *output) *cobra.Command {
	return &cobra.Command{
		Use:     "targets [NAME|FILE.toml]...",
		Short:   "List the targets, or check your own",
		Example: "  quern race targets\n  quern race targets mine.toml --json",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = target.Names()
			}
			set, err := target.Load(args...)
			if err != nil {
				return err
			}
			return out.print(targetList{set})
		},
	}
}

func (l targetList) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TARGET\tABOUT\tTRACES")
	for _, t := range l.Targets {
		traces := strings.Join(t.Own, " ")
		if t.Extends != "" {
			traces += ", and as " + t.Extends
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", t.Name, strings.Join(strings.Fields(vm.Printable(t.About)), " "), traces)
	}
	_ = table.Flush() // as unchecked as the other prints
}
