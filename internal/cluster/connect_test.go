package cluster

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/quern-fuzz/quern/internal/userinput"
)

const secret = "0123456789abcdef"

// certificate is its own authority, for a server on loopback and for a client.
func certificate(t *testing.T) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	write := func(kind string, content []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		must(0, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600))
		return path
	}
	return write("CERTIFICATE", must(x509.CreateCertificate(nil, template, template, must(public, err), private))), write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
}

func expectConnect(t *testing.T, o Options, want string) {
	t.Helper()
	c, err := Connect(t.Context(), o)
	if err == nil {
		c.Close()
	}
	if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret[1:])) {
		t.Errorf("%+v: got %v, want %q", o, err, want)
	}
}

func TestAWrongURLOrCredentialFailsWithItsCause(t *testing.T) {
	cert, key := certificate(t)
	s := newSite(t, ServerOptions{Token: secret, Cert: cert, Key: key})
	with := func(token string) string { return strings.Replace(s.url, "//", "//"+token+"@", 1) }
	expectConnect(t, Options{URL: s.url, Token: secret, CA: cert}, "")
	expectConnect(t, Options{URL: with(secret), CA: cert}, "")
	expectConnect(t, s.Options("inside"), "")
	expectConnect(t, Options{URL: with(secret[1:]), CA: cert}, "refuses the credentials")
	expectConnect(t, Options{URL: s.url, CA: cert}, "refuses the credentials")
	expectConnect(t, Options{URL: with(secret)}, "certificate signed by unknown authority")
	expectConnect(t, Options{URL: s.url, CA: key}, key)
	expectConnect(t, Options{URL: with(secret + ",")}, "all of --cluster's URLs")
	expectConnect(t, Options{URL: s.url, Campaign: "a.>"}, "a campaign's name")
	expectConnect(t, Options{URL: "http://127.0.0.1"}, "takes a URL such as")
	expectConnect(t, Options{URL: with("user:%" + secret[1:] + "%")}, "takes a URL such as")
	s.Close()
	expectConnect(t, Options{URL: with(secret)}, "nothing listens there")

	plain := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	plain.Start()
	defer plain.Shutdown()
	await(t, "the server", func() bool { return plain.ReadyForConnections(time.Second) })
	expectConnect(t, Options{URL: plain.ClientURL()}, "it has no JetStream")
}

func TestAHubCanAskForClientCertificates(t *testing.T) {
	cert, key := certificate(t)
	s := newSite(t, ServerOptions{Cert: cert, Key: key, CA: cert})
	expectConnect(t, Options{URL: s.url, CA: cert, Cert: cert, Key: key}, "")
	expectConnect(t, Options{URL: s.url, CA: cert}, "certificate")
	expectConnect(t, s.Options(""), "")
	if _, err := Serve(ServerOptions{Listen: s.Listen, Dir: memoryDir(t)}, func(string) {}); err == nil || !strings.Contains(err.Error(), "address already in use") {
		t.Errorf("a second on its port gave %v", err)
	}
}

func TestAHubBeyondLoopbackNeedsTLSAndCredentials(t *testing.T) {
	cert, key := certificate(t)
	for o, isGood := range map[ServerOptions]bool{
		{Listen: "4222"}: true, {Listen: "[::1]:4222"}: true, {Listen: ":4222", Token: secret, Cert: cert, Key: key}: true, {Listen: ":4222", Cert: cert, Key: key, CA: cert}: true,
		{Listen: ":4222"}: false, {Listen: "hub:4222", Token: secret}: false, {Listen: "0.0.0.0:4222", Cert: cert, Key: key}: false,
		{Listen: "4222", Token: "short"}: false, {Listen: "4222", Cert: cert}: false, {Listen: "4222", Cert: key, Key: key}: false, {Listen: "hub"}: false,
	} {
		if err := o.Check(); (err == nil) != isGood || err != nil && !userinput.IsBad(err) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
}
