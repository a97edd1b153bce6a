package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

const maxMutants, smallCorpus = 10_000, 100

type mutateResult struct {
	Seed uint64 `json:"seed"`
	// Corpus counts the inputs that were learned from.
	Corpus  int           `json:"corpus"`
	Mutants []shownMutant `json:"mutants"`
}

type shownMutant struct {
	Program string      `json:"program"`
	Steps   []shownStep `json:"steps"`
}

type shownStep struct {
	Mutator string `json:"mutator"`
	// Calls count from 1. The last is the one that the step was for.
	Calls []int  `json:"calls"`
	Why   string `json:"why"`
}

func newMutate(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mutate PROG",
		Short: "Show mutants of a program, and why each was made",
		Long: "Show mutants of a program, with a comment for each step. Nothing is run. If the work directory exists,\n" +
			"they draw on its corpus and on what its campaigns have learned.",
		Example: "  quern mutate test.syz\n  quern mutate --extend 3 --count 1 --seed 7 test.syz\n  quern mutate --disable guidance --json test.syz",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addDescriptions(cmd)
	s.addCalls(cmd)
	s.addMutation(cmd)
	setting(s, cmd.Flags().Uint64Var, "seed", "the `N` that random choices follow from (default: a new one, which is shown)",
		func(c *config.Config) *uint64 { return &c.Seed })
	count := cmd.Flags().Int("count", 3, "show `N` mutants")
	extend := cmd.Flags().Int("extend", 0, "add a run of calls beside call number `N`, as a campaign does to one that reached new code")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *count < 1 || *count > maxMutants {
			return userinput.Errorf("--count is from 1 to %d, not %d", maxMutants, *count)
		}
		cfg, err := s.campaignConfig(out)
		if err != nil {
			return err
		}
		p, err := readProgram(cfg.Target, args[0])
		if err != nil {
			return err
		}
		if *extend < 0 || *extend > len(p.Calls) {
			return userinput.Errorf("--extend %d: %s has %s", *extend, args[0], counted(len(p.Calls), "call"))
		}
		if err := s.loadWeights(out, &cfg); err != nil {
			return err
		}
		engine := cfg.NewEngine(cfg.Calls.Enabled)
		corpus, err := s.study(out, &cfg, engine)
		if err != nil {
			return err
		}
		seed, r := seedOf(p, corpus), rand.New(rand.NewPCG(cfg.Seed, 0))
		result := mutateResult{Seed: cfg.Seed, Corpus: len(corpus)}
		for range *count {
			if *extend > 0 {
				result.add(engine.Extend(r, seed.Input, *extend-1))
			} else {
				result.add(engine.Mutate(r, seed))
			}
		}
		return out.print(result)
	}
	return cmd
}

func readProgram(target *syzlang.Target, path string) (*prog.Prog, error) {
	text, err := userinput.ReadText(path, prog.MaxText)
	if err != nil {
		return nil, err
	}
	p, err := prog.Parse(target, path, text)
	if err != nil {
		return nil, userinput.Bad(withDescriptionsHint(err))
	}
	if len(p.Calls) == 0 {
		return nil, userinput.Errorf("%s has no calls", path)
	}
	return p, nil
}

// study teaches the engine the work directory's corpus. One that nobody has named need not exist.
func (s *settings) study(out *output, cfg *campaign.Config, engine *mutate.Engine) (corpus []mutate.Input, err error) {
	if _, missing := os.Stat(s.workdir()); missing == nil || s.Workdir != "" {
		db, err := store.Open(s.workdir())
		if err != nil {
			return nil, err
		}
		defer db.Close()
		enabled := map[*syzlang.Call]bool{}
		for _, c := range cfg.Calls.Enabled {
			enabled[c] = true
		}
		if corpus, err = campaign.Study(engine, db, func(text []byte) *prog.Prog {
			p, err := prog.Parse(cfg.Target, "", text)
			if err != nil || slices.ContainsFunc(p.Calls, func(c *prog.Call) bool { return !enabled[c.Desc] }) {
				return nil
			}
			return p
		}); err != nil {
			return nil, err
		}
	}
	if len(corpus) < smallCorpus {
		out.note(fmt.Sprintf("With %s of these calls in %s, the mutants follow mostly from the descriptions and the defaults", counted(len(corpus), "input"), s.workdir()))
	}
	return corpus, nil
}

// seedOf knows how a program's calls end if it is an input.
func seedOf(p *prog.Prog, corpus []mutate.Input) mutate.Seed {
	seed, text := mutate.Seed{Input: mutate.Input{Prog: p}}, p.Text()
	if i := slices.IndexFunc(corpus, func(in mutate.Input) bool {
		return len(in.Prog.Calls) == len(p.Calls) && bytes.Equal(in.Prog.Text(), text)
	}); i >= 0 {
		seed.Input = corpus[i]
	}
	if len(corpus) > 0 {
		seed.Donor = func(r *rand.Rand) *prog.Prog { return corpus[r.IntN(len(corpus))].Prog }
	}
	return seed
}

func (r *mutateResult) add(m mutate.Mutant) {
	shown := shownMutant{Program: string(m.Prog.Text()), Steps: []shownStep{}}
	for _, step := range m.Steps {
		calls := []int{}
		for _, c := range step.Calls {
			if i := slices.Index(m.Prog.Calls, c); i >= 0 {
				calls = append(calls, i+1)
			}
		}
		// A later step may have removed all that it made.
		if len(calls) > 0 || len(step.Calls) == 0 {
			shown.Steps = append(shown.Steps, shownStep{step.Mutator.String(), calls, step.Reason()})
		}
	}
	r.Mutants = append(r.Mutants, shown)
}

// writeText gives programs that can be saved and run.
func (r mutateResult) writeText(w io.Writer) {
	for n, m := range r.Mutants {
		if n > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "# Mutant %d of seed %d\n", n+1, r.Seed)
		explain := func(call int) {
			for _, step := range slices.Backward(m.Steps) {
				switch calls := len(step.Calls); {
				case calls == 0 && call == 0, calls == 1 && step.Calls[0] == call:
					fmt.Fprintf(w, "# %s: %s\n", step.Mutator, step.Why)
				case calls > 1 && step.Calls[0] == call:
					fmt.Fprintf(w, "# %s, in %d calls from here: %s\n", step.Mutator, calls, step.Why)
				}
			}
		}
		explain(0)
		for i, line := range slices.Collect(strings.Lines(m.Program)) {
			explain(i + 1)
			fmt.Fprint(w, line)
		}
	}
}
