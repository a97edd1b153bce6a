package main

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/bench/peer"
	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

type peerResult struct{ *peer.Result }

func (r peerResult) writeText(w io.Writer) {
	r.WriteTable(w)
	fmt.Fprintf(w, "Written: %s\n", strings.Join(r.Files, " "))
}

// peerFlags are those of 'bench peer'. It reads no quern.toml, which could give one side what the other lacks.
type peerFlags struct {
	peer.Options
	settings           settings
	file, descriptions string
	planted            bool
	core               int
}

func newBenchPeer(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peer --peer-config FILE",
		Short: "Compare Quern with an already built syzkaller",
		Long: `Run syz-manager from a copy of its configuration, and then Quern, on the same kernel, calls, seeds and core.
Replay both corpora, and write a table and a plot of coverage, speed and bugs, with their overlap.
The ratio is Quern's median coverage over the peer's, after --duration.

Each run is saved under --out, and is used again. The defaults take about an hour and a half; keep the machine quiet.`,
		Example: "  quern bench peer --peer-config manager.cfg\n" +
			"  quern bench peer --peer-config manager.cfg --peer-duration 1h --only peer --core 0\n" +
			"  quern bench peer --peer-config manager.cfg --peer-duration 1h --only quern --core 1 --check 30",
		Args: cobra.NoArgs,
	}
	f := &peerFlags{Options: peer.Options{Note: out.note}}
	flags := cmd.Flags()
	flags.StringVar(&f.file, "peer-config", "", "the manager's configuration `FILE`")
	flags.StringVar(&f.Out, "out", "", "keep the runs, the table and the plot in `DIR` (default bench-peer)")
	flags.DurationVar(&f.Duration, "duration", 10*time.Minute, "how long Quern fuzzes, and when the sides are compared")
	flags.DurationVar(&f.PeerDuration, "peer-duration", 0, "how long the peer fuzzes (default: --duration)")
	flags.UintSliceVar(&f.Seeds, "seeds", []uint{1, 2, 3}, "run Quern with each of these `SEEDS`")
	flags.IntVar(&f.PeerRuns, "peer-runs", 0, "run the peer `N` times (default: once for each seed, or once if it runs longer)")
	flags.StringVar((*string)(&f.Only), "only", "", "run only this `SIDE`, quern or peer, and use what is saved of the other")
	flags.IntVar(&f.core, "core", bench.ThisCore, "run everything on core `N`; -1 for the one that Quern starts on")
	flags.StringVar(&f.descriptions, "descriptions", "peer", "the `SET` of descriptions, calls and seeds of Quern's side: peer or "+descriptions.Name)
	flags.StringVar(&f.Label, "label", "", "add `NAME` to the name of Quern's runs, to keep them beside others")
	flags.BoolVar(&f.planted, "planted", false, "fuzz the kernel with the planted bugs, switched on")
	flags.IntVar(&f.Check, "check", 0, "also run `N` of Quern's programs under syz-execprog, and compare the coverage")
	flags.BoolVar(&f.Rerun, "rerun", false, "replace Quern's saved runs")
	flags.BoolVar(&f.Remeasure, "remeasure", false, "replay the saved corpora again")
	flags.StringVar(&f.settings.Kernel, "kernel", "", "the `DIR` of both sides' kernel (default: kernel_obj; with --planted, build one)")
	flags.StringVar(&f.settings.VM.Cmdline, "cmdline", "", "add `TEXT` to both sides' kernel command line")
	flags.StringSliceVar(&f.settings.Disable, "disable", nil, "switch Quern's `FEATURES` off, under a --label: "+campaign.FeatureNames())
	flags.StringSliceVar(&f.settings.Enable, "enable", nil, "switch Quern's `FEATURES` on that are off by default, under a --label")
	flags.BoolVar(&f.settings.debug, "debug", false, "show the QEMU command and the console of Quern's VMs")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.complete(); err != nil {
			return err
		}
		if err := f.load(cmd, out); err != nil {
			return err
		}
		unpin, err := bench.Pin(f.core)
		if err != nil {
			return err
		}
		defer unpin()
		result, err := peer.Compare(cmd.Context(), f.Options)
		if err != nil {
			return err
		}
		return out.print(peerResult{result})
	}
	return cmd
}

var peerLabel = regexp.MustCompile(`^[\w-]{0,40}$`)

// complete checks the flags, and fills in the defaults that depend on others.
func (f *peerFlags) complete() error {
	f.PeerDuration, f.Out = cmp.Or(f.PeerDuration, f.Duration), cmp.Or(f.Out, outsideTree("bench-peer"))
	builtin := f.descriptions == descriptions.Name
	switch {
	case f.file == "":
		return userinput.Errorf("--peer-config is needed: the configuration file of a built syzkaller's manager")
	case f.Duration <= 0 || f.Duration%time.Second != 0 || f.PeerDuration%time.Second != 0:
		return userinput.Errorf("--duration and --peer-duration must be whole seconds, and more than zero")
	case f.PeerDuration < f.Duration:
		return userinput.Errorf("--peer-duration must be at least --duration, which is %v", f.Duration)
	case len(f.Seeds) == 0 || len(slices.Compact(slices.Sorted(slices.Values(f.Seeds)))) != len(f.Seeds):
		return userinput.Errorf("there must be a seed, and none twice")
	case f.PeerRuns < 0 || f.Check < 0:
		return userinput.Errorf("--peer-runs and --check cannot be negative")
	case f.Only != "" && f.Only != peer.Quern && f.Only != peer.Peer:
		return userinput.Errorf("--only is quern or peer, not %q", f.Only)
	case !builtin && f.descriptions != "peer":
		return userinput.Errorf("--descriptions is peer or %s, not %q", descriptions.Name, f.descriptions)
	case builtin && f.Check > 0:
		return userinput.Errorf("--check needs the peer's descriptions, since syz-execprog reads no others")
	case !peerLabel.MatchString(f.Label):
		return userinput.Errorf("--label takes up to 40 letters, digits, - and _, not %q", f.Label)
	case len(f.settings.Disable)+len(f.settings.Enable) > 0 && f.Label == "":
		return userinput.Errorf("--disable and --enable need a --label, so that their runs are not taken for ordinary ones")
	}
	name := string(peer.Quern)
	if builtin {
		name += "-" + descriptions.Name
	}
	f.Label = strings.TrimSuffix(name+"-"+f.Label, "-")
	if f.PeerDuration == f.Duration {
		f.PeerRuns = cmp.Or(f.PeerRuns, len(f.Seeds))
	}
	f.PeerRuns = cmp.Or(f.PeerRuns, 1)
	return nil
}

// load reads the manager's file and what it names.
func (f *peerFlags) load(cmd *cobra.Command, out *output) (err error) {
	if f.Manager, err = syzcompat.LoadManager(f.file); err != nil {
		return err
	}
	m, s := f.Manager, &f.settings
	if m.Descriptions() == "" {
		return userinput.Errorf("%s: the key syzkaller must name the peer's checkout, with its sys/linux", f.file)
	}
	s.Suppress = slices.Concat(m.Suppressions, m.Ignores)
	if f.descriptions != descriptions.Name {
		s.Descriptions = []string{m.Descriptions()}
	}
	if f.Campaign, err = s.campaignConfig(out); err != nil {
		return err
	}
	if f.Target = f.Campaign.Target; s.Descriptions == nil {
		if f.Target, err = loadTarget([]string{m.Descriptions()}); err != nil {
			return err
		}
	}
	if f.VM, err = s.vmSettings(out); err != nil {
		return err
	}
	if f.VM, err = peer.Machine(m, f.VM); err != nil {
		return err
	}
	if f.planted {
		if f.Planted = yardstick.Bugs(); s.Kernel == "" {
			if s.Kernel, err = buildYardstick(cmd.Context(), out); err != nil {
				return err
			}
		}
	}
	f.VM.Kernel, err = resolveKernel(cmd.Context(), out, cmp.Or(s.Kernel, m.KernelObj))
	return err
}
