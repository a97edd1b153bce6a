package peer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Conditions are what runs must share to be compared.
type Conditions struct {
	Kernel string `json:"kernel"`
	// Calls and Corpus are a count and a hash: of the enabled calls, and of the programs of the peer's corpus.db.
	Calls   string `json:"calls"`
	Corpus  string `json:"corpus"`
	Sandbox string `json:"sandbox"`
	Cmdline string `json:"cmdline"`
	// Machine has the VM's size, and how the peer is tuned.
	Machine string `json:"machine"`
}

func (c Conditions) match(want Conditions, where string) error {
	for _, term := range [][3]string{
		{"kernel", c.Kernel, want.Kernel}, {"set of calls", c.Calls, want.Calls}, {"first corpus", c.Corpus, want.Corpus},
		{"sandbox", c.Sandbox, want.Sandbox}, {"kernel command line", c.Cmdline, want.Cmdline}, {"machine", c.Machine, want.Machine},
	} {
		if term[1] != term[2] {
			return userinput.Errorf("%s is for another %s: %q, not %q; give another --out", where, term[0], term[1], term[2])
		}
	}
	return nil
}

// terms are what both sides get. The first run in a directory settles them.
type terms struct {
	Conditions Conditions `json:"conditions"`
	// LeftOut are the calls that Quern could not make then. They stay out when it learns to, so that
	// the peer's runs stay good.
	LeftOut []string `json:"left_out"`

	choice *calls.Choice
	corpus [][]byte
}

func agree(o Options) (*terms, error) {
	path := filepath.Join(o.Out, "terms.json")
	saved, err := readJSON[terms](path)
	t := &terms{}
	switch {
	case err == nil:
		t.LeftOut = saved.LeftOut
	case errors.Is(err, os.ErrNotExist):
		for _, c := range o.Target.Calls {
			if wire.CanRun(c) != nil {
				t.LeftOut = append(t.LeftOut, c.Name)
			}
		}
	default:
		return nil, err
	}
	if t.choice, err = chooseCalls(o.Manager, o.Target, t.LeftOut); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Manager.File, err)
	}
	if err := t.readCorpus(o); err != nil {
		return nil, err
	}
	var names [][]byte
	for _, c := range t.choice.Enabled {
		names = append(names, []byte(c.Name))
	}
	t.Conditions = Conditions{
		Kernel: o.VM.Kernel.BuildID, Calls: digest(names), Corpus: digest(t.corpus),
		Sandbox: o.VM.Sandbox.String(), Cmdline: strings.TrimSpace(o.cmdline()),
		Machine: fmt.Sprintf("%d CPUs, %d MB, %d procs, %s, %s", o.VM.CPUs, o.VM.MemoryMB, o.Manager.Procs, detailsOf(o.Manager).VM.QEMUArgs, o.Manager.VM.Cmdline),
	}
	if saved != nil {
		return t, saved.Conditions.match(t.Conditions, o.Out)
	}
	return t, writeJSON(path, t)
}

func digest(items [][]byte) string {
	sum := sha256.New()
	for _, item := range slices.SortedFunc(slices.Values(items), slices.Compare) {
		fmt.Fprintf(sum, "%d %s", len(item), item)
	}
	return fmt.Sprintf("%d-%.6x", len(items), sum.Sum(nil))
}

// chooseCalls returns the calls that the manager would enable, less some.
func chooseCalls(m *syzcompat.Manager, target *syzlang.Target, leftOut []string) (*calls.Choice, error) {
	choice, err := calls.Choose(target, m.EnableSyscalls, m.DisableSyscalls)
	if err != nil {
		return nil, err
	}
	mode := detailsOf(m).Experimental.DescriptionsMode
	automatic, manual := mode == "auto" || mode == "any", mode != "auto"
	out := setOf(leftOut)
	lacking := map[*syzlang.Call]string{}
	for _, c := range target.Calls {
		switch a := c.Attrs; {
		case out[c.Name]:
			lacking[c] = "left out on both sides"
		case a.Automatic && !automatic, !a.Automatic && !a.AutomaticHelper && !manual, a.Snapshot && !slices.Contains(m.EnableSyscalls, c.Name):
			lacking[c] = "the peer's mode leaves it out"
		}
	}
	return choice.Without(lacking)
}

// callLists returns the manager's enable_syscalls and disable_syscalls for the chosen calls.
func (t *terms) callLists(m *syzcompat.Manager, target *syzlang.Target) (enable, disable []string) {
	enable = append(slices.Clone(m.EnableSyscalls), slices.Sorted(maps.Keys(t.choice.Added))...)
	// To the manager, a name with no variant stands for all its variants too.
	needed := map[string]bool{}
	for _, c := range t.choice.Enabled {
		needed[c.Name], needed[c.Base] = true, true
	}
	disable = slices.Clone(m.DisableSyscalls)
	out := setOf(t.LeftOut)
	for _, c := range target.Calls {
		_, dropped := t.choice.Dropped[c.Name]
		_, baseAdded := t.choice.Added[c.Base]
		if !needed[c.Name] && (dropped && out[c.Name] || baseAdded) {
			disable = append(disable, c.Name)
		}
	}
	return enable, disable
}

// readCorpus takes those programs of the peer's own corpus that make only enabled calls.
func (t *terms) readCorpus(o Options) error {
	path := filepath.Join(o.Manager.Workdir, syzcompat.CorpusFile)
	if _, err := os.Stat(path); o.Manager.Workdir == "" || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	corpus, err := syzcompat.ReadCorpus(path)
	if err != nil {
		return err
	}
	enabled := setOf(t.choice.Enabled)
	for _, record := range corpus.Records {
		p, _, err := prog.Repair(o.Target, record.Key, record.Text)
		if err == nil && !slices.ContainsFunc(p.Calls, func(c *prog.Call) bool { return !enabled[c.Desc] }) {
			t.corpus = append(t.corpus, record.Text)
		}
	}
	o.Note(fmt.Sprintf("Both sides start from %d of the %d programs in %s", len(t.corpus), len(corpus.Records)+corpus.Lost, path))
	return nil
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
