package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/cluster"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/fuzz"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func (s *settings) addCluster(cmd *cobra.Command) {
	flags := cmd.Flags()
	setting(s, flags.StringVar, "cluster", "share inputs, findings and counts through the hub or the NATS servers at this `URL`; a token is taken from "+config.ClusterTokenVariable,
		func(c *config.Config) *string { return &c.Cluster.URL })
	setting(s, flags.StringVar, "campaign", "the `NAME` under which nodes share; those with another share nothing with them (default "+cluster.DefaultCampaign+")",
		func(c *config.Config) *string { return &c.Cluster.Campaign })
	setting(s, flags.StringVar, "creds", "log in to NATS with this credentials `FILE`", func(c *config.Config) *string { return &c.Cluster.Credentials })
	setting(s, flags.StringVar, "tls-ca", "trust the authority in this PEM `FILE` for the other side's certificate", func(c *config.Config) *string { return &c.Cluster.CA })
	setting(s, flags.StringVar, "tls-cert", "show the certificate in this PEM `FILE`", func(c *config.Config) *string { return &c.Cluster.Cert })
	setting(s, flags.StringVar, "tls-key", "the PEM `FILE` with that certificate's key", func(c *config.Config) *string { return &c.Cluster.Key })
	setting(s, flags.Uint8Var, "replicas", "keep a new campaign's streams on `N` servers (default: 3 in a cluster of servers)",
		func(c *config.Config) *uint8 { return &c.Cluster.Replicas })
}

func (s *settings) addRole(cmd *cobra.Command, kind store.Kind) {
	setting(s, cmd.Flags().StringVar, "role", "in a cluster, take only this `ROLE`: "+strings.Join(fuzz.Roles[kind], " or "),
		func(c *config.Config) *string { return &c.Cluster.Role })
}

// role is empty for a search that has none, since one file may serve all searches.
func (s *settings) role(kind store.Kind) (string, error) {
	switch role := s.Cluster.Role; {
	case role == "" || fuzz.Roles[kind] == nil:
		return "", nil
	case !slices.Contains(fuzz.Roles[kind], role):
		return "", userinput.Errorf("the role is %s, not %.40q", strings.Join(fuzz.Roles[kind], " or "), role)
	case s.Cluster.URL == "":
		return "", userinput.Errorf("a role needs --cluster")
	default:
		return role, nil
	}
}

// connect returns nil if no cluster is named.
func (s *settings) connect(ctx context.Context, out *output) (*cluster.Conn, error) {
	c := s.Cluster
	if c.URL == "" {
		return nil, nil
	}
	for _, file := range []string{c.Credentials, c.CA, c.Cert, c.Key} {
		if _, err := os.Stat(file); file != "" && err != nil {
			return nil, userinput.Bad(err)
		}
	}
	conn, err := cluster.Connect(ctx, cluster.Options{
		URL: c.URL, Campaign: c.Campaign, Token: os.Getenv(config.ClusterTokenVariable),
		Credentials: c.Credentials, CA: c.CA, Cert: c.Cert, Key: c.Key, Replicas: int(c.Replicas),
	})
	if err == nil {
		out.note(fmt.Sprintf("Sharing the campaign %s through %s", conn.Campaign, conn.Where()))
	}
	return conn, err
}

// claimForCampaign keeps a work directory from carrying one campaign's inputs and findings into another by a slip.
func claimForCampaign(db *store.Store, campaign, dir string) error {
	const log = "campaign"
	names, err := db.Shared(log)
	for name := range names {
		if name != campaign {
			return userinput.Errorf("%s belongs to the campaign %s, and would share all that it has with %s; give that one its own --workdir", dir, name, campaign)
		}
	}
	return cmp.Or(err, db.AddShared(log, campaign))
}

func writeLink(w io.Writer, l *status.Link) {
	if l == nil {
		return
	}
	fmt.Fprintf(w, "  cluster   %d sent and %d received, as %s", l.Sent, l.Received, l.Node)
	if l.Given+l.Taken > 0 {
		fmt.Fprintf(w, "; %d jobs given and %d taken", l.Given, l.Taken)
	}
	for _, why := range slices.Sorted(maps.Keys(l.Skipped)) {
		fmt.Fprintf(w, "; %d %s", l.Skipped[why], why)
	}
	fmt.Fprintln(w)
}
