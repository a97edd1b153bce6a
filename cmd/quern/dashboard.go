package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/boost"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/web"
)

const noDashboard = "off"

func (s *settings) addHTTP(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringVar, "http", "serve the dashboard at this port or `ADDR`, or not if it is off; beyond loopback, "+config.TokenVariable+" must be set (default "+web.DefaultAddress+")",
		func(c *config.Config) *string { return &c.HTTP })
	setting(s, cmd.Flags().StringArrayVar, "http-host", "let the dashboard answer to this `NAME` too, such as a proxy's; may be repeated",
		func(c *config.Config) *[]string { return &c.HTTPHosts })
}

func (s *settings) access() web.Access {
	return web.Access{Address: cmp.Or(s.HTTP, web.DefaultAddress), Token: os.Getenv(config.TokenVariable), Hosts: s.HTTPHosts}
}

func (s *settings) checkHTTP() error {
	if s.HTTP == noDashboard {
		return nil
	}
	return s.access().Check()
}

func (s *settings) newDashboard(db *store.Store) *web.Dashboard {
	return web.New(web.Config{Store: db, Workdir: s.workdir(), Kernel: s.Kernel, RarePercent: cmp.Or(s.RarePercent, boost.DefaultPercent), Now: time.Now})
}

// A dashboard is one that is being served.
type dashboard struct {
	URL   string `json:"url"`
	pages *web.Dashboard
	close func() error
}

func (s *settings) serve(out *output) (*dashboard, error) {
	db, err := store.Open(s.workdir())
	if err != nil {
		return nil, err
	}
	pages := s.newDashboard(db)
	server, err := web.Listen(s.access(), pages, out.note)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &dashboard{server.URL, pages, func() error {
		err := server.Close()
		pages.Close()
		return errors.Join(err, db.Close())
	}}, nil
}

func (d *dashboard) writeText(w io.Writer) { fmt.Fprintf(w, "The dashboard is at %s\n", d.URL) }

func newServe(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Show a work directory in the browser",
		Long:    "Serve the dashboard that every campaign serves, until Ctrl-C is pressed. It boots nothing, and may run beside a campaign.",
		Example: "  quern serve\n  quern serve --workdir ~/fuzz/linux --http 8080\n  " + config.TokenVariable + "=... quern serve --http :8080",
		Args:    cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addMovedKernel(cmd)
	s.addRarePercent(cmd)
	s.addHTTP(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A file's setting is meant for its campaigns.
		if s.HTTP == noDashboard && cmd.Flags().Changed("http") {
			return userinput.Errorf("with --http %s there is nothing to serve", noDashboard)
		} else if s.HTTP == noDashboard {
			s.HTTP = ""
		}
		if err := cmp.Or(s.checkHTTP(), s.checkPercents()); err != nil {
			return err
		}
		d, err := s.serve(out)
		if err != nil {
			return err
		}
		if err = out.print(d); err == nil {
			// No campaign of this process needs the cores, so the heat map is made ready. A page says what goes wrong with it.
			_, _ = d.pages.Map(cmd.Context(), "")
			<-cmd.Context().Done()
		}
		return cmp.Or(err, d.close())
	}
	return cmd
}
