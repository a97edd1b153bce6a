package web

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// DefaultAddress is on loopback.
const DefaultAddress = "127.0.0.1:7837"

// A shorter one could be guessed.
const minToken = 16

// Access says where a dashboard listens, and for whom.
type Access struct {
	// Address is HOST:PORT, or a port of loopback.
	Address string
	// Token, if set, is asked of every request.
	Token string
	// Hosts are names that it is reached by, besides its own.
	Hosts []string
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// Check fails for an address that cannot be one, and for one beyond loopback without a token.
func (a Access) Check() error {
	_, _, err := a.split()
	return err
}

func (a Access) split() (host, port string, err error) {
	if host, port = "127.0.0.1", a.Address; strings.Contains(a.Address, ":") {
		host, port, err = net.SplitHostPort(a.Address)
	}
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return "", "", userinput.Errorf("--http %.80q is no address; give a port, HOST:PORT, or off", a.Address)
	}
	switch {
	case !isLoopback(host) && a.Token == "":
		err = userinput.Errorf("--http %s listens beyond this machine, and so needs a token: set %s to a secret of %d characters or more", a.Address, config.TokenVariable, minToken)
	case a.Token != "" && len(a.Token) < minToken:
		err = userinput.Errorf("%s has %d characters, and needs %d", config.TokenVariable, len(a.Token), minToken)
	}
	return host, port, err
}

// Server serves a dashboard.
type Server struct {
	URL    string
	server *http.Server
}

// Listen takes a free port if its own is not to be had, and says so.
func Listen(a Access, handler http.Handler, note func(string)) (*Server, error) {
	host, port, err := a.split()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	for errno, why := range map[syscall.Errno]string{syscall.EADDRINUSE: "is in use", syscall.EACCES: "is only for root"} {
		if errors.Is(err, errno) {
			note(fmt.Sprintf("Port %s %s, so the dashboard takes another; --http names one", port, why))
			listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
			break
		}
	}
	if err != nil {
		return nil, err
	}
	g := guard{token: a.Token, hosts: slices.Clone(a.Hosts), open: !isLoopback(host), next: http.NewCrossOriginProtection().Handler(handler)}
	if g.open {
		own, _ := os.Hostname() // its addresses still do
		if g.hosts = append(g.hosts, own, host); listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
			host = own
		}
	}
	s := &Server{
		URL:    "http://" + net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)) + "/",
		server: &http.Server{Handler: g, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10, ErrorLog: log.New(io.Discard, "", 0)},
	}
	go func() {
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			note(fmt.Sprintf("The dashboard has stopped: %v", err))
		}
	}()
	return s, nil
}

// Close gives requests a moment to finish.
func (s *Server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second/4)
	defer cancel()
	if s.server.Shutdown(ctx) == nil {
		return nil
	}
	return s.server.Close()
}

// A guard keeps other sites out, even those whose names resolve to this machine.
type guard struct {
	token string
	hosts []string
	// open is set beyond loopback.
	open bool
	next http.Handler
}

func (g guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-cache")
	switch {
	case !g.knows(r.Host):
		http.Error(w, fmt.Sprintf("This dashboard does not answer to the name %.80q; --http-host adds one.", r.Host), http.StatusForbidden)
	// An image on another site could set the heat map's long preparation off.
	case r.Header.Get("Sec-Fetch-Site") == "cross-site" && r.Header.Get("Sec-Fetch-Dest") != "document":
		http.Error(w, "Other sites may only link to this dashboard.", http.StatusForbidden)
	case !g.admits(r):
		h.Set("WWW-Authenticate", `Basic realm="Quern"`)
		http.Error(w, "Give the token as the password of any user, or as a bearer token.", http.StatusUnauthorized)
	default:
		r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
		g.next.ServeHTTP(w, r)
	}
}

// knows takes any port, since a tunnel may have another.
func (g guard) knows(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.Trim(host, "[]")
	return isLoopback(host) || g.open && net.ParseIP(host) != nil ||
		host != "" && slices.ContainsFunc(g.hosts, func(own string) bool { return strings.EqualFold(own, host) })
}

func (g guard) admits(r *http.Request) bool {
	_, given, isBasic := r.BasicAuth()
	if !isBasic {
		given = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	return g.token == "" || subtle.ConstantTimeCompare([]byte(given), []byte(g.token)) == 1
}
