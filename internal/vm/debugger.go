package vm

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Reached reports whether any VM, once it was ready for its programs, has run an instruction at one
// of Config.Breakpoints. Unlike KCOV, that sees every thread and interrupt, and any program.
func (p *Pool) Reached() bool { return p.reached.Load() }

// serveDebugger opens QEMU's gdb stub on a socket in a new private directory, which the caller removes.
func (q *qemu) serveDebugger() (dir, socket string, err error) {
	if dir, err = os.MkdirTemp("", "quern-gdb"); err != nil {
		return "", "", err
	}
	socket = filepath.Join(dir, "gdb")
	device := "unix:" + strings.ReplaceAll(socket, ",", ",,") + ",server=on,wait=off"
	said, err := q.monitor.ask("human-monitor-command", arguments{Line: "gdbserver " + strconv.Quote(device)})
	if _, missing := os.Stat(socket); err == nil && missing != nil {
		err = fmt.Errorf("QEMU opened no gdb stub: %s", said)
	}
	return dir, socket, err
}

// stub speaks gdb's remote protocol.
type stub struct {
	net.Conn
	packets *bufio.Reader
}

func (s stub) send(packet string) error {
	var sum byte
	for _, b := range []byte(packet) {
		sum += b
	}
	_, err := fmt.Fprintf(s, "+$%s#%02x", packet, sum)
	return err
}

func (s stub) receive() (string, error) {
	if _, err := s.packets.ReadString('$'); err != nil {
		return "", err
	}
	return s.packets.ReadString('#')
}

func (s stub) breakAt(address uint64) error {
	err := s.send(fmt.Sprintf("Z0,%x,1", address))
	// Connecting stops the VM, which says so.
	reply := "T"
	for err == nil && strings.HasPrefix(reply, "T") {
		reply, err = s.receive()
	}
	if err == nil && reply != "OK#" {
		err = fmt.Errorf("QEMU refused a breakpoint at %#x: %q", address, reply)
	}
	return err
}

func (p *Pool) setBreakpoints(q *qemu) error {
	if len(p.cfg.Breakpoints) == 0 || p.Reached() {
		return nil
	}
	dir, socket, err := q.serveDebugger()
	defer func() { _ = os.RemoveAll(dir) }() // it is only temporary
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	s := stub{conn, bufio.NewReader(conn)}
	err = conn.SetDeadline(time.Now().Add(monitorTimeout))
	for _, address := range p.cfg.Breakpoints {
		if err == nil {
			err = s.breakAt(q.modules.Address(p.cfg.Modules, address))
		}
	}
	if err == nil {
		err = conn.SetDeadline(time.Time{})
	}
	if err == nil {
		err = s.send("c")
	}
	if err != nil {
		_ = conn.Close() // the VM is given up
		return err
	}
	go func() {
		defer conn.Close()
		// Signal 5 is a trap. Detaching removes the breakpoints and lets the VM go on.
		if stop, _ := s.receive(); strings.HasPrefix(stop, "T05") {
			p.reached.Store(true)
			if s.send("D") == nil {
				_, _ = s.receive() // it says OK, or has gone
			}
		}
	}()
	return nil
}
