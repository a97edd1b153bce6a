package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
)

const hubKind store.Kind = "hub"

type hubResult struct {
	// Cluster is the URL for the nodes, and URL that of the dashboard.
	Cluster  string `json:"cluster"`
	Campaign string `json:"campaign"`
	URL      string `json:"url,omitempty"`
	// ClientCertificates says that the hub's own server asks each node for one.
	ClientCertificates bool `json:"client_certificates,omitempty"`
}

func newHub(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hub",
		Short: "Be the meeting point of many machines",
		Long: "Run a NATS server for campaigns with --cluster, and a dashboard of the whole fleet, until Ctrl-C is pressed.\n" +
			"Its work directory gets every input and finding. With --cluster it uses your own servers instead, and is only that dashboard.",
		Example: "  quern hub --workdir fleet\n  " + config.ClusterTokenVariable + "=... quern hub --listen :4222 --tls-cert hub.pem --tls-key hub.key\n" +
			"  quern hub --cluster tls://nats.example.org --creds quern.creds --campaign linux-next",
		Args: cobra.NoArgs,
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	s.addMovedKernel(cmd)
	s.addHTTP(cmd)
	s.addCluster(cmd)
	s.addHook(cmd)
	cmd.Flags().Lookup("kernel").Usage = "the `DIR` of a copy of the nodes' kernel, for the heat map"
	cmd.Flags().Lookup("campaign").Usage = "show the campaign of this `NAME`; the server has room for any others (default " + cluster.DefaultCampaign + ")"
	listen := cmd.Flags().String("listen", cluster.DefaultListen, "the port or `ADDR` for the nodes; beyond loopback it needs TLS and credentials")
	cmd.MarkFlagsMutuallyExclusive("listen", "cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("listen") {
			s.Cluster.URL = ""
		}
		c := s.Cluster
		options := cluster.ServerOptions{
			Listen: *listen, Dir: filepath.Join(s.workdir(), "nats"), Token: os.Getenv(config.ClusterTokenVariable), Cert: c.Cert, Key: c.Key, CA: c.CA,
		}
		if c.URL == "" {
			if err := options.Check(); err != nil {
				return err
			}
		}
		st, err := s.openStation(cmd.Context(), out, hubKind)
		if err != nil {
			return err
		}
		defer st.Close()
		if st.Cluster != nil {
			return s.runHub(cmd.Context(), st, hubResult{Cluster: st.Cluster.Where()})
		}
		server, err := cluster.Serve(options, out.note)
		if err != nil {
			return err
		}
		defer server.Close()
		if st.Cluster, err = cluster.Connect(cmd.Context(), server.Options(c.Campaign)); err != nil {
			return err
		}
		return s.runHub(cmd.Context(), st, hubResult{Cluster: server.URL(), ClientCertificates: options.CA != ""})
	}
	return cmd
}

func (s *settings) runHub(ctx context.Context, st *station, result hubResult) error {
	identity, err := cluster.Identify(st.Store, st.Dir)
	if err = cmp.Or(err, claimForCampaign(st.Store, st.Cluster.Campaign, st.Dir)); err != nil {
		return err
	}
	result.Campaign = st.Cluster.Campaign
	if st.dashboard != nil {
		result.URL = st.dashboard.URL
	}
	if err := st.out.print(result); err != nil {
		return err
	}
	var hooks sync.WaitGroup
	defer hooks.Wait()
	var oneAtATime sync.Mutex
	return cluster.NewHub(st.Cluster, cluster.Config{Store: st.Store, Identity: identity, Note: st.Note, Finding: func(f finding.Finding, isNew bool) {
		if !isNew {
			return
		}
		if st.Note(fmt.Sprintf("Finding %s: %s", f.ID, f.Title)); s.OnFinding != "" {
			hooks.Go(func() {
				report := awaitReport(ctx, st.Store, f)
				oneAtATime.Lock()
				defer oneAtATime.Unlock()
				if err := s.hook(st.out).Run(f, report); err != nil {
					st.Note(fmt.Sprintf("The command for finding %s failed: %v", f.ID, err))
				}
			})
		}
	}}).Run(ctx)
}

// awaitReport gives the finder's node some time to symbolize it.
func awaitReport(ctx context.Context, db *store.Store, f finding.Finding) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		e, err := db.Evidence(f.ID)
		if err != nil {
			return ""
		}
		if x, found, _ := db.Explanation(f.ID, e.Seen.Kernel.BuildID); found {
			return x.Report
		} else if f.Kind != finding.Crash || ctx.Err() != nil {
			return e.Seen.Report.Text
		}
		time.Sleep(time.Second)
	}
}

func (r hubResult) writeText(w io.Writer) {
	flags := ""
	if r.Campaign != cluster.DefaultCampaign {
		flags = " --campaign " + r.Campaign
	}
	if r.ClientCertificates {
		flags += " --tls-cert FILE --tls-key FILE"
	}
	fmt.Fprintf(w, "Join with: quern fuzz --cluster %s%s\n", r.Cluster, flags)
	if r.URL != "" {
		fmt.Fprintf(w, "The dashboard is at %s\n", r.URL)
	}
}
