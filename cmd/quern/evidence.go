package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
)

// evidence is all that a work directory has of a finding.
type evidence struct {
	store.Finding
	seen  store.Sighting
	repro store.Reproduction
	// race is nil for any other kind.
	race *finding.RaceReport
}

func loadEvidence(db *store.Store, prefix string) (*evidence, error) {
	f, err := db.Finding(prefix)
	if err != nil {
		return nil, err
	}
	sightings, err := db.Sightings(f.ID)
	if err != nil {
		return nil, err
	}
	e := &evidence{Finding: f, seen: sightings[0]}
	if f.Kind == finding.Race {
		if e.race, err = db.Race(f.ID); err != nil {
			return nil, err
		}
		e.seen.Report.Text = e.race.Text(f.Title)
	}
	e.repro, err = db.Reproduction(f.ID)
	return e, err
}

// kernel opens the one that crashed, unless it has been removed or built over.
func (e *evidence) kernel() (*kernel.Kernel, error) {
	k, err := kernel.Open(e.seen.Kernel.Dir)
	if err == nil && k.BuildID != e.seen.Kernel.Vmlinux() {
		return nil, fmt.Errorf("%s has been built again since", k.Dir)
	}
	return k, err
}

// checkModules fails if one that was loaded has been removed or built over.
func (e *evidence) checkModules() error {
	for _, m := range e.seen.Machine.Modules {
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

// explain symbolizes the best report, or else returns one that was symbolized when it came.
func (e *evidence) explain(db *store.Store) (explain.Explanation, error) {
	bare := explain.Explanation{Report: e.seen.Report.Text, Maintainers: []string{}, Lists: []string{}, Notes: []string{}}
	if bare.Report == "" {
		return bare, nil
	}
	k, gone := e.kernel()
	if gone = cmp.Or(gone, e.checkModules()); gone == nil {
		explainer, err := explain.Open(k, e.seen.Machine.Modules...)
		if gone = err; err == nil && e.race != nil {
			return explainer.At(e.race.Accesses[0].At, bare.Report), nil
		} else if err == nil {
			return fuzz.Explain(explainer, e.Kind, e.seen.Report)
		}
	}
	stored, found, err := db.Explanation(e.ID, e.seen.Kernel.BuildID)
	if !found && e.Kind != finding.Crash {
		return bare, nil
	} else if !found {
		bare.Notes = []string{fmt.Sprintf("The report is not symbolized: %v", cmp.Or(err, gone))}
		return bare, nil
	}
	return stored, err
}

func (e *evidence) history() ([]byte, error) {
	if len(e.seen.History) == 0 {
		return e.seen.Program, nil
	}
	var text bytes.Buffer
	if err := job.UnpackHistory(&text, e.seen.History); err != nil {
		return nil, fmt.Errorf("the history of finding %s: %w", e.ID, err)
	}
	return text.Bytes(), nil
}
