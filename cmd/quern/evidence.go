package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
)

// evidence is that of the store, with what needs the kernel.
type evidence struct{ *store.Evidence }

func loadEvidence(db *store.Store, prefix string) (*evidence, error) {
	e, err := db.Evidence(prefix)
	return &evidence{e}, err
}

// kernel opens the one that crashed, unless it has been removed or built over.
func (e *evidence) kernel() (*kernel.Kernel, error) {
	k, err := kernel.Open(e.Seen.Kernel.Dir)
	if err == nil && k.BuildID != e.Seen.Kernel.Vmlinux() {
		return nil, fmt.Errorf("%s has been built again since", k.Dir)
	}
	return k, err
}

// checkModules fails if one that was loaded has been removed or built over.
func (e *evidence) checkModules() error {
	for _, m := range e.Seen.Machine.Modules {
		if err := m.Check(); err != nil {
			return err
		}
	}
	return nil
}

// moduleNames has the parameters too.
func moduleNames(modules []kernel.Module) []string {
	var names []string
	for _, m := range modules {
		names = append(names, strings.TrimSpace(m.Name+" "+m.Parameters))
	}
	return names
}

func (e *evidence) symbolize(db *store.Store, explainer *explain.Explainer) (x explain.Explanation, err error) {
	if e.Race != nil {
		x = explainer.At(e.Race.Accesses[0].At, e.Seen.Report.Text)
	} else if x, err = fuzz.Explain(explainer, e.Kind, e.Seen.Report); err != nil {
		return x, err
	}
	_ = db.SetExplanation(e.ID, e.Seen.Kernel.BuildID, x) // for the dashboard; the directory may be another user's
	return x, nil
}

// explain symbolizes the best report, or else returns one that was symbolized when it came.
func (e *evidence) explain(db *store.Store) (explain.Explanation, error) {
	bare := explain.Explanation{Report: e.Seen.Report.Text, Maintainers: []string{}, Lists: []string{}, Notes: []string{}}
	if bare.Report == "" {
		return bare, nil
	}
	k, gone := e.kernel()
	if gone = cmp.Or(gone, e.checkModules()); gone == nil {
		explainer, err := explain.Open(k, e.Seen.Machine.Modules...)
		if gone = err; err == nil {
			return e.symbolize(db, explainer)
		}
	}
	stored, found, err := db.Explanation(e.ID, e.Seen.Kernel.BuildID)
	if e.Race != nil {
		stored.Report = bare.Report
	}
	if !found && e.Kind != finding.Crash {
		return bare, nil
	} else if !found {
		bare.Notes = []string{fmt.Sprintf("The report is not symbolized: %v", cmp.Or(err, gone))}
		return bare, nil
	}
	return stored, err
}
