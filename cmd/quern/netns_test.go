package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cachedir"
)

// A host is a network namespace, which a sleeping process keeps. It is in a user namespace of the test's own, so it
// takes no privilege and leads nowhere.
type host struct {
	t   *testing.T
	pid int
}

// withTools adds those that scripts/setup.sh unpacks to the PATH.
func withTools(t *testing.T) {
	tools, err := cachedir.Path("tools")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", os.Getenv("PATH")+":/sbin:"+tools)
}

func await(t *testing.T, what string, is func() bool) {
	t.Helper()
	for start := time.Now(); !is(); time.Sleep(200 * time.Millisecond) {
		if time.Since(start) > 10*time.Minute {
			t.Fatalf("%s does not come", what)
		}
	}
}

// A process writes all that it says to a file.
type process struct {
	*exec.Cmd
	t   *testing.T
	log string
}

func spawn(t *testing.T, args ...string) *process {
	p := &process{exec.Command(args[0], args[1:]...), t, filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.log)
	if p.Stdout, p.Stderr = log, log; err == nil {
		defer log.Close()
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if p.end(syscall.SIGKILL); t.Failed() {
			said := p.said()
			t.Logf("%q said:\n%s", args, said[max(len(said)-3000, 0):])
		}
	})
	return p
}

func (p *process) said() string { return readFile(p.t, p.log) }

func (p *process) await(text string) {
	p.t.Helper()
	await(p.t, fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.said(), text) })
}

// end returns the exit status.
func (p *process) end(signal syscall.Signal) int {
	if p.ProcessState == nil {
		_ = p.Process.Signal(signal) // it may have ended
		_ = p.Wait()                 // the status says it all
	}
	return p.ProcessState.ExitCode()
}

func newHost(t *testing.T, unshare ...string) host {
	p := spawn(t, append(unshare, "sh", "-c", "ip link set lo up && echo ready && exec sleep 3600")...)
	await(t, "a namespace", func() bool { return p.said() != "" })
	if p.said() != "ready\n" {
		t.Fatal("no namespace can be made")
	}
	return host{t, p.Process.Pid}
}

func (h host) command(args ...string) []string {
	return slices.Concat([]string{"nsenter", "--target", fmt.Sprint(h.pid), "--user", "--net", "--preserve-credentials"}, args)
}

func (h host) start(args ...string) *process { return spawn(h.t, h.command(args...)...) }

func (h host) shell(format string, args ...any) {
	h.t.Helper()
	command := h.command("sh", "-ec", fmt.Sprintf(format, args...))
	if said, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		h.t.Fatalf("%q: %v\n%s", command, err, said)
	}
}

// centreAddress is of the range for documentation.
const centreAddress = "192.0.2.1"

func newCentre(t *testing.T) host {
	h := newHost(t, "unshare", "--user", "--map-root-user", "--net")
	h.shell("ip addr add %s/32 dev lo", centreAddress)
	return h
}

// attach makes another host, with a cable to this one.
func (h host) attach(number int) host {
	other := newHost(h.t, h.command("unshare", "--net")...)
	h.shell("ip link add name cable%d type veth peer name eth0 netns %d; ip addr add 198.51.100.%d/30 dev cable%[1]d; ip link set cable%[1]d up", number, other.pid, 4*number+1)
	other.shell("ip addr add 198.51.100.%d/30 dev eth0; ip link set eth0 up; ip route add %s via 198.51.100.%d", 4*number+2, centreAddress, 4*number+1)
	return other
}
