package cluster

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// DefaultListen is NATS's port, on loopback.
const DefaultListen = "127.0.0.1:4222"

// A log has a consumer for each node, and for a while one more for each that has lost its connection.
const maxNodes = 20_000

// A shorter one could be guessed.
const minToken = 16

// ServerOptions say where an embedded server listens, and for whom.
type ServerOptions struct {
	// Listen is HOST:PORT, or a port of loopback.
	Listen string
	// Dir is for the streams.
	Dir   string
	Token string
	// With a CA, a client needs a certificate of it.
	Cert, Key, CA string
}

func (o ServerOptions) options() (*server.Options, error) {
	host, port, err := net.SplitHostPort(o.Listen)
	if _, bad := strconv.Atoi(o.Listen); bad == nil {
		host, port, err = "127.0.0.1", o.Listen, nil
	}
	number, bad := strconv.ParseUint(port, 10, 16)
	ip, _ := netip.ParseAddr(host) // a name is none
	switch {
	case err != nil || bad != nil:
		return nil, userinput.Errorf("--listen %.80q is no address; give a port, or HOST:PORT", o.Listen)
	case (o.Cert == "") != (o.Key == "") || o.CA != "" && o.Cert == "":
		return nil, userinput.Errorf("--tls-cert and --tls-key go together, and --tls-ca needs both")
	case o.Token != "" && len(o.Token) < minToken:
		return nil, userinput.Errorf("%s has %d characters, and needs %d", config.ClusterTokenVariable, len(o.Token), minToken)
	case host != "localhost" && !ip.IsLoopback() && (o.Cert == "" || o.Token == "" && o.CA == ""):
		return nil, userinput.Errorf("--listen %s is beyond this machine, and so needs TLS (--tls-cert, --tls-key) and credentials (%s, or --tls-ca for client certificates)",
			o.Listen, config.ClusterTokenVariable)
	}
	options := &server.Options{
		ServerName: "quern-hub", Host: host, Port: cmp.Or(int(number), server.RANDOM_PORT), Authorization: o.Token, NoSigs: true,
		// A node takes an answer to mean that it need never send that again.
		JetStream: true, StoreDir: o.Dir, SyncAlways: true, JetStreamLimits: server.JSLimitOpts{DefaultMaxConsumers: maxNodes},
	}
	if o.Cert == "" {
		return options, nil
	}
	if options.TLSConfig, err = server.GenTLSConfig(&server.TLSConfigOpts{CertFile: o.Cert, KeyFile: o.Key, CaFile: o.CA, Verify: o.CA != "", MinVersion: tls.VersionTLS12}); err != nil {
		return nil, userinput.Errorf("%s and %s: %w", o.Cert, o.Key, err)
	}
	options.TLS, options.TLSVerify, options.TLSTimeout = true, o.CA != "", patience.Seconds()
	return options, nil
}

// Check fails for options that no server would start with.
func (o ServerOptions) Check() error {
	_, err := o.options()
	return err
}

// Server is NATS in this process.
type Server struct {
	*server.Server
	token string
}

// Serve returns once nodes can connect.
func Serve(o ServerOptions, note func(string)) (*Server, error) {
	options, err := o.options()
	if err != nil {
		return nil, err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	log := logger{note, make(chan error, 1)}
	s.SetLogger(log, false, false)
	go s.Start()
	for !s.ReadyForConnections(50 * time.Millisecond) {
		select {
		case err := <-log.fatal:
			s.Shutdown()
			return nil, fmt.Errorf("the hub cannot start: %w", err)
		default:
		}
	}
	return &Server{s, o.Token}, nil
}

// URL is for the nodes.
func (s *Server) URL() string {
	u, _ := url.Parse(s.ClientURL()) // the server has made it
	if host, err := os.Hostname(); err == nil && s.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		u.Host = net.JoinHostPort(host, u.Port())
	}
	return u.String()
}

// Options reach the server without the network.
func (s *Server) Options(campaign string) Options {
	return Options{Campaign: campaign, Token: s.token, within: s.Server}
}

// Close returns when the streams are on disk.
func (s *Server) Close() {
	s.Shutdown()
	s.WaitForShutdown()
}

// logger passes on only what stops the server. Any client can cause the rest, without end.
type logger struct {
	note  func(string)
	fatal chan error
}

func (logger) Noticef(string, ...any) {}
func (logger) Warnf(string, ...any)   {}
func (logger) Errorf(string, ...any)  {}
func (logger) Debugf(string, ...any)  {}
func (logger) Tracef(string, ...any)  {}

func (l logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.note("The hub's server: " + fmt.Sprintf(format, args...))
	}
}
