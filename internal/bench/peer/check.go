package peer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quern-fuzz/quern/internal/bench/child"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/vm"
)

// Check is one sample of Quern's corpus under both executors.
type Check struct {
	Programs int `json:"programs"`
	// Covered is how many of them syz-execprog gave coverage for.
	Covered int `json:"covered"`
	Overlap
}

// check uses the saved check if that is of as many programs.
func (c *comparison) check(ctx context.Context, run *Run) (*Check, error) {
	sample, dir := spread(run.Corpus, c.Check), c.dir(run)
	if len(sample) == 0 {
		return nil, errors.New("the corpus is empty")
	}
	path := filepath.Join(dir, checkFile)
	if saved, err := readJSON[Check](path); err == nil && saved.Programs == len(sample) && !c.Remeasure {
		return saved, nil
	}
	c.Note(fmt.Sprintf("Running %d of Quern's programs under syz-execprog", len(sample)))
	output, err := c.execprog(ctx, sample, dir)
	if err != nil {
		return nil, err
	}
	check := &Check{Programs: len(sample)}
	var theirs []cover.Block
	if theirs, check.Covered = readCoverage(output); check.Covered == 0 {
		return nil, fmt.Errorf("it gave no coverage; see %s", filepath.Join(dir, execprogLog))
	}
	ours, err := c.replay(ctx, Quern, sample)
	if err != nil {
		return nil, err
	}
	check.Overlap = overlapOf(slices.Concat(ours.New...), theirs)
	return check, writeJSON(path, check)
}

// spread takes n entries at even distances, so that young and old are both among them.
func spread(corpus []Entry, n int) []Entry {
	sample := make([]Entry, min(n, len(corpus)))
	for i := range sample {
		sample[i] = corpus[(2*i+1)*len(corpus)/(2*len(sample))]
	}
	return sample
}

const (
	execprogLog = "execprog.log"
	guestDir    = "/quern-check"
	// Each program has a file for each call, cover_progN.CALL. The shell prints their names, and then their PCs.
	execprogScript = "mkdir -p " + guestDir + " && cd " + guestDir + " && tar -xf - && " +
		"./syz-execprog -executor=./syz-executor -procs=1 -repeat=1 -sandbox=%s -slowdown=%d -coverfile=" + guestDir + "/cover program-* >&2 && " +
		"ls cover_prog* && cat cover_prog*"
	// syz-execprog gives the address of the call of KCOV's hook, and KCOV the address after it.
	callSize = 5
)

func readCoverage(output []byte) (blocks []cover.Block, programs int) {
	names := map[string]bool{}
	for word := range strings.FieldsSeq(string(output)) {
		if name, _, _ := strings.Cut(word, "."); strings.HasPrefix(name, "cover_prog") {
			names[name] = true
		} else if pc, err := strconv.ParseUint(word, 0, 64); err == nil && pc >= cover.KernelBase {
			blocks = append(blocks, cover.Block(pc+callSize-cover.KernelBase))
		}
	}
	return cover.NewSet(blocks), len(names)
}

// execprog boots the peer's image as its manager would, and runs programs there.
func (c *comparison) execprog(ctx context.Context, sample []Entry, dir string) ([]byte, error) {
	const bootLimit, limitEach = 15 * time.Minute, time.Minute
	files, err := c.guestFiles(sample)
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	console := filepath.Join(dir, "execprog-console.log")
	qemu, err := child.Start(console, c.VM.QEMU, c.qemuArgs(port)...)
	if err != nil {
		return nil, err
	}
	defer qemu.Stop()
	ctx, cancel := context.WithTimeout(ctx, bootLimit+time.Duration(len(sample))*limitEach)
	defer cancel()
	for booted := time.Now(); c.ssh(ctx, port, "true").Run() != nil; {
		select {
		case <-qemu.Ended:
			return nil, fmt.Errorf("QEMU ended; %s ends:\n%s", console, child.LastLines(console))
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(2 * time.Second):
		}
		if time.Since(booted) > bootLimit {
			return nil, fmt.Errorf("ssh did not get into the peer's image in %v; see %s", bootLimit, console)
		}
	}
	log, err := os.Create(filepath.Join(dir, execprogLog))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// A call that times out loses its coverage, and speed is not what is checked.
	slowdown := 1
	if c.VM.Accel == vm.Emulated {
		slowdown = 10
	}
	cmd := c.ssh(ctx, port, fmt.Sprintf(execprogScript, c.VM.Sandbox, slowdown))
	cmd.Stdin, cmd.Stderr = files, log
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w; %s ends:\n%s", err, log.Name(), child.LastLines(log.Name()))
	}
	return output, nil
}

func (c *comparison) qemuArgs(port int) []string {
	m, d := c.Manager, detailsOf(c.Manager)
	args := []string{
		"-m", strconv.Itoa(c.VM.MemoryMB), "-smp", strconv.Itoa(c.VM.CPUs), "-display", "none", "-serial", "stdio", "-no-reboot", "-snapshot",
		"-device", "virtio-rng-pci", "-device", d.VM.NetworkDevice + ",netdev=net0",
		"-netdev", fmt.Sprintf("user,id=net0,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22", port),
		"-kernel", c.VM.Kernel.Image, "-append", "root=/dev/sda console=ttyS0 " + m.VM.Cmdline + " " + c.VM.Cmdline,
	}
	if d.VM.Initrd != "" {
		args = append(args, "-initrd", d.VM.Initrd)
	}
	args = slices.Concat(args, strings.Fields(d.VM.QEMUArgs), strings.Fields("-"+d.VM.ImageDevice))
	if last := &args[len(args)-1]; strings.HasSuffix(*last, "file=") {
		*last += strings.ReplaceAll(m.Image, ",", ",,")
		return args
	}
	return append(args, m.Image)
}

func (c *comparison) ssh(ctx context.Context, port int, command string) *exec.Cmd {
	d := detailsOf(c.Manager)
	args := []string{"-F", "/dev/null", "-p", strconv.Itoa(port), "-l", d.SSHUser}
	for _, option := range []string{
		"BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "ConnectTimeout=10", "LogLevel=error",
		"StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null",
	} {
		args = append(args, "-o", option)
	}
	return exec.CommandContext(ctx, "ssh", append(args, "-i", cmp.Or(d.SSHKey, "none"), "127.0.0.1", command)...)
}

// guestFiles returns a tar archive of the peer's two programs and the sample.
func (c *comparison) guestFiles(sample []Entry) (io.Reader, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	add := func(name string, content []byte) {
		// Close returns the first error.
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
		_, _ = w.Write(content)
	}
	for _, name := range []string{"syz-execprog", "syz-executor"} {
		content, err := os.ReadFile(c.guestBinary(name))
		if err != nil {
			return nil, err
		}
		add(name, content)
	}
	for i, e := range sample {
		add(fmt.Sprintf("program-%06d", i), []byte(e.Text))
	}
	return &archive, w.Close()
}

func freePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
