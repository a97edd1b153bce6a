package vm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"sync"
	"syscall"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// See guest/executor/machine.h.
var moduleLine = regexp.MustCompile(`quern-guest: module ([\w-]+) (loading|failed|at) ([0-9a-f]{1,16})\b`)

// Placement says where in one boot the code of each module starts.
type Placement map[string]uint64

// withModules extends an initramfs with the modules.
func (c *Config) withModules(initramfs []byte) ([]byte, error) {
	var modules []guest.Module
	for _, m := range c.Modules {
		content, err := os.ReadFile(m.File)
		if err = cmp.Or(err, m.Check()); err != nil {
			return nil, userinput.Errorf("module %s: %w", m.Name, err)
		}
		modules = append(modules, guest.Module{Name: m.Name, Parameters: m.Parameters, Content: content})
	}
	return guest.WithModules(initramfs, modules)
}

// Initramfs compiles a standalone program into an initramfs that loads the modules and runs it.
func (c *Config) Initramfs(ctx context.Context, source []byte) ([]byte, error) {
	archive, err := Initramfs(ctx, source)
	if err != nil {
		return nil, err
	}
	return c.withModules(archive)
}

// addFiles reads the modules once, so that every boot has the same even if the user builds them again.
func (p *Pool) addFiles(ctx context.Context) (err error) {
	if p.moduleArchive, err = p.cfg.withModules(nil); err != nil || len(p.moduleArchive)+len(p.cfg.Volumes) == 0 {
		return err
	}
	init, err := os.ReadFile(p.initramfs)
	if err == nil {
		init, err = p.cfg.withVolumes(ctx, init)
	}
	if err != nil {
		return err
	}
	if p.inMemory, err = memoryFile(0); err != nil {
		return err
	}
	p.initramfs = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.inMemory.Fd())
	_, err = p.inMemory.Write(append(init, p.moduleArchive...))
	return err
}

// loading follows the lines with which a guest loads its modules.
type loading struct {
	mu     sync.Mutex
	placed Placement
	// said is what the kernel has printed since it was given the last module.
	said    []byte
	failure error
}

func (l *loading) watch(line []byte) {
	const most = 4 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	m := moduleLine.FindSubmatch(line)
	if m == nil {
		if len(l.said) < most {
			l.said = fmt.Appendf(l.said, "\n%s", bytes.TrimSpace(line))
		}
		return
	}
	number, _ := strconv.ParseUint(string(m[3]), 16, 64) // the pattern admits only numbers that fit
	switch name := string(m[1]); string(m[2]) {
	case "loading":
		l.said = nil
	case "at":
		l.placed[name] = number
	default:
		l.failure = userinput.Errorf("module %s does not load: %s%s", name, whyNotLoaded(syscall.Errno(number), l.said), Printable(string(l.said)))
	}
}

func whyNotLoaded(errno syscall.Errno, said []byte) string {
	switch {
	case errno == syscall.ENOEXEC || bytes.Contains(said, []byte("disagrees about version")):
		return "it was built for another kernel; name its source directory instead, which Quern builds against this one"
	case bytes.Contains(said, []byte("Unknown symbol")):
		return "it uses a symbol that neither the kernel nor an earlier module exports"
	case errno == syscall.EINVAL && bytes.Contains(said, []byte("parameter")):
		return "it refuses a parameter"
	case errno == syscall.EKEYREJECTED || errno == syscall.ENOKEY:
		return "the kernel wants it signed; turn CONFIG_MODULE_SIG_FORCE off"
	case errno == syscall.ENODEV:
		return "its init function finds no device; --device adds one"
	}
	return "the kernel or its init function fails with: " + errno.Error()
}

// result fails unless every module has an address that blocks can be told from.
func (l *loading) result(modules []kernel.Module) (Placement, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range modules {
		if l.failure == nil && l.placed[m.Name] < cover.KernelBase {
			return nil, fmt.Errorf("the guest did not say where module %s is; the kernel needs CONFIG_KALLSYMS, and its console must not be silenced", m.Name)
		}
	}
	return maps.Clone(l.placed), l.failure
}

// Address returns where this boot has the code to which symbols give an address.
func (p Placement) Address(modules []kernel.Module, address uint64) uint64 {
	for _, m := range modules {
		if address-m.Base < m.Size {
			return p[m.Name] + address - m.Base
		}
	}
	return address
}

// mover gives the blocks of modules the numbers that they have in every boot.
type mover struct {
	textEnd cover.Block
	moves   []move
}

type move struct{ from, to, size cover.Block }

// newMover also returns the end of the highest module.
func newMover(textEnd uint64, modules []kernel.Module, placed Placement) (_ mover, end uint64) {
	block := func(pc uint64) cover.Block { return cover.Block(pc - cover.KernelBase) }
	mv, end := mover{textEnd: block(textEnd)}, textEnd
	for _, m := range modules {
		mv.moves = append(mv.moves, move{block(placed[m.Name]), block(m.Base), cover.Block(m.Size)})
		end = max(end, placed[m.Name]+m.Size)
	}
	return mv, end
}

// move reports false for a block that is in neither the vmlinux nor a module.
func (mv *mover) move(b cover.Block) (cover.Block, bool) {
	if b < mv.textEnd {
		return b, true
	}
	for _, m := range mv.moves {
		if b-m.from < m.size {
			return m.to + b - m.from, true
		}
	}
	return 0, false
}

func (mv *mover) moveTrace(trace []cover.Block) []cover.Block {
	kept := trace[:0]
	for _, b := range trace {
		if b, known := mv.move(b); known {
			kept = append(kept, b)
		}
	}
	return kept
}

// receive is that of the channel, with the blocks of modules moved.
func (vm *booted) receive() (*job.Result, error) {
	r, err := vm.channel.receive()
	if r == nil || len(vm.mover.moves) == 0 {
		return r, err
	}
	for i := range r.Calls {
		call := &r.Calls[i]
		call.Trace = vm.mover.moveTrace(call.Trace)
		kept := call.Comparisons[:0]
		for _, c := range call.Comparisons {
			if at, known := vm.mover.move(c.At); known {
				c.At = at
				kept = append(kept, c)
			}
		}
		call.Comparisons = kept
	}
	return r, err
}
