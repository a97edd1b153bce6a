package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

type coverResult struct {
	Kernel store.Kernel `json:"kernel"`
	Blocks int          `json:"blocks"`
	// Percentiles has the count at some places among the blocks, from the rarest on.
	Percentiles []percentile `json:"percentiles"`
	RarePercent float64      `json:"rare_percent"`
	RareBlocks  int          `json:"rare_blocks"`
	// DeniedShare is of the rare blocks.
	DeniedBlocks int          `json:"denied_blocks"`
	DeniedShare  float64      `json:"denied_share"`
	Rare         []rareBlock  `json:"rare,omitempty"`
	Focus        *focusResult `json:"focus,omitempty"`
	coverFiles
}

var percentiles = []int{1, 5, 10, 25, 50, 75, 95}

type percentile struct {
	Percent int `json:"percent"`
	cover.Count
}

type rareBlock struct {
	focus.Place
	PC string `json:"pc"`
	cover.Count
	Denied bool `json:"denied"`
	// Seed is the hash of an input, and Call the number of its call that reaches the block, from 0.
	Seed     string `json:"seed"`
	Call     int    `json:"call"`
	CallName string `json:"call_name"`
}

func newCover(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cover",
		Short: "Show how much the covered code has been tested",
		Long: "Show how many distinct inputs have reached the blocks of the last campaign's kernel, over all campaigns on it.\n" +
			"It boots nothing, and may run beside a campaign, whose counts it has within half a minute.",
		Example: "  quern cover\n  quern cover --rare | grep net/unix\n  quern cover --focus fix.patch --min-reached 80\n  quern cover --lcov kernel.info --html coverage",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addMovedKernel(cmd)
	s.addFocus(cmd, "give a verdict on each line of")
	rare := cmd.Flags().Bool("rare", false, "list the rare and the denied blocks by function and line, each with an input that reaches it")
	search := cmd.Flags().String("search", string(store.Fuzz), "show the counts of this `SEARCH`: fuzz, race or bpf")
	var files coverFiles
	cmd.Flags().StringVar(&files.LCOV, "lcov", "", "write how often each line has run to `FILE`, as an lcov tracefile")
	cmd.Flags().StringVar(&files.HTML, "html", "", "write the dashboard's heat map to `DIR`, as pages that need no server")
	cmd.RunE = s.withStore(func(cmd *cobra.Command, _ []string, db *store.Store) error {
		request, err := s.focusRequest(cmd.Context())
		if err = cmp.Or(err, files.check()); err != nil {
			return err
		}
		kind := store.Kind(*search)
		if !slices.Contains(store.Kinds, kind) {
			return userinput.Errorf("--search is one of %q, not %.40q", store.Kinds, kind)
		}
		survey, err := boost.ReadSurvey(db, kind)
		if err != nil {
			return err
		}
		r := summarizeCover(survey, cmp.Or(s.RarePercent, boost.DefaultPercent))
		if *rare || request != nil {
			if err := r.addLines(s, db, survey, *rare, request); err != nil {
				return err
			}
		}
		if r.coverFiles = files; files != (coverFiles{}) {
			var verdicts *focus.Report
			if r.Focus != nil {
				verdicts = r.Focus.Report
			}
			if err := files.write(cmd.Context(), out, s, db, kind, verdicts); err != nil {
				return err
			}
		}
		if err := out.print(r); err != nil || r.Focus == nil || r.Focus.Passed {
			return err
		}
		return errCheckFailed
	})
	return cmd
}

func summarizeCover(s *boost.Survey, rarePercent float64) *coverResult {
	rare := s.Ranking.Bottom(rarePercent)
	r := &coverResult{Kernel: s.Kernel, Blocks: len(s.Ranking), RarePercent: rarePercent, RareBlocks: len(rare), DeniedBlocks: len(s.Denied)}
	for _, b := range rare {
		if s.Denied[b.Block] {
			r.DeniedShare += 1 / float64(len(rare))
		}
	}
	for _, percent := range percentiles {
		r.Percentiles = append(r.Percentiles, percentile{percent, s.Ranking.At(float64(percent))})
	}
	return r
}

func (s *settings) addMovedKernel(cmd *cobra.Command) {
	s.addKernelDir(cmd)
	cmd.Flags().Lookup("kernel").Usage = "the `DIR` that the last campaign's kernel has moved to"
}

func (r *coverResult) addLines(s *settings, db *store.Store, survey *boost.Survey, rare bool, request *focus.Request) error {
	tree, err := heat.OpenTree(db, survey.Kernel, s.Kernel)
	if err != nil {
		return err
	}
	source, err := focus.Open(tree.Kernel, tree.Modules)
	if err != nil {
		return err
	}
	if request != nil {
		lines, err := source.Resolve(request)
		if err != nil {
			return err
		}
		r.Focus = s.judged(lines.Judge(survey.Census))
	}
	if !rare {
		return nil
	}
	work, err := survey.WorkList(db, r.RarePercent)
	for _, w := range work {
		r.Rare = append(r.Rare, rareBlock{source.Place(w.Block), fmt.Sprintf("%#x", w.Block.PC()), w.Count, survey.Denied[w.Block], w.Hash, w.Call, w.CallName})
	}
	slices.SortStableFunc(r.Rare, func(a, b rareBlock) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return err
}

func (r *coverResult) writeText(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if r.Rare != nil {
		fmt.Fprintln(table, "PLACE\tFUNCTION\tINPUTS\tHITS\tSTATE\tSEED\tCALL")
	} else if r.Focus == nil {
		fmt.Fprintln(table, "PERCENTILE\tINPUTS\tHITS")
		for _, p := range r.Percentiles {
			fmt.Fprintf(table, "%v\t%d\t%d\n", p.Percent, p.Inputs, p.Hits)
		}
	}
	for _, b := range r.Rare {
		state := map[bool]string{false: "rare", true: "denied"}[b.Denied]
		fmt.Fprintf(table, "%v\t%s\t%d\t%d\t%s\t%.12s\t#%d %s\n", b.Place, b.Function, b.Inputs, b.Hits, state, b.Seed, b.Call, b.CallName)
	}
	_ = table.Flush() // as unchecked as the other prints
	if r.Focus == nil || r.Rare != nil {
		fmt.Fprintf(w, "\n%s on Linux %s. The rarest %v%% are %d, and %.1f%% of those are denied.\n",
			counted(r.Blocks, "block"), r.Kernel.Release, r.RarePercent, r.RareBlocks, 100*r.DeniedShare)
	}
	if r.Rare != nil {
		fmt.Fprintln(w, "See a seed with: quern corpus show SEED")
	}
	if r.Focus != nil {
		r.Focus.writeLines(w)
		fmt.Fprintf(w, "\n%s\n", r.Focus.summary())
	}
	if r.LCOV != "" {
		fmt.Fprintf(w, "Wrote %s\n", r.LCOV)
	}
	if r.HTML != "" {
		fmt.Fprintf(w, "Wrote %s\n", filepath.Join(r.HTML, "index.html"))
	}
}
