package main

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

func (s *settings) addFocus(cmd *cobra.Command, does string) {
	setting(s, cmd.Flags().StringArrayVar, "focus", does+" `WHAT`: a directory, a file, FILE:LINE[-LINE], a function, a patch or a git range; may be repeated",
		func(c *config.Config) *[]string { return &c.Focus })
	setting(s, cmd.Flags().Float64Var, "min-reached", "exit with status 1 if under this `PERCENT` of the focus's lines are reached",
		func(c *config.Config) *float64 { return &c.MinReached })
	s.addRarePercent(cmd)
}

func (s *settings) addRarePercent(cmd *cobra.Command) {
	setting(s, cmd.Flags().Float64Var, "rare-percent", "the `PERCENT` of the covered blocks that count as rare (default 5)",
		func(c *config.Config) *float64 { return &c.RarePercent })
}

func (s *settings) checkPercents() error {
	for name, percent := range map[string]float64{"min-reached": s.MinReached, "rare-percent": s.RarePercent} {
		if valid := percent >= 0 && percent <= 100; !valid {
			return userinput.Errorf("--%s is a percentage from 0 to 100, not %v", name, percent)
		}
	}
	return nil
}

// focusRequest checks all that needs no kernel. It returns nil if there is no focus.
func (s *settings) focusRequest(ctx context.Context) (*focus.Request, error) {
	if err := s.checkPercents(); err != nil {
		return nil, err
	}
	if len(s.Focus) == 0 && s.MinReached > 0 {
		return nil, userinput.Errorf("--min-reached needs a --focus")
	} else if len(s.Focus) == 0 {
		return nil, nil
	}
	// Quern's builds keep the source without its history.
	repository := "."
	if k, err := kernel.Open(s.Kernel); kernel.IsSourceTree(s.Kernel) {
		repository = s.Kernel
	} else if err == nil && s.Kernel != "" && kernel.HasGit(k.Source) {
		repository = k.Source
	}
	return focus.Parse(ctx, s.Focus, repository)
}

func resolveFocus(request *focus.Request, k *kernel.Kernel, modules []kernel.Module) (*focus.Map, error) {
	// The debug information is larger than all the rest of a campaign.
	defer debug.FreeOSMemory()
	source, err := focus.Open(k, modules)
	if err != nil {
		return nil, err
	}
	return source.Resolve(request)
}

type focusResult struct {
	*focus.Report
	MinPercent float64 `json:"min_percent"`
	Passed     bool    `json:"passed"`
}

func (s *settings) judged(r *focus.Report) *focusResult {
	return &focusResult{r, s.MinReached, r.Percent >= s.MinReached}
}

func (r *focusResult) summary() string {
	text := fmt.Sprintf("%d of %s reached (%.4g%%), by %s", r.Reached, counted(r.Judged(), "line"), r.Percent, counted(int(r.Inputs), "distinct input"))
	if r.NotCompiled > 0 {
		text += fmt.Sprintf("; %d not compiled in", r.NotCompiled)
	}
	if r.NotInstrumented > 0 {
		text += fmt.Sprintf("; %d more not instrumented", r.NotInstrumented)
	}
	if !r.Passed {
		text += fmt.Sprintf("; that is under the %v%% wanted", r.MinPercent)
	}
	return text
}

func describeLine(l focus.Line) string {
	if l.Inputs > 0 {
		return "reached by " + counted(int(l.Inputs), "input")
	}
	return string(l.Verdict)
}

func (r *focusResult) writeLines(w io.Writer) {
	const maxText = 90
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, l := range r.Lines {
		if l.Verdict == focus.NoCode {
			continue
		}
		fmt.Fprintf(table, "%v\t%s\t%.*s", l.Place, describeLine(l), maxText, strings.Join(strings.Fields(vm.Printable(l.Text)), " "))
		if l.BesideRemoval {
			fmt.Fprint(table, "  (beside removed lines)")
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // as unchecked as the other prints
}

func (r *focusResult) writeFiles(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "FILE\tREACHED\tNOT REACHED\tNOT COMPILED IN")
	var t focus.Tally
	for i, l := range r.Lines {
		if t.Add(l.Verdict); i+1 == len(r.Lines) || r.Lines[i+1].File != l.File {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\n", l.File, t.Reached, t.NotReached, t.NotCompiled)
			t = focus.Tally{}
		}
	}
	_ = table.Flush() // as unchecked as the other prints
}
