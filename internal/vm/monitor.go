package vm

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const monitorTimeout = time.Minute

// monitor speaks QMP, QEMU's machine protocol, for one goroutine at a time.
type monitor struct {
	conn    *net.UnixConn
	replies *json.Decoder
	greeted bool
}

// arguments are those of every command that we give.
type arguments struct {
	Name         string       `json:"fdname,omitempty"`
	URI          string       `json:"uri,omitempty"`
	Line         string       `json:"command-line,omitempty"`
	Capabilities []capability `json:"capabilities,omitempty"`
}

type capability struct {
	Name string `json:"capability"`
	On   bool   `json:"state"`
}

// socketPair returns our end of a connection, and the end for QEMU.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "our end"), os.NewFile(uintptr(fds[1]), "QEMU's end")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close() // nothing was written
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}

func newMonitor() (*monitor, *os.File, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	return &monitor{conn: conn, replies: json.NewDecoder(conn)}, theirs, nil
}

// ask gives a command, with descriptors if there are any, and returns its result.
func (m *monitor) ask(command string, args arguments, fds ...int) (json.RawMessage, error) {
	if !m.greeted {
		m.greeted = true
		if err := m.do("qmp_capabilities", arguments{}); err != nil {
			return nil, err
		}
	}
	request, err := json.Marshal(struct {
		Command   string    `json:"execute"`
		Arguments arguments `json:"arguments"`
	}{command, args})
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if err == nil {
		err = m.conn.SetDeadline(time.Now().Add(monitorTimeout))
	}
	if err == nil {
		_, _, err = m.conn.WriteMsgUnix(request, rights, nil)
	}
	// The greeting and events have neither field.
	for err == nil {
		var reply struct {
			Return json.RawMessage        `json:"return"`
			Error  *struct{ Desc string } `json:"error"`
		}
		if err = m.replies.Decode(&reply); reply.Error != nil {
			return nil, fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
		} else if reply.Return != nil {
			return reply.Return, nil
		}
	}
	return nil, fmt.Errorf("asking QEMU for %s: %w", command, err)
}

func (m *monitor) do(command string, args arguments, fds ...int) error {
	_, err := m.ask(command, args, fds...)
	return err
}

// await waits while a query's status is one that passes by itself, and returns the next.
func (m *monitor) await(query string, passing func(status string) bool) (string, error) {
	for deadline := time.Now().Add(monitorTimeout); ; time.Sleep(2 * time.Millisecond) {
		var reply struct{ Status string }
		raw, err := m.ask(query, arguments{})
		if err == nil {
			err = json.Unmarshal(raw, &reply)
		}
		if err != nil || !passing(reply.Status) || time.Now().After(deadline) {
			return reply.Status, err
		}
	}
}
