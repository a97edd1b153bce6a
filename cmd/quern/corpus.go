package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/prog"
)

func newCorpus(out *output) *cobra.Command {
	return group("corpus", "Look at, learn from, distil, import and export the inputs that campaigns keep",
		newCorpusStats(out), newCorpusShow(out), newCorpusReplay(out), newCorpusImport(out), newCorpusExport(out), newCorpusLearn(out), newCorpusDistil(out))
}

// withStore makes a command's action out of one that reads the work directory.
func (s *settings) withStore(use func(*cobra.Command, []string, *store.Store) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		db, err := store.Open(s.workdir())
		if err != nil {
			return err
		}
		defer db.Close()
		return use(cmd, args, db)
	}
}

type corpusStats struct {
	Programs int `json:"programs"`
	// Blocks are those claimed on Kernel, which is the last campaign's.
	Blocks    int            `json:"blocks"`
	Kernel    store.Kernel   `json:"kernel"`
	Origins   map[string]int `json:"origins"`
	Campaigns int            `json:"campaigns"`
	Executed  store.Effort   `json:"executed"`
}

func newCorpusStats(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "stats",
		Short:   "Count the inputs and their coverage",
		Example: "  quern corpus stats --workdir ~/fuzz/linux",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	cmd.RunE = s.withStore(func(_ *cobra.Command, _ []string, db *store.Store) error {
		past, err := db.Past(store.Fuzz)
		if err != nil {
			return err
		}
		corpus, err := db.Corpus(store.Fuzz, past.Kernel.BuildID)
		if err != nil {
			return err
		}
		stats := corpusStats{len(corpus.Inputs), len(corpus.Blocks), past.Kernel, map[string]int{}, past.Campaigns, past.Effort}
		for _, in := range corpus.Inputs {
			stats.Origins[in.Origin]++
		}
		return out.print(stats)
	})
	return cmd
}

func (c corpusStats) writeText(w io.Writer) {
	fmt.Fprintf(w, "programs   %d\n", c.Programs)
	if c.Campaigns > 0 {
		fmt.Fprintf(w, "blocks     %d, on Linux %s (build id %s)\n", c.Blocks, c.Kernel.Release, c.Kernel.BuildID)
	}
	fmt.Fprintf(w, "campaigns  %d, which ran %d programs in %v\n", c.Campaigns, c.Executed.Programs, wholeSeconds(c.Executed.Seconds))
}

type shownInput struct {
	Hash    string `json:"hash"`
	Origin  string `json:"origin"`
	Program string `json:"program"`
}

func newCorpusShow(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show HASH",
		Short:   "Print an input, by the start of its hash",
		Example: "  quern corpus show 9c1f0a77 > seed.syz",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	cmd.RunE = s.withStore(func(_ *cobra.Command, args []string, db *store.Store) error {
		corpus, err := db.Corpus(store.Fuzz, "")
		if err != nil {
			return err
		}
		matches := slices.DeleteFunc(corpus.Inputs, func(in store.Input) bool { return !strings.HasPrefix(in.Hash, args[0]) })
		if len(matches) != 1 {
			return userinput.Errorf("%s in %s have a hash that starts with %q", counted(len(matches), "input"), s.workdir(), args[0])
		}
		return out.print(shownInput{matches[0].Hash, matches[0].Origin, string(matches[0].Text)})
	})
	return cmd
}

func (in shownInput) writeText(w io.Writer) { fmt.Fprint(w, in.Program) }

type replayResult struct {
	Programs int `json:"programs"`
	// Unreadable inputs do not fit the descriptions.
	Unreadable int `json:"unreadable"`
	Blocks     int `json:"blocks"`
	// Claimed are the blocks that campaigns on this kernel have claimed, and Returned those of them that were reached again.
	Claimed  int               `json:"claimed"`
	Returned int               `json:"returned"`
	Ratio    float64           `json:"ratio"`
	Findings []finding.Finding `json:"findings"`
}

func newCorpusReplay(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Run every input again, and see how much of its coverage comes back",
		Long: "Run every input once, on fresh VMs and each in a fresh worker. Nothing is stored.\n" +
			"Unless a kernel is named, it is the last campaign's.",
		Example: "  quern corpus replay\n  quern corpus replay --kernel ~/linux --fail-on-finding",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addKernel(cmd)
	s.addDescriptions(cmd)
	s.addVMs(cmd)
	s.addFailOnFinding(cmd)
	cmd.RunE = s.withStore(func(cmd *cobra.Command, _ []string, db *store.Store) error {
		result, err := replay(cmd.Context(), out, s, db)
		if err != nil {
			return err
		}
		return s.printFindings(out, result, len(result.Findings))
	})
	return cmd
}

func replay(ctx context.Context, out *output, s *settings, db *store.Store) (*replayResult, error) {
	target, err := loadTarget(s.Descriptions)
	if err != nil {
		return nil, err
	}
	if s.Kernel == "" {
		past, err := db.Past(store.Fuzz)
		if err != nil {
			return nil, err
		}
		s.Kernel = past.Kernel.Dir
	}
	machine, err := s.vmConfig(ctx, out)
	if err != nil {
		return nil, err
	}
	pool, err := vm.NewPool(ctx, machine)
	if err != nil {
		return nil, err
	}
	corpus, err := db.Corpus(store.Fuzz, machine.Kernel.BuildID)
	if err != nil {
		return nil, err
	}
	var programs []*prog.Prog
	for _, in := range corpus.Inputs {
		if p, _, err := prog.Repair(target, in.Hash, in.Text); err == nil && len(p.Calls) > 0 {
			programs = append(programs, p)
		}
	}
	result := &replayResult{Programs: len(programs), Unreadable: len(corpus.Inputs) - len(programs), Findings: []finding.Finding{}}
	var reached cover.Set[cover.Block]
	err = job.Serve(ctx, pool, func(ctx context.Context, session *job.Session) (err error) {
		reached, err = campaign.Replay(ctx, session, programs, func(done int) {
			if done == len(programs) && out.onTerminal() {
				out.showStatus("")
			} else if out.onTerminal() {
				out.showStatus(fmt.Sprintf("Replayed %d of %d inputs", done, len(programs)))
			}
		})
		for _, outage := range session.Outages() {
			if f, crashed := finding.FromOutage(outage); crashed && !slices.Contains(result.Findings, f) {
				result.Findings = append(result.Findings, f)
			}
		}
		return err
	})
	result.Blocks, result.Claimed, result.Returned = len(reached), len(corpus.Blocks), len(reached.Intersect(corpus.Blocks))
	result.Ratio = share(float64(result.Returned), float64(result.Claimed))
	return result, err
}

func (r *replayResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s reached %s\n", counted(r.Programs, "input"), counted(r.Blocks, "block"))
	if r.Unreadable > 0 {
		fmt.Fprintf(w, "%d more did not fit the descriptions\n", r.Unreadable)
	}
	if r.Claimed > 0 {
		fmt.Fprintf(w, "%d of the %d claimed blocks came back: %.1f%%\n", r.Returned, r.Claimed, 100*r.Ratio)
	} else {
		fmt.Fprintln(w, "No campaign has claimed blocks on this kernel")
	}
	for _, f := range r.Findings {
		fmt.Fprintf(w, "Crash: %s\n", f.Title)
	}
}
