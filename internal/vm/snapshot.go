package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/wire"
)

// A snapshot is a VM that has booted and run nothing. QEMU migrates only the devices; the RAM is a
// file of ours, and copying its used pages is many times quicker than a migration or a boot.
type snapshot struct {
	devices []byte
	// ram has the runs of pages that are not zero, each at its own offset.
	ram     *os.File
	runs    []run
	frame   uint32
	modules Placement
}

type run struct{ from, to int64 }

// fresh returns a VM that has run nothing. A pool's first VM does not come from here, so a command
// that needs only one pays for no snapshot.
func (p *Pool) fresh(ctx context.Context, id int, accel Accel) (*booted, error) {
	if p.cfg.NoSnapshots || p.noSnapshots.Load() {
		return p.boot(ctx, id, accel)
	}
	var vm *booted
	var err error
	if saved := p.saved.Load(); saved != nil {
		if vm, err = p.restore(id, accel, saved); err == nil {
			p.restored.Store(true)
		}
	} else if vm, err = p.boot(ctx, id, accel); err != nil {
		return nil, err
	} else if p.saved.Load() == nil {
		saved, err = vm.save()
		p.saved.CompareAndSwap(nil, saved)
	}
	if err == nil {
		return vm, nil
	}
	if vm != nil {
		vm.close()
	}
	// What has worked before was probably killed.
	if !p.restored.Load() && !p.noSnapshots.Swap(true) {
		p.cfg.Note("Each VM will boot, which is slower than copying one that has: " + err.Error())
	}
	return p.boot(ctx, id, accel)
}

// migrate starts a migration of the devices, out or in, and returns our end of it.
func (q *qemu) migrate(command string) (*net.UnixConn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err = errors.Join(
		ours.SetDeadline(time.Now().Add(monitorTimeout)),
		q.monitor.do("migrate-set-capabilities", arguments{Capabilities: []capability{{"x-ignore-shared", true}}}),
		q.monitor.do("getfd", arguments{Name: "devices"}, int(theirs.Fd())),
	); err == nil {
		err = q.monitor.do(command, arguments{URI: "fd:devices"})
	}
	if err != nil {
		_ = ours.Close() // nothing was written
		return nil, err
	}
	return ours, nil
}

func (vm *booted) save() (*snapshot, error) {
	if err := vm.monitor.do("stop", arguments{}); err != nil {
		return nil, err
	}
	stream, err := vm.migrate("migrate")
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	s := &snapshot{frame: vm.frame, modules: vm.modules}
	if s.devices, err = io.ReadAll(stream); err != nil {
		return nil, err
	}
	status, err := vm.monitor.await("query-migrate", func(s string) bool { return s == "active" })
	if err != nil || status != "completed" {
		return nil, errors.Join(fmt.Errorf("saving a VM ended as %q", status), err)
	}
	if err := s.copyRAM(vm.qemu); err != nil {
		return nil, err
	}
	return s, vm.monitor.do("cont", arguments{})
}

func (s *snapshot) copyRAM(q *qemu) (err error) {
	if s.ram, err = memoryFile(len(q.ram)); err != nil {
		return err
	}
	// Reading through the mapping would make every page resident here too.
	page, zeros := make([]byte, wire.PageSize), make([]byte, wire.PageSize)
	for at := int64(0); ; {
		if at, err = q.file.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		}
		end, err := q.file.Seek(at, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		for ; at < end; at += wire.PageSize {
			if _, err := q.file.ReadAt(page, at); err != nil {
				return err
			}
			if bytes.Equal(page, zeros) {
				continue
			}
			if len(s.runs) == 0 || s.runs[len(s.runs)-1].to != at {
				s.runs = append(s.runs, run{from: at})
			}
			s.runs[len(s.runs)-1].to = at + wire.PageSize
		}
	}
	return s.copyRuns(s.ram, q.file)
}

func (s *snapshot) copyRuns(to, from *os.File) error {
	for _, r := range s.runs {
		for read, written := r.from, r.from; read < r.to; {
			if n, err := unix.CopyFileRange(int(from.Fd()), &read, int(to.Fd()), &written, int(r.to-read), 0); n <= 0 && !errors.Is(err, unix.EINTR) {
				return errors.Join(errors.New("cannot copy a VM's memory"), err)
			}
		}
	}
	return nil
}

func (p *Pool) restore(id int, accel Accel, s *snapshot) (*booted, error) {
	q, err := p.cfg.start(accel, p.initramfs, p.newConsole(id), "-incoming", "defer", "-S")
	if err != nil {
		return nil, err
	}
	var vm *booted
	q.modules = s.modules
	if err = q.load(s); err == nil {
		vm, err = p.attach(q, accel, s.frame)
	}
	if err != nil {
		q.close()
	}
	return vm, err
}

func (q *qemu) load(s *snapshot) error {
	if err := s.copyRuns(q.file, s.ram); err != nil {
		return err
	}
	stream, err := q.migrate("migrate-incoming")
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := stream.Write(s.devices); err != nil {
		return err
	}
	if _, err := q.monitor.await("query-status", func(s string) bool { return s == "inmigrate" }); err != nil {
		return err
	}
	return q.monitor.do("cont", arguments{})
}
