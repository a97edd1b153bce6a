package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/web/webtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// These tests run real campaigns in processes of their own, which share their work through real servers.

// holdings returns the hashes of a work directory's inputs and the ids of its findings, sorted, and the findings.
func holdings(t *testing.T, dir string) ([]string, []store.Finding) {
	db, err := store.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var all []string
	inputs, err := db.Browse(store.Fuzz, store.Query{Limit: 1 << 30})
	findings, failed := db.Findings()
	if err != nil || failed != nil {
		t.Fatal(err, failed)
	}
	for _, in := range inputs {
		all = append(all, in.Hash)
	}
	for _, f := range findings {
		all = append(all, f.ID)
	}
	return slices.Sorted(slices.Values(all)), findings
}

func startServer(centre host, number int, dir string) *process {
	var routes []string
	for other := range 3 {
		routes = append(routes, fmt.Sprintf("nats://%s:%d", centreAddress, 6222+other))
	}
	return centre.start("nats-server", "--jetstream", "--store_dir", dir, "--name", fmt.Sprint("n", number), "--addr", centreAddress, "--port", fmt.Sprint(4222+number),
		"--cluster_name", "test", "--cluster", routes[number], "--routes", strings.Join(routes, ","))
}

var announcement = regexp.MustCompile(`(?m)^(?:New input|Finding) (\w+):`)

func TestAFleetLosesNothingToFaults(t *testing.T) {
	kernel := plantedKernel(t)
	withTools(t)
	centre, urls := newCentre(t), fmt.Sprintf("nats://%s:4222,nats://%[1]s:4223,nats://%[1]s:4224", centreAddress)
	var servers [3]*process
	var streams, work [3]string
	for i := range servers {
		streams[i], work[i] = t.TempDir(), t.TempDir()
		servers[i] = startServer(centre, i, streams[i])
	}
	await(t, "a leader", func() bool {
		return strings.Contains(strings.ToLower(servers[0].said()+servers[1].said()+servers[2].said()), "new metadata leader")
	})
	hub := centre.start("quern", "hub", "--cluster", urls, "--workdir", work[2], "--http", "off")
	hub.await("Join with")

	hosts := [2]host{centre.attach(0), centre.attach(1)}
	var nodes [2]*process
	var lives []*process
	start := func(i int, args ...string) {
		nodes[i] = hosts[i].start(append([]string{"quern", "fuzz", "--cluster", urls, "--kernel", kernel, "--workdir", work[i], "--vms", "1", "--verbose", "--disable", "boost",
			"--calls", nearPlanted + ",pipe2,fcntl*,socket$unix*,*$unix"}, args...)...)
		lives = append(lives, nodes[i])
	}
	progress := func(i, inputs int) {
		t.Helper()
		before := strings.Count(nodes[i].said(), "New input ")
		await(t, "a new input", func() bool { return strings.Count(nodes[i].said(), "New input ") >= before+inputs })
	}
	start(0)
	start(1)
	progress(0, 5)

	t.Log("A node is killed")
	nodes[0].end(syscall.SIGKILL)
	start(0)
	progress(0, 2)

	t.Log("Each server is killed in turn, so that some are leaders")
	for i := range servers {
		servers[i].end(syscall.SIGKILL)
		time.Sleep(15 * time.Second)
		if i < len(servers)-1 {
			servers[i] = startServer(centre, i, streams[i])
			servers[i].await("Server is ready")
			time.Sleep(10 * time.Second)
		}
	}

	t.Log("With one server down, a node is cut off for a minute")
	await(t, "the node's return from the loss of that server", func() bool {
		said := nodes[1].said()
		return strings.LastIndex(said, "goes on alone") <= strings.LastIndex(said, "The cluster is back")
	})
	centre.shell("ip link set cable1 down")
	cut, minute := len(nodes[1].said()), time.After(time.Minute)
	progress(1, 1)
	<-minute
	expectText(t, nodes[1].said()[cut:], "goes on alone")
	centre.shell("ip link set cable1 up")
	await(t, "the reproducer on every node", func() bool {
		return !slices.ContainsFunc(work[:], func(dir string) bool {
			_, findings := holdings(t, dir)
			return !slices.ContainsFunc(findings, func(f store.Finding) bool { return f.Title == plantedTitle && f.Reproduction.State == store.Done })
		})
	})
	for _, node := range nodes {
		if status := node.end(syscall.SIGINT); status != exitDone {
			t.Errorf("a node ended with %d", status)
		}
	}
	// Hubs have no VMs, so they bring each directory up to date and add nothing.
	for i := range nodes {
		hosts[i].start("quern", "hub", "--cluster", urls, "--workdir", work[i], "--http", "off")
	}
	var held []string
	var findings []store.Finding
	await(t, "the same on every node", func() bool {
		one, _ := holdings(t, work[0])
		two, _ := holdings(t, work[1])
		held, findings = holdings(t, work[2])
		return slices.Equal(one, held) && slices.Equal(two, held)
	})
	announced := map[string]bool{}
	for _, p := range lives {
		for _, m := range announcement.FindAllStringSubmatch(p.said(), -1) {
			announced[m[1]] = true
		}
	}
	lost := slices.DeleteFunc(slices.Collect(maps.Keys(announced)), func(name string) bool { return slices.Contains(held, name) })
	// A kill may come between storing one and announcing it.
	if len(lost) > 0 || len(held) > len(announced)+triageAtOnce || strings.Count(hub.said(), "\nFinding ") != len(findings) {
		t.Errorf("of %d announced, %d are held and %q are lost; the findings are %+v", len(announced), len(held), lost, findings)
	}
	t.Logf("%d inputs and findings were announced, and every node holds %d", len(announced), len(held))
}

const triageAtOnce = 16

func startHub(t *testing.T, args ...string) (hub hubResult, work string) {
	work = t.TempDir()
	p := spawn(t, append([]string{"quern", "hub", "--listen", "0", "--http", "0", "--workdir", work, "--json"}, args...)...)
	p.await("}")
	if err := json.NewDecoder(strings.NewReader(p.said())).Decode(&hub); err != nil {
		t.Fatal(err)
	}
	return hub, work
}

func TestAHubSaysWhenNodesNeedACertificate(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	private, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	cert := writeFile(t, "hub.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	key := writeFile(t, "hub.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	for ca, want := range map[string]bool{"": false, cert: true} {
		hub := spawn(t, "quern", "hub", "--listen", "0", "--http", "0", "--workdir", t.TempDir(), "--tls-cert", cert, "--tls-key", key, "--tls-ca", ca)
		if hub.await("The dashboard"); strings.Contains(hub.said(), "--tls-cert FILE") != want {
			t.Errorf("with the authority %q: %s", ca, hub.said())
		}
	}
}

func resultOf[T any](p *process) (result T) {
	p.t.Helper()
	status := p.end(syscall.SIGINT)
	if _, text, _ := strings.Cut(p.said(), "\n{\n"); status != exitDone || json.Unmarshal([]byte("{"+text), &result) != nil {
		p.t.Fatalf("status %d", status)
	}
	return result
}

func TestNodesShareTheStagesOfTheSearchForRaces(t *testing.T) {
	tally, hooked := plantedRace("tally"), writeFile(t, "hooked", "")
	t.Setenv("HOOKED", hooked)
	hub, work := startHub(t, "--on-finding", `echo "$QUERN_TITLE" >>"$HOOKED"`)
	node := func(role string) *process {
		return spawn(t, "quern", "race", "--cluster", hub.Cluster, "--role", role, "--workdir", t.TempDir(), "--kernel", raceKernel(t), "--vms", "1", "--json", "--http", "off",
			"--target", narrowed(t, "pipe", "pipe2", "ioctl$FIONREAD_pipe"), "--cmdline", yardstick.Cmdline(tally.Bug), "--repro-share", "1")
	}
	maker, scheduler := node("inputs"), node("scheduling")
	maker.await("From the fleet, finding " + finding.New(finding.Race, tally.Title).ID)
	await(t, "its reproducer at the hub", func() bool {
		_, findings := holdings(t, work)
		return slices.ContainsFunc(findings, func(f store.Finding) bool { return f.Title == tally.Title && f.Reproduction.Boots == 10 })
	})
	b := webtest.Start(t)
	b.Open(hub.URL)
	b.Await(`document.querySelector('#vms')?.innerText.includes('2 nodes')`)
	expectText(t, b.Text("main"), "the whole fleet", "scheduling", tally.Title)
	b.Look("fleet")
	await(t, "the fleet's heat map", func() bool {
		return !strings.Contains(fetch(t, hub.URL+"api/coverage/fs", http.StatusOK), "Nothing is counted")
	})
	checkMetrics(t, hub.URL, `quern_nodes{search="race",state="running"} 2`)

	made, scheduled := resultOf[raceResult](maker), resultOf[raceResult](scheduler)
	// Each runs both stages until it has connected.
	if made.Cluster.Given == 0 || scheduled.Cluster.Taken == 0 || made.Groups < 10*scheduled.Groups || scheduled.Attempts <= made.Attempts ||
		strings.Count(readFile(t, hooked), tally.Title+"\n") != 1 {
		t.Errorf("got %+v, %+v\nand %+v, %+v\n%s", made.Stats, made.Cluster, scheduled.Stats, scheduled.Cluster, readFile(t, hooked))
	}
}

func TestANodeWithoutVMsJudgesForAnother(t *testing.T) {
	plantedKernel(t)
	k, _ := quern[builtKernel](t, exitDone, "kernel", "build", "--patch", "../../internal/yardstick/verifier.patch")
	hub, _ := startHub(t)
	args := []string{"bpf", "fuzz", "--cluster", hub.Cluster, "--vms", "1", "--http", "off", "--suppress", "blames|follows|xdp_load_bytes"}
	solver := spawn(t, slices.Concat([]string{"quern"}, args, []string{"--role", "solver", "--workdir", t.TempDir(), "--kernel", "none", "--json"})...)
	r, _ := quern[bpfFuzzResult](t, exitDone, append(args, "--role", "verifier", "--workdir", t.TempDir(), "--kernel", k.Dir, "--cmdline", "planted.spill=1",
		"--seed", "1", "--findings", "1", "--duration", "10m")...)
	// By now few programs are new inputs, so nearly all go to the solver, and some of those are rejected though they are safe.
	more, _ := quern[bpfFuzzResult](t, exitDone, append(args, "--role", "verifier", "--workdir", r.Workdir, "--kernel", k.Dir, "--seed", "2", "--programs", "1000")...)
	judged := resultOf[bpfFuzzResult](solver)
	if more.Cluster.Taken == 0 || more.Outcomes[hunt.Delegated] < more.Programs/2 {
		t.Errorf("got %+v, %+v", more.Stats, more.Cluster)
	}
	if len(r.Findings) == 0 || r.Findings[0].Kind != finding.Unsound || r.Outcomes[hunt.Delegated] == 0 || judged.Verdicts == 0 {
		t.Errorf("got %+v, %+v\nand %+v", r.Stats, r.Cluster, judged.Stats)
	}
}
