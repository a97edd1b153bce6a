package ablate

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/quern-fuzz/quern/internal/bench"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// FocusRow is what an arm did for one line of its focus: of those that any run reached, the rarest in the warm corpus.
type FocusRow struct {
	Line         focus.Place `json:"line"`
	InputsBefore uint64      `json:"inputs_before"`
	// Reference and Gained are the inputs that the first arm and this one added.
	Reference bench.Spread `json:"reference_gained"`
	Gained    Comparison   `json:"gained"`
}

// resolveFocuses finds the arms' focuses in the kernel.
func (c *comparison) resolveFocuses(ctx context.Context) error {
	switch first := slices.IndexFunc(c.Arms, func(a Arm) bool { return a.aim != "" }); {
	case first < 0:
		return nil
	case c.Warm == 0:
		return userinput.Errorf("%s: a focus is measured from a warm corpus, by 'quern bench boost'", c.Arms[first].Name)
	case first == 0:
		return userinput.Errorf("%s: the first arm makes the warm corpus, so it cannot have a focus", c.Arms[0].Name)
	}
	// The debug information is larger than all the rest of a campaign.
	defer debug.FreeOSMemory()
	source, err := focus.Open(c.machine.Kernel, c.machine.Modules)
	if err != nil {
		return err
	}
	for i, arm := range c.Arms {
		if arm.aim == "" {
			continue
		}
		request, err := focus.Parse(ctx, []string{arm.aim}, ".")
		if err != nil {
			return err
		}
		if c.Arms[i].focus, err = source.Resolve(request); err != nil {
			return err
		}
	}
	return nil
}

// focusRow reads the counts from the runs' work directories. It returns nil if no line was reached.
func (c *comparison) focusRow(arm Arm) (*FocusRow, error) {
	var failed error
	lines := func(workdirs ...string) (each [][]focus.Line) {
		for _, dir := range workdirs {
			if survey, err := surveyOf(dir); err != nil {
				failed = errors.Join(failed, fmt.Errorf("the counts of a finished run are needed: %w", err))
			} else {
				each = append(each, arm.focus.Judge(survey.Census).Lines)
			}
		}
		return each
	}
	before, reference, own := lines(c.warm.dir), lines(c.workdirs(c.Arms[0])...), lines(c.workdirs(arm)...)
	if failed != nil {
		return nil, failed
	}
	return focusRowOf(before[0], reference, own), nil
}

// focusRowOf takes the same lines from the warm corpus and from each run.
func focusRowOf(before []focus.Line, reference, own [][]focus.Line) *FocusRow {
	rarest, all := -1, slices.Concat(reference, own)
	for i, l := range before {
		reached := slices.ContainsFunc(all, func(run []focus.Line) bool { return run[i].Verdict == focus.Reached })
		if reached && (rarest < 0 || l.Inputs < before[rarest].Inputs) {
			rarest = i
		}
	}
	if rarest < 0 {
		return nil
	}
	row := &FocusRow{Line: before[rarest].Place, InputsBefore: before[rarest].Inputs}
	// An estimate may fall where it takes over from the exact count.
	gained := func(run []focus.Line) float64 { return max(float64(run[rarest].Inputs)-float64(row.InputsBefore), 0) }
	row.Reference, row.Gained.Spread = bench.SpreadOf(reference, gained), bench.SpreadOf(own, gained)
	row.Gained.Ratio, row.Gained.P = row.Gained.Against(row.Reference)
	return row
}
