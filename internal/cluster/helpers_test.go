package cluster

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
)

// These tests use a real server in this process. Those of the command have three, in processes of their own.

var (
	noon   = time.Unix(1_800_000_000, 0)
	kernel = store.Kernel{BuildID: "aa11", Release: "6.12.1", Dir: "/kernels/one", Config: "CONFIG_KCOV=y\n"}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// memoryDir spares the tests a disk's waits.
func memoryDir(t testing.TB) string {
	dir := must(os.MkdirTemp("/dev/shm", "quern-test"))
	t.Cleanup(func() { must(0, os.RemoveAll(dir)) })
	return dir
}

// A site is a server that can be stopped, and started again on its port.
type site struct {
	t *testing.T
	ServerOptions
	*Server
	url string
}

func newSite(t *testing.T, o ServerOptions) *site {
	t.Parallel()
	o.Listen, o.Dir = "0", memoryDir(t)
	s := &site{t: t, ServerOptions: o}
	s.start()
	s.url, s.Listen = s.ClientURL(), fmt.Sprint(s.Addr().(*net.TCPAddr).Port)
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *site) start() {
	s.Server = must(Serve(s.ServerOptions, func(note string) { s.t.Error(note) }))
}

func (s *site) connect(campaign string) *Conn {
	c := must(Connect(s.t.Context(), Options{URL: s.url, Campaign: campaign}))
	s.t.Cleanup(c.Close)
	return c
}

// A member is a node, and what it has been told.
type member struct {
	*Node
	db       *store.Store
	campaign *store.Campaign
	census   *cover.Census
	stop     func()

	mu     sync.Mutex
	inputs []store.Travelling
	news   []finding.Finding
}

func (s *site) newMember(name, campaign string, k store.Kernel) *member {
	m := &member{db: must(store.Create(memoryDir(s.t))), census: cover.NewCensus(nil, nil)}
	s.t.Cleanup(func() { must(0, m.db.Close()) })
	m.campaign = must(must(m.db.Lease(store.Fuzz)).Begin(k, 1, noon))
	m.Node = NewNode(s.connect(campaign), Config{
		Store: m.db, Kind: store.Fuzz, Identity: Identity{Name: name, ID: name}, Kernel: k, Note: func(note string) { s.t.Log(name, note) },
		Input: func(in store.Travelling) { m.with(func() { m.inputs = append(m.inputs, in) }) },
		Finding: func(f finding.Finding, isNew bool) {
			if isNew {
				m.with(func() { m.news = append(m.news, f) })
			}
		},
	})
	return m
}

func (s *site) join(name string) *member { return s.newMember(name, "", kernel).run(s.t) }

func (m *member) with(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func background(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// run starts it as a new process would.
func (m *member) run(t *testing.T) *member {
	if m.stop != nil {
		m.Node = NewNode(m.Conn, m.cfg)
	}
	n := m.Node
	m.stop = background(t, func(ctx context.Context) { n.Run(ctx, m.census) })
	await(t, "a connection", m.Connected)
	return m
}

func (m *member) keep(text string) {
	must(m.campaign.AddClaim(store.Claim{Text: []byte(text), Origin: "generate", Signal: cover.Set[cover.Signal]{7}}, noon))
}

func (m *member) size() (n int) {
	for _, count := range must(m.db.Origins(store.Fuzz)) {
		n += count
	}
	return n
}

func (m *member) sight(title string, history []byte) finding.Finding {
	f, _, err := m.db.AddSighting(store.Sighting{Seen: noon, Kernel: m.cfg.Kernel, Report: finding.Report{Title: title, Text: title}, Log: []byte("log"), History: history})
	return must(f, err)
}

func (m *member) findings() []store.Finding { return must(m.db.Findings()) }

func await(t *testing.T, what string, is func() bool) {
	t.Helper()
	for start := time.Now(); !is(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 3*time.Minute {
			t.Fatalf("%s does not come", what)
		}
	}
}
