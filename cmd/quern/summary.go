package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/ledger"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/vm"
)

// terms checks what every search takes from the settings. The rest comes from its station and its VMs.
func (s *settings) terms(out *output) (t ledger.Terms, err error) {
	t = ledger.Terms{Limits: ledger.Limits{Duration: s.Duration.Duration, Programs: s.Programs, Findings: int(s.Findings)}, Seed: s.seed(), Now: time.Now, Note: out.note}
	t.Suppressions, err = finding.NewSuppressions(s.Suppress)
	return t, err
}

// summary is the part of a result that every search has.
type summary struct {
	// Findings are those of the search, as they are stored.
	Findings []store.Finding `json:"findings"`
	Seed     uint64          `json:"seed"`
	Workdir  string          `json:"workdir"`
	VMs      int             `json:"vms"`
	Accel    vm.Accel        `json:"accelerator"`
	// Cluster is set in one.
	Cluster *status.Link `json:"cluster,omitempty"`

	totals ledger.Totals
}

// summarize takes a pool that is nil for a search without VMs.
func (s *settings) summarize(st *station, seed uint64, totals ledger.Totals, pool *vm.Pool) (summary, error) {
	all, err := st.Store.Findings()
	r := summary{Seed: seed, Workdir: s.workdir(), Cluster: st.Link(), totals: totals}
	if r.Findings = slices.DeleteFunc(all, func(f store.Finding) bool { return !totals.Has(f.Finding) }); pool != nil {
		r.VMs, r.Accel = pool.Count(), pool.Accel()
	}
	return r, err
}

// conclude writes the JUnit file of a search that has gone well, and shows how far one has got that has not.
func (s *settings) conclude(st *station, r result, common *summary, base map[string]onBase, focus *focusResult, err error) error {
	if err == nil {
		err = common.writeJUnit(s.JUnit, st.Store, base, focus)
	}
	if err == nil {
		return nil
	}
	if common.totals.Programs > 0 {
		r.writeText(st.out)
	}
	return ownFailure{err}
}

// writeFindings has line give what follows each id.
func (r *summary) writeFindings(w io.Writer, line func(store.Finding) string) {
	writeLink(w, r.Cluster)
	fmt.Fprintf(w, "  reboots   %d, %d of them after a crash\n", r.totals.Reboots, r.totals.Crashes)
	if fmt.Fprintf(w, "  findings  %d", len(r.Findings)); r.totals.Suppressed > 0 {
		fmt.Fprintf(w, ", and %s suppressed", counted(r.totals.Suppressed, "sighting"))
	}
	fmt.Fprintln(w)
	for _, f := range r.Findings {
		fmt.Fprintf(w, "    %s  %s\n", f.ID, line(f))
	}
}

func (r *summary) writeNextSteps(w io.Writer) {
	workdir := shellescape.Quote(r.Workdir)
	if len(r.Findings) > 0 {
		fmt.Fprintf(w, "\nSee one with: quern findings show %s --workdir %s\n", r.Findings[0].ID, workdir)
	}
	if i := slices.IndexFunc(r.Findings, func(f store.Finding) bool { return f.Reproduction.State == store.Waiting }); i >= 0 {
		fmt.Fprintf(w, "Finish a reproducer with: quern repro %s --workdir %s\n", r.Findings[i].ID, workdir)
	}
}
