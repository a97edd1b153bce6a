// Package cluster shares the work of a campaign between nodes, through NATS JetStream.
//
// Each node's store stays the truth, and a node needs the cluster for nothing. A campaign has four streams:
//
//   - A log of inputs and findings. A subject is named after its content and is written once, so nothing is doubled.
//     A node sends what its store has and the log lacks, and stores what it reads before it moves its position on.
//   - A bucket of counts, in which nodes merge their own by compare and swap.
//   - A bucket of leases that expire, so that one node reproduces a finding.
//   - Work queues.
//
// The statuses go by plain NATS, to whoever listens.
package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// DefaultCampaign is the name of one that has been given none.
const DefaultCampaign = "default"

// patience is how long one request may take.
const patience = 10 * time.Second

// Options say how to reach a cluster.
type Options struct {
	// URL may be several, with commas, and may have a user and a password, or a token.
	URL      string
	Campaign string
	Token    string
	// Credentials is a .creds file. CA, Cert and Key are PEM files.
	Credentials, CA, Cert, Key string
	// Replicas is for the streams of a new campaign; zero for three on a cluster of servers.
	Replicas int

	// within is set for a server in this process.
	within nats.InProcessConnProvider
}

var campaignName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,63}$`)

// Where is the URL without its secrets.
func (o Options) Where() string {
	var all []string
	for one := range strings.SplitSeq(o.URL, ",") {
		scheme, rest, has := strings.Cut(strings.TrimSpace(one), "://")
		if !has {
			scheme, rest = "nats", scheme
		}
		all = append(all, scheme+"://"+rest[strings.LastIndex(rest, "@")+1:])
	}
	return strings.Join(all, ",")
}

func (o Options) check() error {
	if !campaignName.MatchString(o.Campaign) {
		return userinput.Errorf("a campaign's name has up to 64 letters, digits and hyphens, unlike %.80q", o.Campaign)
	}
	if (o.Cert == "") != (o.Key == "") {
		return userinput.Errorf("a certificate and its key go together")
	}
	for one := range strings.SplitSeq(o.URL, ",") {
		// It may be the first part of a password.
		if strings.Contains(o.URL, "@") && !strings.Contains(one, "@") {
			return userinput.Errorf("either all of --cluster's URLs have credentials, or none; write a comma in a password as %%2C")
		}
		if one = strings.TrimSpace(one); !strings.Contains(one, "://") {
			one = "nats://" + one
		}
		// Its error would repeat the password.
		if u, err := url.Parse(one); o.within == nil && (err != nil || u.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme)) {
			return userinput.Errorf("--cluster takes a URL such as nats://HOST:4222 or tls://HOST:4222; escape any / ? # or %% in a password")
		}
	}
	return nil
}

// Conn is a connection that comes back by itself.
type Conn struct {
	Options
	nats *nats.Conn
	js   jetstream.JetStream
}

// Connect fails at once, with the cause, unless the campaign's streams can be used.
func Connect(ctx context.Context, o Options) (*Conn, error) {
	o.Campaign = cmp.Or(o.Campaign, DefaultCampaign)
	if err := o.check(); err != nil {
		return nil, err
	}
	options := []nats.Option{
		nats.Name("quern"), nats.MaxReconnects(-1), nats.ReconnectWait(time.Second), nats.Timeout(patience / 2), nats.IgnoreAuthErrorAbort(),
		// A cable that is pulled gives no error, and what is unsent waits in the store.
		nats.PingInterval(patience / 2), nats.MaxPingsOutstanding(3), nats.ReconnectBufSize(-1), nats.FlusherTimeout(patience),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	for _, given := range []struct {
		is     bool
		option func() nats.Option
	}{
		{o.Token != "" && !strings.Contains(o.URL, "@"), func() nats.Option { return nats.Token(o.Token) }},
		{o.Credentials != "", func() nats.Option { return nats.UserCredentials(o.Credentials) }},
		{o.CA != "", func() nats.Option { return nats.RootCAs(o.CA) }},
		{o.Cert != "", func() nats.Option { return nats.ClientCert(o.Cert, o.Key) }},
		{o.within != nil, func() nats.Option { return nats.InProcessServer(o.within) }},
	} {
		if !given.is {
			continue
		}
		// An option reads its files when it is applied.
		if err := given.option()(new(nats.GetDefaultOptions())); err != nil {
			return nil, userinput.Bad(err)
		}
		options = append(options, given.option())
	}
	c := &Conn{Options: o}
	var err error
	if c.nats, err = nats.Connect(o.URL, options...); err != nil {
		return nil, c.explain(err)
	}
	if c.js, err = jetstream.New(c.nats, jetstream.WithDefaultTimeout(patience)); err == nil {
		_, err = c.open(ctx)
	}
	if err != nil {
		c.Close()
		return nil, c.explain(err)
	}
	return c, nil
}

func (c *Conn) explain(err error) error {
	cause := strings.TrimPrefix(err.Error(), "nats: ")
	switch {
	case errors.Is(err, nats.ErrNoServers):
		cause = "nothing listens there"
	case errors.Is(err, nats.ErrAuthorization), strings.Contains(strings.ToLower(cause), "authorization violation"):
		return userinput.Errorf("the cluster at %s refuses the credentials, or wants some; docs/cluster.md says how to give them", c.Where())
	case strings.Contains(cause, "closed by remote after TLS handshake"):
		// The server's alert, which has the reason, can be lost to the closing.
		return userinput.Errorf("the cluster at %s hangs up after the TLS handshake; it may want a client certificate, or another", c.Where())
	case strings.Contains(cause, "tls: "):
		return userinput.Errorf("the cluster at %s cannot be used: %s", c.Where(), cause)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		cause = "it has no JetStream for this account; start nats-server with --jetstream"
	case errors.Is(err, context.DeadlineExceeded) && c.nats != nil:
		cause = fmt.Sprintf("JetStream does not answer: %v", cmp.Or(c.nats.LastError(), errors.New("it may have no leader")))
	}
	return fmt.Errorf("the cluster at %s cannot be used: %s", c.Where(), cause)
}

// Close sends nothing more.
func (c *Conn) Close() { c.nats.Close() }

// streams are those of a campaign.
type streams struct {
	log, work      jetstream.Stream
	counts, leases jetstream.KeyValue
	// logID tells the log from an earlier one of its name, which was lost or deleted.
	logID string
}

func (c *Conn) subject(tokens ...string) string {
	return "quern." + c.Campaign + "." + strings.Join(tokens, ".")
}

const (
	leaseTime = time.Minute
	// The counts of a build that nobody runs go after this long.
	countsLifetime = 30 * 24 * time.Hour
	// A queue that is this long takes no more, and a job that has waited this long is dropped.
	maxJobs     = 2048
	jobLifetime = time.Hour
)

// open makes the streams that are missing, and leaves the settings of the others to their operator.
func (c *Conn) open(ctx context.Context) (*streams, error) {
	replicas, name := c.Replicas, "quern_"+c.Campaign
	if replicas == 0 && c.nats.ConnectedClusterName() != "" {
		replicas = 3
	}
	var failure error
	stream := func(cfg jetstream.StreamConfig) jetstream.Stream {
		if failure != nil {
			return nil
		}
		s, err := c.js.Stream(ctx, cfg.Name)
		if cfg.Replicas = replicas; errors.Is(err, jetstream.ErrStreamNotFound) {
			s, err = c.js.CreateStream(ctx, cfg)
		}
		failure = err
		return s
	}
	bucket := func(cfg jetstream.KeyValueConfig) jetstream.KeyValue {
		if failure != nil {
			return nil
		}
		kv, err := c.js.KeyValue(ctx, cfg.Bucket)
		if cfg.Replicas = replicas; errors.Is(err, jetstream.ErrBucketNotFound) {
			kv, err = c.js.CreateKeyValue(ctx, cfg)
		}
		failure = err
		return kv
	}
	s := &streams{
		log: stream(jetstream.StreamConfig{Name: name + "_log", Subjects: []string{c.subject("log", ">")}}),
		work: stream(jetstream.StreamConfig{
			Name: name + "_work", Subjects: []string{c.subject("work", ">")}, Retention: jetstream.WorkQueuePolicy, MaxAge: jobLifetime,
			MaxMsgsPerSubject: maxJobs, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		}),
		counts: bucket(jetstream.KeyValueConfig{Bucket: name + "_counts", TTL: countsLifetime}),
		leases: bucket(jetstream.KeyValueConfig{Bucket: name + "_leases", TTL: leaseTime}),
	}
	if failure != nil {
		return nil, failure
	}
	s.logID = logID(s.log.CachedInfo())
	return s, nil
}

func logID(info *jetstream.StreamInfo) string {
	return fmt.Sprintf("%s %d", info.Config.Name, info.Created.UnixNano())
}

// Key makes a token for a subject out of any texts.
func Key(parts ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Codes that the client library has no names for.
const (
	overStreamLimit jetstream.ErrorCode = 10054
	writeUnderWay   jetstream.ErrorCode = 10164
)

func codeOf(err error) jetstream.ErrorCode {
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refused.ErrorCode
	}
	return 0
}

// isTaken reports whether a write lost to another node's.
func isTaken(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || codeOf(err) == jetstream.JSErrCodeStreamWrongLastSequence || codeOf(err) == writeUnderWay
}
