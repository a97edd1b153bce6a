package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
)

// A station is what every campaign has around its search: a work directory, a dashboard, perhaps a cluster, and a status line.
type station struct {
	*fuzz.Station
	out *output
	// dashboard is nil if there is none.
	dashboard *dashboard
}

func (s *settings) openStation(ctx context.Context, out *output, kind store.Kind) (*station, error) {
	role, err := s.role(kind)
	if err = cmp.Or(err, s.checkHTTP(), emptyJUnit(s.JUnit)); err != nil {
		return nil, err
	}
	if s.Base != "" && kind != store.Fuzz {
		out.note("Note: only 'quern fuzz' compares its findings with a base")
	}
	conn, err := s.connect(ctx, out)
	if err != nil {
		return nil, err
	}
	opened, err := fuzz.OpenStation(s.workdir(), kind, out.note)
	if err != nil {
		if conn != nil {
			conn.Close()
		}
		return nil, err
	}
	opened.Cluster, opened.Role, opened.Distils = conn, role, s.Distil == nil || *s.Distil
	st := &station{Station: opened, out: out}
	if conn != nil {
		if err := claimForCampaign(st.Store, conn.Campaign, st.Dir); err != nil {
			return nil, errors.Join(err, st.Close())
		}
	}
	if s.HTTP == noDashboard {
		return st, nil
	}
	if st.dashboard, err = s.serve(out); err != nil {
		out.note(fmt.Sprintf("There is no dashboard: %v", err))
	}
	return st, nil
}

func (st *station) Close() (err error) {
	if st.dashboard != nil {
		err = st.dashboard.close()
	}
	return errors.Join(err, st.Station.Close())
}

// run adds to the status line what more returns.
func (st *station) run(ctx context.Context, search fuzz.Search, more func(*status.Status) string) error {
	if st.dashboard != nil {
		st.dashboard.writeText(st.out)
	}
	var last status.Figures
	defer st.out.keepStatus(func() string {
		var now status.Status
		search.Describe(&now)
		before := last
		if last = now.Figures; now.Seconds == 0 {
			return "Booting"
		}
		return fmt.Sprintf("%v  %d programs (%.0f/s)  %d blocks  %d inputs  %s%s", wholeSeconds(now.Seconds), now.Programs,
			share(float64(now.Programs-before.Programs), now.Seconds-before.Seconds), now.Blocks, now.Corpus, counted(now.Findings, "finding"), more(&now))
	})()
	return st.Attend(ctx, search)
}
