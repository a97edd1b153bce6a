package main

import (
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/store"
)

type distilResult struct {
	store.Distilled
	DryRun bool `json:"dry_run"`
}

func newCorpusDistil(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "distil",
		Aliases: []string{"distill"},
		Short:   "Drop the inputs whose blocks quicker ones reach too",
		Long: "Keep, for each block of the last three kernels, the quickest input that reaches it, and all that were imported or\n" +
			"have not run on the last. Forget the coverage of older kernels. Long campaigns do this by themselves.",
		Example: "  quern corpus distil --dry-run\n  quern corpus distil --workdir ~/fuzz/linux",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "only count")
	cmd.RunE = s.withStore(func(_ *cobra.Command, _ []string, db *store.Store) error {
		d, err := db.Distil(store.Fuzz, math.MaxInt64, *dryRun)
		if err != nil {
			return err
		}
		return out.print(distilResult{d, *dryRun})
	})
	return cmd
}

func (r distilResult) writeText(w io.Writer) {
	keeps, forgets := "Kept", "Forgot"
	if r.DryRun {
		keeps, forgets = "Would keep", "Would forget"
	}
	fmt.Fprintf(w, "%s %d of %s\n", keeps, r.After, counted(r.Before, "input"))
	if r.Kernels > 0 {
		fmt.Fprintf(w, "%s the coverage of %s\n", forgets, counted(r.Kernels, "older kernel"))
	}
}
