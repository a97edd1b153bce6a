package main

import (
	"cmp"
	"context"
	"os"

	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/web"
)

// coverFiles are what 'quern cover' writes.
type coverFiles struct {
	LCOV string `json:"lcov,omitempty"`
	HTML string `json:"html,omitempty"`
}

func (f coverFiles) check() error {
	if f.HTML == "" {
		return nil
	}
	return web.CheckExport(f.HTML)
}

// write takes the verdicts of the last campaign's focus if it is given none.
func (f coverFiles) write(ctx context.Context, out *output, s *settings, db *store.Store, kind store.Kind, verdicts *focus.Report) error {
	pages := s.newDashboard(db)
	defer pages.Close()
	m, err := pages.Map(ctx, kind)
	if err != nil {
		return err
	}
	if warning := m.Warning(); warning != "" {
		out.note(warning)
	}
	if f.LCOV != "" {
		file, err := os.Create(f.LCOV)
		if err != nil {
			return userinput.Bad(err)
		}
		if err := cmp.Or(m.WriteLCOV(file), file.Close()); err != nil {
			return err
		}
	}
	if f.HTML == "" {
		return nil
	}
	stored, err := db.Focus(kind)
	if err != nil {
		return err
	}
	return pages.Export(ctx, f.HTML, kind, cmp.Or(verdicts, stored))
}
